// The multiply for matrix units whose fragments lie in the registers of a wave: LANES work-items that run in step.
//
// TILE_N, TILE_K  the columns of the work tile, and the positions of k in a tile.
// WAVE_M, WAVE_N  the rows and columns of the work tile that one wave accumulates.
//
// It needs ../instruction.cl, and the file of one unit's fragments, such as amd_wmma.cl. That gives:
//
// FRAGMENT_M, FRAGMENT_N, STEP_K  the sizes of one step's product.
// FragmentA, FragmentB            a lane's share of each operand of that product.
// load_fragment_a, _b             take such a share from a tile in local memory.
// ACC_PER_LANE                    the accumulators that a lane holds of it, all in column lane % FRAGMENT_N.
// row_of_acc                      the row of each.
// MULTIPLY_FRAGMENTS(a, b, acc)   `acc`, with one step's product added.

#define FRAGMENTS_M (WAVE_M / FRAGMENT_M)
#define FRAGMENTS_N (WAVE_N / FRAGMENT_N)

typedef struct {
    ACC_VECTOR(ACC_PER_LANE) acc[FRAGMENTS_M][FRAGMENTS_N];
    uint lane;
    uint row;
    uint column;
} Wave;

INLINE void start_wave(Wave* wave) {
    const uint number = (uint)get_local_id(0) / LANES;
    wave->lane = (uint)get_local_id(0) % LANES;
    wave->row = number / (TILE_N / WAVE_N) * WAVE_M;
    wave->column = number % (TILE_N / WAVE_N) * WAVE_N;
    UNROLL for (int i = 0; i < FRAGMENTS_M; i++)
        UNROLL for (int j = 0; j < FRAGMENTS_N; j++) wave->acc[i][j] = 0;
}

// Adds the product of the tiles that start so many words into `tiles`.
INLINE void multiply(Wave* wave, local uint* tiles, uint a_tile, uint b_tile) {
    UNROLL for (int k = 0; k < TILE_K; k += STEP_K) {
        FragmentB right[FRAGMENTS_N];
        UNROLL for (int j = 0; j < FRAGMENTS_N; j++)
            right[j] = load_fragment_b(tiles + b_tile, wave->column + j * FRAGMENT_N, k, wave->lane);
        UNROLL for (int i = 0; i < FRAGMENTS_M; i++) {
            const FragmentA left = load_fragment_a(tiles + a_tile, wave->row + i * FRAGMENT_M, k, wave->lane);
            UNROLL for (int j = 0; j < FRAGMENTS_N; j++)
                wave->acc[i][j] = MULTIPLY_FRAGMENTS(left, right[j], wave->acc[i][j]);
        }
    }
}

// Writes the accumulators of one row of fragments to local memory, as rows that are `pitch` apart.
INLINE void copy_to_local(const Wave* wave, const int i, local ACC* rows, const int pitch) {
    UNROLL for (int j = 0; j < FRAGMENTS_N; j++) {
        const ACC_VECTOR(ACC_PER_LANE) fragment = wave->acc[i][j];
        UNROLL for (int e = 0; e < ACC_PER_LANE; e++)
            rows[row_of_acc(wave->lane, e) * pitch + j * FRAGMENT_N + wave->lane % FRAGMENT_N] =
                PART(ACC_PER_LANE, fragment, e);
    }
}
