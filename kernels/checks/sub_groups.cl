// Checks what the reductions, softmax and the norms assume of sub-groups: each is a run of neighbouring work-items, its
// size is a power of two, and its operations are right in every type. A work-item writes 1 if it finds them so.

// Whether the sum, the minimum and the maximum are right, when the lanes hold 3, 4, 5 and so on, times `unit`.
#define ARE_RIGHT(type, unit)                                                                \
    (sub_group_reduce_add((type)(lane + 3) * unit) == (type)(size * (size + 5) / 2) * unit & \
     sub_group_reduce_min((type)(lane + 3) * unit) == (type)3 * unit &                       \
     sub_group_reduce_max((type)(lane + 3) * unit) == (type)(size + 2) * unit)

kernel void check(global uchar* verdicts) {
    const uint lanes = get_max_sub_group_size();
    const uint size = get_sub_group_size();
    const uint lane = get_sub_group_local_id();
    int is_right = popcount(lanes) == 1 & get_local_id(0) == get_sub_group_id() * lanes + lane;
    is_right &= ARE_RIGHT(int, 1) & ARE_RIGHT(uint, 1) & ARE_RIGHT(float, 0.5f);
    is_right &= ARE_RIGHT(long, 0x100000001L) & ARE_RIGHT(ulong, 0x100000001UL);
#ifdef cl_khr_fp64
    is_right &= ARE_RIGHT(double, 0x1.00000001p0);
#endif
    is_right &= sub_group_any(lane == size - 1) != 0 & sub_group_any(lane == size) == 0;
    verdicts[get_local_id(0)] = is_right;
}
