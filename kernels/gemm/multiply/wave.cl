// The multiply for matrix units whose operands lie in the registers of a wave: LANES work-items that run in step.
//
// TILE_N, TILE_K  the columns of the work-group's block, and the positions of k in a tile.
// WAVE_M, WAVE_N  the rows and columns of the block that one wave owns.
//
// It needs the file of one instruction (amd_wmma.cl, amd_mfma.cl or intel_dpas.cl), which gives:
//
// FRAGMENT_M, FRAGMENT_N, STEP_K  the sizes of one step's product.
// Left, Right                     a lane's share of its operands, which `load_left` and `load_right` take from a tile.
// HELD                            the sums that a lane holds of it: all in column lane % FRAGMENT_N, in `row_of_sum`.
// MULTIPLY_FRAGMENTS(a, b, sums)  the sums with one step's product added.
// KEEP_ORDER()                    keeps the compiler from moving instructions past it, where it has to be told.
// LANES_ATTRIBUTE                 what makes a kernel's waves LANES wide, where that is a choice.
//
// All that is not OpenCL C hangs on INSTRUCTION, so that tests can put a portable one in its place.

#define FRAGMENTS_M (WAVE_M / FRAGMENT_M)
#define FRAGMENTS_N (WAVE_N / FRAGMENT_N)

typedef struct {
    SUMS(HELD) sums[FRAGMENTS_M][FRAGMENTS_N];
    uint lane, row, column;
} Wave;

INLINE void start_wave(Wave* wave) {
    const uint number = (uint)get_local_id(0) / LANES;
    wave->lane = (uint)get_local_id(0) % LANES;
    wave->row = number / (TILE_N / WAVE_N) * WAVE_M;
    wave->column = number % (TILE_N / WAVE_N) * WAVE_N;
    UNROLL for (int i = 0; i < FRAGMENTS_M; i++) UNROLL for (int j = 0; j < FRAGMENTS_N; j++) wave->sums[i][j] = 0;
}

// Adds the product of the tiles that start so many words into `room`.
INLINE void multiply(Wave* wave, local uint* room, uint a_tile, uint b_tile) {
    UNROLL for (int k = 0; k < TILE_K; k += STEP_K) {
        Right right[FRAGMENTS_N];
        UNROLL for (int j = 0; j < FRAGMENTS_N; j++)
            right[j] = load_right(room + b_tile, wave->column + j * FRAGMENT_N, k, wave->lane);
        UNROLL for (int i = 0; i < FRAGMENTS_M; i++) {
            const Left left = load_left(room + a_tile, wave->row + i * FRAGMENT_M, k, wave->lane);
            UNROLL for (int j = 0; j < FRAGMENTS_N; j++)
                wave->sums[i][j] = MULTIPLY_FRAGMENTS(left, right[j], wave->sums[i][j]);
        }
    }
}

// Writes the sums of one row of fragments to local memory, as rows that are `pitch` apart.
INLINE void lay_out(const Wave* wave, const int i, local SUM* rows, const int pitch) {
    UNROLL for (int j = 0; j < FRAGMENTS_N; j++) {
        const SUMS(HELD) held = wave->sums[i][j];
        UNROLL for (int e = 0; e < HELD; e++)
            rows[row_of_sum(wave->lane, e) * pitch + j * FRAGMENT_N + wave->lane % FRAGMENT_N] = PART(HELD, held, e);
    }
}
