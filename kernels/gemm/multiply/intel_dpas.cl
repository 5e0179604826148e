// The fragments of Intel's XMX, for wave.cl: 8 x LANES accumulators += 8 x 16 halves times 16 x LANES, by one
// sub-group. Needs load/halves.cl, with BY_POSITION set for a.
//
// LANES  8 or 16: the device's smallest sub-group.
//
// Lane i holds column i of b, as eight pairs, and of the accumulators. Of each of a's eight rows it holds positions 2i
// and 2i + 1 of k with 8 lanes, and position i with 16.

#define FRAGMENT_M 8
#define FRAGMENT_N LANES
#define STEP_K 16
#define ACC_PER_LANE 8

#if LANES == 8
typedef int8 FragmentA;
INLINE FragmentA load_fragment_a(local const uint* tile, uint row, uint k, uint lane) {
    return as_int8(a_pairs(tile, row, k + 2 * lane));
}
#else
typedef short8 FragmentA;
INLINE FragmentA load_fragment_a(local const uint* tile, uint row, uint k, uint lane) {
    return as_short8(convert_ushort8(a_pairs(tile, row, k + (lane & ~1u)) >> lane % 2 * 16));
}
#endif

typedef int8 FragmentB;
INLINE FragmentB load_fragment_b(local const uint* tile, uint column, uint k, uint lane) {
    return as_int8((uint8)(b_chunk(tile, column, lane, k), b_chunk(tile, column, lane, k + 8)));
}

INLINE uint row_of_acc(uint lane, const int e) { return e; }

#define MULTIPLY_FRAGMENTS(a, b, acc) INSTRUCTION(a, b, acc)
