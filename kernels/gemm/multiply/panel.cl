// The multiply for a CPU's vector units, from packed panels. Needs workspace.cl.
//
// TILE_ROWS, TILE_VECTORS  the sums that stay in registers: so many rows of so many vectors.

#define TILE_COLUMNS (TILE_VECTORS * WIDTH)

// Multiplies TILE_ROWS rows of a by the first `vectors` vectors of a panel of b. The product is added to `sums`, or
// replaces them if it `is_first`. The rows of a are `a_stride` apart, and its positions of k `a_step`.
INLINE void multiply(WORKSPACE SUM* sums, const int sums_stride, WORKSPACE const SUM* a, const int a_stride,
                     const int a_step, WORKSPACE const SUM* b, long depth, bool is_first, const int vectors) {
    Sums tile[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int i = 0; i < TILE_ROWS; i++) UNROLL for (int j = 0; j < TILE_VECTORS; j++) tile[i][j] = 0;
    _Pragma("unroll 4") for (long k = 0; k < depth; k++)
        UNROLL for (int i = 0; i < TILE_ROWS; i++) UNROLL for (int j = 0; j < TILE_VECTORS; j++)
            if (j < vectors) tile[i][j] += a[i * a_stride + k * a_step] * VECTOR_OF(b + k * TILE_COLUMNS + j * WIDTH);
    if (!is_first) UNROLL for (int i = 0; i < TILE_ROWS; i++) UNROLL for (int j = 0; j < TILE_VECTORS; j++)
        if (j < vectors) tile[i][j] += VECTOR_OF(sums + i * sums_stride + j * WIDTH);
    UNROLL for (int i = 0; i < TILE_ROWS; i++) UNROLL for (int j = 0; j < TILE_VECTORS; j++)
        if (j < vectors) VECTOR_OF(sums + i * sums_stride + j * WIDTH) = tile[i][j];
}
