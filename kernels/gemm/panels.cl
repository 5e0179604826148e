// The matrix product for CPU devices. Prepend blocks.cl.
//
// TILE_ROWS, TILE_VECTORS    the sums that stay in registers: so many rows of so many vectors.
// BLOCK_ROWS, BLOCK_COLUMNS  the largest block that a work-group may be given, in whole tiles.
// DEPTH                      positions of k that are packed at a time.
//
// A CPU has no use for barriers: it wants packed panels that stream from cache into a register tile. Each work-group
// packs its own, so a product is one launch and needs no scratch buffer. The workspace is sized for the second-level
// cache, and one panel of b for the first.

#define TILE_COLUMNS (TILE_VECTORS * WIDTH)
// Rows that are a power of two apart would compete for the same few cache sets.
#define A_STRIDE (DEPTH + WIDTH)
#define SUMS_STRIDE (BLOCK_COLUMNS + WIDTH)

// Multiplies TILE_ROWS rows of a by the first `vectors` vectors of a panel of b.
INLINE void multiply_tile(SPACE SUM* sums, SPACE const SUM* a, SPACE const SUM* b,
                          long depth, bool is_first, const int vectors) {
#define EACH_SUM \
    UNROLL for (int i = 0; i < TILE_ROWS; i++) UNROLL for (int j = 0; j < TILE_VECTORS; j++) if (j < vectors)
    Sums tile[TILE_ROWS][TILE_VECTORS];
    EACH_SUM tile[i][j] = 0;
    _Pragma("unroll 2") for (long k = 0; k < depth; k++)
        EACH_SUM tile[i][j] += a[i * A_STRIDE + k] * AT(b + k * TILE_COLUMNS + j * WIDTH);
    if (!is_first) EACH_SUM tile[i][j] += AT(sums + i * SUMS_STRIDE + j * WIDTH);
    EACH_SUM AT(sums + i * SUMS_STRIDE + j * WIDTH) = tile[i][j];
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void product(PRODUCT_ARGUMENTS) {
    WORKSPACE(sums, BLOCK_ROWS * SUMS_STRIDE);
    WORKSPACE(a_block, BLOCK_ROWS * A_STRIDE);
    WORKSPACE(b_block, DEPTH * BLOCK_COLUMNS);
    const Block own = own_block(p, p.block_rows, p.block_columns);
    a += START(a, own.batch) + own.row * p.a.row + own.first_k * p.a.column;
    b += START(b, own.batch) + own.column * p.b.column + own.first_k * p.b.row;

    // The last tile's spare rows are multiplied too, and stray denormals there would be slow.
    for (int i = own.rows * A_STRIDE; i < ROUND_UP(own.rows, TILE_ROWS) * A_STRIDE; i += WIDTH) AT(a_block + i) = 0;

    for (long k = 0; k < own.depth; k += DEPTH) {
        const int depth = min(own.depth - k, (long)DEPTH);
        pack(a_block, A_STRIDE, 0, a + k * p.a.column, p.a.row, p.a.column, own.rows, depth);
        pack(b_block, TILE_COLUMNS, DEPTH * TILE_COLUMNS, b + k * p.b.row, p.b.row, p.b.column, depth, own.columns);
        for (int column = 0; column < own.columns; column += TILE_COLUMNS)
            for (int row = 0; row < own.rows; row += TILE_ROWS) {
                SPACE SUM* tile = sums + row * SUMS_STRIDE + column;
                SPACE const SUM *left = a_block + row * A_STRIDE, *right = b_block + column * DEPTH;
                if (own.columns - column > TILE_COLUMNS - WIDTH)
                    multiply_tile(tile, left, right, depth, k == 0, TILE_VECTORS);
                else ROLLED for (int j = 0; column + j < own.columns; j += WIDTH)
                    multiply_tile(tile + j, left, right + j, depth, k == 0, 1);
            }
    }
    finish_block(OWN_TARGET(own), own, sums, SUMS_STRIDE);
}
