// The products of tiled.cl on NVIDIA's tensor cores: gemm/load/async.cl and gemm/multiply/mma.cl. The loaders are `a`
// for queries, `k` for keys and `b` for values.
//
// The room holds two tiles on the left, of queries or of weights, and then two on the right.

typedef Warp Held;
#define STAGE_K 64
#define TILE_BYTES (64 * TILE_K * 2)
#define ROOM_WORDS TILE_BYTES
#define LEFT(tile) ((tile) * TILE_BYTES)
#define RIGHT(tile) ((2 + (tile)) * TILE_BYTES)
#define SCORE(row, column) ((row) * 65 + (column))
#define SCORE_SUMS (64 * 65)
#define KERNEL_ATTRIBUTES

// Starts to copy tile number `tile` of a source. Past the depth, that reads nothing and gives zeros.
#define COPY_TILE(of, source, tile, depth, place) \
    of##_copy_tile(ADDRESS(room) + place(tile), source, tile * TILE_K, depth - tile * TILE_K, false)

INLINE void clear(Held* held, local uint* room) { start_warp(held, (local uchar*)room); }

INLINE void multiply_tiles(Held* held, const bool right_along_k) {
    COMMIT_COPIES();
    AWAIT_COPIES(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int tile = 0; tile < 2; tile++) UNROLL for (int step = 0; step < 2; step++) {
        read_operands(held, step, LEFT(tile), RIGHT(tile), right_along_k);
        multiply(held, step);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void add_scores(Held* held, local uint* room, const a_Source* queries, const k_Source* keys, int depth) {
    UNROLL for (int tile = 0; tile < 2; tile++) {
        COPY_TILE(a, queries, tile, depth, LEFT);
        COPY_TILE(k, keys, tile, depth, RIGHT);
    }
    multiply_tiles(held, true);
}

INLINE void put_weights(local uint* room, local SUM* scores, int row, int key, Sums weights) {
    const uint place = LEFT(key / TILE_K) + place_of_chunk(true, 64, row, key % TILE_K / 8) + key % 8 * 2;
    *(local uint2*)(room + place / 4) = as_uint2(PACK(DTYPE, 4, weights));
}

INLINE void add_values(Held* held, local uint* room, local const SUM* scores, const b_Source* values, int depth) {
    UNROLL for (int tile = 0; tile < 2; tile++) COPY_TILE(b, values, tile, depth, RIGHT);
    multiply_tiles(held, false);
}

// Loops over a work-item's sums, each of which is `held->sums[i][j][e]`.
#define EACH_SUM \
    UNROLL for (int i = 0; i < WARP_M / 16; i++) UNROLL for (int j = 0; j < WARP_N / 8; j++) UNROLL for (int e = 0; e < 4; e++)
#define ROW_OF_SUM (held->row + i * 16 + e / 2 * 8 + held->lane / 4)
#define COLUMN_OF_SUM (held->column + j * 8 + held->lane % 4 * 2 + e % 2)

INLINE void scale_rows(Held* held, local const SUM* factors) { EACH_SUM held->sums[i][j][e] *= factors[ROW_OF_SUM]; }

INLINE void lay_out_all(const Held* held, local SUM* scores) {
    EACH_SUM scores[SCORE(ROW_OF_SUM, COLUMN_OF_SUM)] = held->sums[i][j][e];
}
