// What stands in for a matrix unit on Vega 20, MI100, RDNA1 and RDNA2, for wave.cl: `v_dot2_f32_f16`, which adds the
// dot product of two pairs of f16 to an f32. That is twice the work of an FMA, with no conversion. Needs
// load/halves.cl.
//
// No lane reads another's registers. 32 lanes form a grid of 4 x 8, and each has two rows of one column of a fragment.

#define FRAGMENT_M 8
#define FRAGMENT_N 8
#define STEP_K 8
#define ACC_PER_LANE 2

typedef uint8 FragmentA;
typedef uint4 FragmentB;

INLINE uint row_of_acc(uint lane, const int e) { return lane / 8 * 2 + e; }

INLINE FragmentA load_fragment_a(local const uint* tile, uint row, uint k, uint lane) {
    return (FragmentA)(a_chunk(tile, row, row_of_acc(lane, 0), k), a_chunk(tile, row, row_of_acc(lane, 1), k));
}

INLINE FragmentB load_fragment_b(local const uint* tile, uint column, uint k, uint lane) {
    return b_chunk(tile, column, lane % 8, k);
}

#define ADD_CHUNK(a, b, acc) \
    INSTRUCTION(a.w, b.w, INSTRUCTION(a.z, b.z, INSTRUCTION(a.y, b.y, INSTRUCTION(a.x, b.x, acc))))
#define MULTIPLY_FRAGMENTS(a, b, acc) (float2)(ADD_CHUNK((a).lo, (b), (acc).x), ADD_CHUNK((a).hi, (b), (acc).y))
