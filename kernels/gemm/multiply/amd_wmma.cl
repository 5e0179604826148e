// The fragments of AMD's RDNA3 and RDNA4, for wave.cl: 16 x 16 accumulators += 16 x 16 halves times 16 x 16, by 32
// lanes. Needs load/halves.cl.
//
// Lane i holds row i % 16 of a, and column i % 16 of b and of the accumulators. On RDNA3 it holds all of k, so the two
// halves of a wave read the same words. On RDNA4 each half holds eight positions. The hardware numbers them 0-3 and
// 8-11, then 4-7 and 12-15, but any order that a and b share sums the same products.

#define FRAGMENT_M 16
#define FRAGMENT_N 16
#define STEP_K 16
#define ACC_PER_LANE 8

#if UNIT == RDNA3

typedef uint8 FragmentA;
typedef uint8 FragmentB;

INLINE FragmentA load_fragment_a(local const uint* tile, uint row, uint k, uint lane) {
    return (FragmentA)(a_chunk(tile, row, lane % 16, k), a_chunk(tile, row, lane % 16, k + 8));
}

INLINE FragmentB load_fragment_b(local const uint* tile, uint column, uint k, uint lane) {
    return (FragmentB)(b_chunk(tile, column, lane % 16, k), b_chunk(tile, column, lane % 16, k + 8));
}

INLINE uint row_of_acc(uint lane, const int e) { return 2 * e + lane / 16; }

#else

typedef uint4 FragmentA;
typedef uint4 FragmentB;

INLINE FragmentA load_fragment_a(local const uint* tile, uint row, uint k, uint lane) {
    return a_chunk(tile, row, lane % 16, k + lane / 16 * 8);
}

INLINE FragmentB load_fragment_b(local const uint* tile, uint column, uint k, uint lane) {
    return b_chunk(tile, column, lane % 16, k + lane / 16 * 8);
}

INLINE uint row_of_acc(uint lane, const int e) { return lane / 16 * 8 + e; }

#endif

#define MULTIPLY_FRAGMENTS(a, b, acc) INSTRUCTION(a, b, acc)
