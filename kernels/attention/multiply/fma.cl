// The two products of flash_gpu.cl on a GPU's ordinary units. Needs gemm/load/tile.cl and gemm/multiply/fma.cl. The
// loaders are `a` for queries, `k` for keys and `b` for values.
//
// Scores lie with the key outermost, as the multiply wants its left operand. So the weights simply take their place.

typedef ItemTile Accumulator;
#define STAGE_K TILE_K
#define LOCAL_WORDS (TILE_K * (a_PITCH + k_PITCH) * ACC_BYTES / 4)
#define SCORE(row, column) ((column) * 68 + (row))
#define SCORES_SIZE (64 * 68)
#define KERNEL_ATTRIBUTES

INLINE void clear(Accumulator* item_tile, local uint* tiles) { start_item_tile(item_tile); }

INLINE void multiply_tiles(Accumulator* item_tile, local const ACC* left, const int left_pitch, local const ACC* right,
                           const int right_pitch) {
    barrier(CLK_LOCAL_MEM_FENCE);
    // Unrolled, it spills from the registers that NVIDIA allows it.
    ROLLED for (int k = 0; k < TILE_K; k++) {
        read_operands(item_tile, 0, left + k * left_pitch, right + k * right_pitch);
        multiply(item_tile, 0);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void add_scores(Accumulator* item_tile, local uint* tiles, const a_Operand* queries, const k_Operand* keys,
                       int depth) {
    local ACC* left = (local ACC*)tiles;
    local ACC* right = left + TILE_K * a_PITCH;
    a_Loader query_loader;
    k_Loader key_loader;
    a_fetch_first(&query_loader, queries, depth, false);
    k_fetch_first(&key_loader, keys, depth, false);
    a_stash(&query_loader, left);
    k_stash(&key_loader, right);
    multiply_tiles(item_tile, left, a_PITCH, right, k_PITCH);
}

INLINE void put_weights(local uint* tiles, local ACC* scores, int row, int key, AccVec weights) {
    UNROLL for (int i = 0; i < 4; i++) scores[SCORE(row, key + i)] = PART(4, weights, i);
}

INLINE void add_values(Accumulator* item_tile, local uint* tiles, local const ACC* scores, b_Operand* values,
                       int depth) {
    int key = 0;
    ROLLED_DO {
        b_Loader loader;
        b_fetch_first(&loader, values, depth - key, false);
        b_stash(&loader, (local ACC*)tiles);
        multiply_tiles(item_tile, scores + SCORE(0, key), SCORE(0, 1), (local ACC*)tiles, b_PITCH);
        values->corner += TILE_K * values->k_stride;
    } while ((key += TILE_K) < depth);
}

INLINE void rescale_rows(Accumulator* item_tile, local const ACC* factors) {
    UNROLL for (int i = 0; i < ITEM_M; i++)
        UNROLL for (int j = 0; j < ITEM_N / 4; j++) item_tile->acc[i][j] *= factors[row_of(item_tile, i)];
}

// It transposes each square of 4 x 4 accumulators, so that one store takes four rows of a column.
INLINE void copy_to_scores(const Accumulator* item_tile, local ACC* scores) {
    UNROLL for (int i = 0; i < ITEM_M; i += 4)
        UNROLL for (int j = 0; j < ITEM_N / 4; j++)
            UNROLL for (int e = 0; e < 4; e++)
                *(local AccVec*)(scores + SCORE(row_of(item_tile, i), column_of(item_tile, j) + e)) =
                    (AccVec)(PART(4, item_tile->acc[i][j], e), PART(4, item_tile->acc[i + 1][j], e),
                             PART(4, item_tile->acc[i + 2][j], e), PART(4, item_tile->acc[i + 3][j], e));
}
