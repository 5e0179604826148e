// The products of tiled.cl on AMD's and Intel's matrix units: gemm/load/halves.cl and gemm/multiply/wave.cl. The loaders
// are `a` for queries, `k` for keys and `b` for values. Keys are stashed in pairs, as values are, so that one multiply
// reads both.
//
// The room holds two tiles on the left, of queries or of weights, and then two on the right.

typedef Wave Held;
#define STAGE_K 64
#define TILES (64 / TILE_K)
#define ROOM_WORDS (2 * (a_TILE_WORDS + b_TILE_WORDS))
#define LEFT(tile) ((tile) * a_TILE_WORDS)
#define RIGHT(tile) (2 * a_TILE_WORDS + (tile) * b_TILE_WORDS)
#define SCORE(row, column) ((row) * 65 + (column))
#define SCORE_SUMS (64 * 65)
#define KERNEL_ATTRIBUTES LANES_ATTRIBUTE MORE_REGISTERS

// Takes tile number `tile` of a source into the room. Past the depth, that reads the first again and stashes zeros.
#define LOAD_TILE(of, source, tile, depth, place)                                                 \
    {                                                                                             \
        of##_Loader loader;                                                                       \
        of##_fetch(&loader, source, tile * TILE_K < depth ? tile * TILE_K : 0, depth - tile * TILE_K); \
        of##_stash(&loader, room + place(tile));                                                  \
    }

INLINE void clear(Held* held, local uint* room) { start_wave(held); }

INLINE void multiply_tiles(Held* held, local uint* room) {
    barrier(CLK_LOCAL_MEM_FENCE);
    ROLLED for (int tile = 0; tile < TILES; tile++) multiply(held, room, LEFT(tile), RIGHT(tile));
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void add_scores(Held* held, local uint* room, const a_Source* queries, const k_Source* keys, int depth) {
    UNROLL for (int tile = 0; tile < TILES; tile++) {
        LOAD_TILE(a, queries, tile, depth, LEFT)
        LOAD_TILE(k, keys, tile, depth, RIGHT)
    }
    multiply_tiles(held, room);
}

INLINE void put_weights(local uint* room, local SUM* scores, int row, int key, Sums weights) {
    const uint2 pairs = as_uint2(PACK(DTYPE, 4, weights));
    room[LEFT(key / TILE_K) + a_word_of(row, key % TILE_K)] = pairs.x;
    room[LEFT(key / TILE_K) + a_word_of(row, key % TILE_K + 2)] = pairs.y;
}

INLINE void add_values(Held* held, local uint* room, local const SUM* scores, const b_Source* values, int depth) {
    UNROLL for (int tile = 0; tile < TILES; tile++) LOAD_TILE(b, values, tile, depth, RIGHT)
    multiply_tiles(held, room);
}

INLINE void scale_rows(Held* held, local const SUM* factors) {
    UNROLL for (int i = 0; i < FRAGMENTS_M; i++) {
        SUM lanes[HELD];
        UNROLL for (int e = 0; e < HELD; e++) lanes[e] = factors[held->row + i * FRAGMENT_M + row_of_sum(held->lane, e)];
        UNROLL for (int j = 0; j < FRAGMENTS_N; j++) held->sums[i][j] *= FROM_LANES(SUM, HELD, lanes);
    }
}

INLINE void lay_out_all(const Held* held, local SUM* scores) {
    UNROLL for (int i = 0; i < FRAGMENTS_M; i++)
        lay_out(held, i, scores + SCORE(held->row + i * FRAGMENT_M, held->column), SCORE(1, 0));
}
