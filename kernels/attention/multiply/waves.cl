// The two products of flash_gpu.cl on AMD's and Intel's matrix units. Needs gemm/load/halves.cl and
// gemm/multiply/wave.cl. The loaders are `a` for queries, `k` for keys and `b` for values. Keys are stashed IN_PAIRS,
// as values are, so that one multiply reads both.
//
// Local memory holds two tiles of the left operand (queries or weights), and then two of the right (keys or values).

typedef Wave Accumulator;
#define STAGE_K 64
#define TILES_PER_STAGE (STAGE_K / TILE_K)
#define LOCAL_WORDS (2 * (a_TILE_WORDS + b_TILE_WORDS))
#define LEFT(tile) ((tile) * a_TILE_WORDS)
#define RIGHT(tile) (2 * a_TILE_WORDS + (tile) * b_TILE_WORDS)
#define SCORE(row, column) ((row) * 65 + (column))
#define SCORES_SIZE (64 * 65)
#define KERNEL_ATTRIBUTES LANES_ATTRIBUTE MORE_REGISTERS

// Loads tile number `tile` of an operand to its `side`. Past the depth, that reads the first again and stashes zeros.
#define LOAD_TILE(prefix, operand, tile, depth, side)                                                       \
    {                                                                                                       \
        prefix##_Loader loader;                                                                             \
        prefix##_fetch(&loader, operand, tile * TILE_K < depth ? tile * TILE_K : 0, depth - tile * TILE_K); \
        prefix##_stash(&loader, tiles + side(tile));                                                        \
    }

INLINE void clear(Accumulator* wave, local uint* tiles) { start_wave(wave); }

INLINE void multiply_tiles(Accumulator* wave, local uint* tiles) {
    barrier(CLK_LOCAL_MEM_FENCE);
    ROLLED for (int tile = 0; tile < TILES_PER_STAGE; tile++) multiply(wave, tiles, LEFT(tile), RIGHT(tile));
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void add_scores(Accumulator* wave, local uint* tiles, const a_Operand* queries, const k_Operand* keys,
                       int depth) {
    UNROLL for (int tile = 0; tile < TILES_PER_STAGE; tile++) {
        LOAD_TILE(a, queries, tile, depth, LEFT)
        LOAD_TILE(k, keys, tile, depth, RIGHT)
    }
    multiply_tiles(wave, tiles);
}

// The weights are rounded to DTYPE, and go where the loader would have put them.
INLINE void put_weights(local uint* tiles, local ACC* scores, int row, int key, AccVec weights) {
    const uint2 pairs = as_uint2(PACK(DTYPE, 4, weights));
    tiles[LEFT(key / TILE_K) + a_word_of(row, key % TILE_K)] = pairs.x;
    tiles[LEFT(key / TILE_K) + a_word_of(row, key % TILE_K + 2)] = pairs.y;
}

INLINE void add_values(Accumulator* wave, local uint* tiles, local const ACC* scores, const b_Operand* values,
                       int depth) {
    UNROLL for (int tile = 0; tile < TILES_PER_STAGE; tile++) LOAD_TILE(b, values, tile, depth, RIGHT)
    multiply_tiles(wave, tiles);
}

INLINE void rescale_rows(Accumulator* wave, local const ACC* factors) {
    UNROLL for (int i = 0; i < FRAGMENTS_M; i++) {
        ACC own_factors[ACC_PER_LANE];
        UNROLL for (int e = 0; e < ACC_PER_LANE; e++)
            own_factors[e] = factors[wave->row + i * FRAGMENT_M + row_of_acc(wave->lane, e)];
        UNROLL for (int j = 0; j < FRAGMENTS_N; j++) wave->acc[i][j] *= FROM_LANES(ACC, ACC_PER_LANE, own_factors);
    }
}

INLINE void copy_to_scores(const Accumulator* wave, local ACC* scores) {
    UNROLL for (int i = 0; i < FRAGMENTS_M; i++)
        copy_to_local(wave, i, scores + SCORE(wave->row + i * FRAGMENT_M, wave->column), SCORE(1, 0));
}
