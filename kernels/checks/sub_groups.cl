// Shows whether sub-groups are what the reductions and the row kernels take them for: runs of neighbouring work-items,
// as many as a power of two, whose operations are right in every type. Each work-item writes 1 if it finds them so.

// The values are 3, 4, 5 and so on, times `unit`.
#define ARE_RIGHT(type, unit)                                                                \
    (sub_group_reduce_add((type)(lane + 3) * unit) == (type)(size * (size + 5) / 2) * unit & \
     sub_group_reduce_min((type)(lane + 3) * unit) == (type)3 * unit &                       \
     sub_group_reduce_max((type)(lane + 3) * unit) == (type)(size + 2) * unit)

kernel void check(global uchar* verdicts) {
    const uint lanes = get_max_sub_group_size(), size = get_sub_group_size(), lane = get_sub_group_local_id();
    int is_right = popcount(lanes) == 1 & get_local_id(0) == get_sub_group_id() * lanes + lane;
    is_right &= ARE_RIGHT(int, 1) & ARE_RIGHT(uint, 1) & ARE_RIGHT(float, 0.5f);
    is_right &= ARE_RIGHT(long, 0x100000001L) & ARE_RIGHT(ulong, 0x100000001UL);
#ifdef cl_khr_fp64
    is_right &= ARE_RIGHT(double, 0x1.00000001p0);
#endif
    is_right &= sub_group_any(lane == size - 1) != 0 & sub_group_any(lane == size) == 0;
    verdicts[get_local_id(0)] = is_right;
}
