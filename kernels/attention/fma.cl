// The products of tiled.cl on a GPU's ordinary units: gemm/load/tile.cl and gemm/multiply/fma.cl. The loaders are `a`
// for queries, `k` for keys and `b` for values.
//
// Scores lie with the key outermost, as the multiply wants its left operand. So the weights simply take their place.

typedef Share Held;
#define STAGE_K TILE_K
#define ROOM_WORDS (TILE_K * (a_PITCH + k_PITCH) * SUM_BYTES / 4)
#define SCORE(row, column) ((column) * 68 + (row))
#define SCORE_SUMS (64 * 68)
#define KERNEL_ATTRIBUTES

INLINE void clear(Held* held, local uint* room) { start_share(held); }

INLINE void multiply_tiles(Held* held, local const SUM* left, const int left_pitch, local const SUM* right,
                           const int right_pitch) {
    barrier(CLK_LOCAL_MEM_FENCE);
    // Unrolled, it spills from the registers that NVIDIA allows it.
    ROLLED for (int k = 0; k < TILE_K; k++) {
        read_operands(held, 0, left + k * left_pitch, right + k * right_pitch);
        multiply(held, 0);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void add_scores(Held* held, local uint* room, const a_Source* queries, const k_Source* keys, int depth) {
    local SUM *left = (local SUM*)room, *right = left + TILE_K * a_PITCH;
    a_Loader of_queries;
    k_Loader of_keys;
    a_fetch_first(&of_queries, queries, depth, false);
    k_fetch_first(&of_keys, keys, depth, false);
    a_stash(&of_queries, left);
    k_stash(&of_keys, right);
    multiply_tiles(held, left, a_PITCH, right, k_PITCH);
}

INLINE void put_weights(local uint* room, local SUM* scores, int row, int key, Sums weights) {
    UNROLL for (int i = 0; i < 4; i++) scores[SCORE(row, key + i)] = PART(4, weights, i);
}

INLINE void add_values(Held* held, local uint* room, local const SUM* scores, b_Source* values, int depth) {
    int key = 0;
    ROLLED_DO {
        b_Loader loader;
        b_fetch_first(&loader, values, depth - key, false);
        b_stash(&loader, (local SUM*)room);
        multiply_tiles(held, scores + SCORE(0, key), SCORE(0, 1), (local SUM*)room, b_PITCH);
        values->corner += TILE_K * values->k_stride;
    } while ((key += TILE_K) < depth);
}

INLINE void scale_rows(Held* held, local const SUM* factors) {
    UNROLL for (int i = 0; i < REG_M; i++) UNROLL for (int j = 0; j < REG_N / 4; j++)
        held->sums[i][j] *= factors[row_of(held, i)];
}

INLINE void lay_out_all(const Held* held, local SUM* scores) {
    UNROLL for (int i = 0; i < REG_M; i += 4) UNROLL for (int j = 0; j < REG_N / 4; j++) UNROLL for (int e = 0; e < 4; e++)
        *(local Sums*)(scores + SCORE(row_of(held, i), column_of(held, j) + e)) =
            (Sums)(PART(4, held->sums[i][j], e), PART(4, held->sums[i + 1][j], e), PART(4, held->sums[i + 2][j], e),
                   PART(4, held->sums[i + 3][j], e));
}
