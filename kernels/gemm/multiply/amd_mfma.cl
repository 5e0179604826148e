// The fragments of AMD's CDNA, for wave.cl: 16 x 16 accumulators += 16 x 16 halves times 16 x 16, by 64 lanes.
// Needs load/halves.cl.
//
// Lane i holds row i % 16 of a, and column i % 16 of b and of the accumulators. Each quarter of a wave holds four
// positions of k. A step is two instructions, so that a lane reads 16 bytes at once: any order of k that a and b share
// sums the same products.

#define FRAGMENT_M 16
#define FRAGMENT_N 16
#define STEP_K 32
#define ACC_PER_LANE 4

typedef uint4 FragmentA;
typedef uint4 FragmentB;

INLINE FragmentA load_fragment_a(local const uint* tile, uint row, uint k, uint lane) {
    return a_chunk(tile, row, lane % 16, k + lane / 16 * 8);
}

INLINE FragmentB load_fragment_b(local const uint* tile, uint column, uint k, uint lane) {
    return b_chunk(tile, column, lane % 16, k + lane / 16 * 8);
}

INLINE uint row_of_acc(uint lane, const int e) { return lane / 16 * 4 + e; }

#define MULTIPLY_FRAGMENTS(a, b, acc) INSTRUCTION((a).hi, (b).hi, INSTRUCTION((a).lo, (b).lo, acc))
