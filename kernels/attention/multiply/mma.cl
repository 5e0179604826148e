// The two products of flash_gpu.cl on NVIDIA's tensor cores. Needs gemm/load/async.cl and gemm/multiply/mma.cl. The
// loaders are `a` for queries, `k` for keys and `b` for values.
//
// Local memory holds two tiles of the left operand (queries or weights), and then two of the right (keys or values).

typedef Warp Accumulator;
#define STAGE_K 64
#define TILE_BYTES (64 * TILE_K * 2)
#define LOCAL_WORDS TILE_BYTES // four tiles, at four bytes a word
#define LEFT(tile) ((tile) * TILE_BYTES)
#define RIGHT(tile) ((2 + (tile)) * TILE_BYTES)
#define SCORE(row, column) ((row) * 65 + (column))
#define SCORES_SIZE (64 * 65)
#define KERNEL_ATTRIBUTES

// Starts to copy tile number `tile` of an operand to its `side`. Past the depth, that reads nothing and gives zeros.
#define COPY_TILE(loader, operand, tile, depth, side) \
    loader##_copy_tile(ADDRESS(tiles) + side(tile), operand, tile * TILE_K, depth - tile * TILE_K, false)

INLINE void clear(Accumulator* warp, local uint* tiles) { start_warp(warp, (local uchar*)tiles); }

INLINE void multiply_tiles(Accumulator* warp, const bool right_along_k) {
    COMMIT_COPIES();
    AWAIT_COPIES(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int tile = 0; tile < 2; tile++) {
        UNROLL for (int step = 0; step < 2; step++) {
            read_operands(warp, step, LEFT(tile), RIGHT(tile), right_along_k);
            multiply(warp, step);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void add_scores(Accumulator* warp, local uint* tiles, const a_Operand* queries, const k_Operand* keys,
                       int depth) {
    UNROLL for (int tile = 0; tile < 2; tile++) {
        COPY_TILE(a, queries, tile, depth, LEFT);
        COPY_TILE(k, keys, tile, depth, RIGHT);
    }
    multiply_tiles(warp, true);
}

// The weights are rounded to DTYPE, and go where the loader would have put them.
INLINE void put_weights(local uint* tiles, local ACC* scores, int row, int key, AccVec weights) {
    const uint byte = LEFT(key / TILE_K) + place_of_chunk(true, 64, row, key % TILE_K / 8) + key % 8 * 2;
    *(local uint2*)(tiles + byte / 4) = as_uint2(PACK(DTYPE, 4, weights));
}

INLINE void add_values(Accumulator* warp, local uint* tiles, local const ACC* scores, const b_Operand* values,
                       int depth) {
    UNROLL for (int tile = 0; tile < 2; tile++) COPY_TILE(b, values, tile, depth, RIGHT);
    multiply_tiles(warp, false);
}

// Loops over a work-item's accumulators, each of which is `warp->acc[i][j][e]`.
#define EACH_ACC                                    \
    UNROLL for (int i = 0; i < WARP_M / 16; i++)    \
        UNROLL for (int j = 0; j < WARP_N / 8; j++) \
            UNROLL for (int e = 0; e < 4; e++)
#define ROW_OF_ACC (warp->row + i * 16 + e / 2 * 8 + warp->lane / 4)
#define COLUMN_OF_ACC (warp->column + j * 8 + warp->lane % 4 * 2 + e % 2)

INLINE void rescale_rows(Accumulator* warp, local const ACC* factors) {
    EACH_ACC warp->acc[i][j][e] *= factors[ROW_OF_ACC];
}

INLINE void copy_to_scores(const Accumulator* warp, local ACC* scores) {
    EACH_ACC scores[SCORE(ROW_OF_ACC, COLUMN_OF_ACC)] = warp->acc[i][j][e];
}
