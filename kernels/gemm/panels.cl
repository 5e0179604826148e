// The matrix product for CPU devices. Prepend blocks.cl.
//
// TILE_ROWS, TILE_VECTORS    the sums that stay in registers: so many rows of so many vectors.
// BLOCK_ROWS, BLOCK_COLUMNS  the largest block that a work-group may be given, in whole tiles.
// DEPTH                      positions of k that are packed at a time.
//
// A CPU has no use for barriers: it wants packed panels that stream from cache into a register tile. Each work-group
// packs its own, so a product is one launch and needs no scratch buffer. A block of b stays in the second-level cache
// while strips of a pass through the first.

#define TILE_COLUMNS (TILE_VECTORS * WIDTH)
// The rows of a that are packed at a time: whole tiles, and whole squares for `transpose`.
#define STRIP_ROWS (WIDTH < 4 ? 12 : 3 * WIDTH)
// Rows that are a power of two apart would compete for the same few cache sets.
#define A_STRIDE (DEPTH + WIDTH)
#define SUMS_STRIDE (BLOCK_COLUMNS + WIDTH)
// Sums wait in the output for the next positions of k, unless that would round them. Then blocks can be far taller.
#define IN_OUTPUT (sizeof(Element) == SUM_BYTES)

// Multiplies TILE_ROWS rows of a by the first `vectors` vectors of a panel of b.
INLINE void multiply_tile(SPACE SUM* sums, SPACE const SUM* a, SPACE const SUM* b,
                          long depth, bool is_first, const int vectors) {
#define EACH_SUM \
    UNROLL for (int i = 0; i < TILE_ROWS; i++) UNROLL for (int j = 0; j < TILE_VECTORS; j++) if (j < vectors)
    Sums tile[TILE_ROWS][TILE_VECTORS];
    EACH_SUM tile[i][j] = 0;
    _Pragma("unroll 4") for (long k = 0; k < depth; k++)
        EACH_SUM tile[i][j] += a[i * A_STRIDE + k] * AT(b + k * TILE_COLUMNS + j * WIDTH);
    if (!is_first) EACH_SUM tile[i][j] += AT(sums + i * SUMS_STRIDE + j * WIDTH);
    EACH_SUM AT(sums + i * SUMS_STRIDE + j * WIDTH) = tile[i][j];
}

// The target of a block's rows from `row` on. If it `continues`, the sums are added to what is there.
INLINE Target rows_of(Target to, int row, bool continues) {
    to.out += row * to.out_row;
    to.partial += row * to.out_row;
    to.addend += row * to.addend_row;
    if (IN_OUTPUT) to.is_partial = false;
    if (continues) {
        to.addend = to.out;
        to.addend_row = to.out_row;
        to.addend_column = to.out_column;
        to.has_addend = true;
        to.beta = 1;
    }
    return to;
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void product(PRODUCT_ARGUMENTS) {
    WORKSPACE(all_sums, (IN_OUTPUT ? TILE_ROWS : BLOCK_ROWS) * SUMS_STRIDE);
    WORKSPACE(a_strip, STRIP_ROWS * A_STRIDE);
    WORKSPACE(b_block, DEPTH * BLOCK_COLUMNS);
    const Block own = own_block(p, p.block_rows, p.block_columns);
    const Target whole = OWN_TARGET(own);
    a += START(a, own.batch) + own.row * p.a.row + own.first_k * p.a.column;
    b += START(b, own.batch) + own.column * p.b.column + own.first_k * p.b.row;

    // The last tile's spare rows are multiplied too, and stray denormals there would be slow.
    for (int i = own.rows * A_STRIDE; i < min(ROUND_UP(own.rows, TILE_ROWS), STRIP_ROWS) * A_STRIDE; i += WIDTH)
        AT(a_strip + i) = 0;

    for (long k = 0; k < own.depth; k += DEPTH, a += DEPTH * p.a.column, b += DEPTH * p.b.row) {
        const int depth = min(own.depth - k, (long)DEPTH);
        pack(b_block, TILE_COLUMNS, DEPTH * TILE_COLUMNS, b, p.b.row, p.b.column, depth, own.columns);
        for (int row = 0; row < own.rows; row += TILE_ROWS) {
            if (row % STRIP_ROWS == 0)
                pack(a_strip, A_STRIDE, 0, a + row * p.a.row, p.a.row, p.a.column, min(own.rows - row, STRIP_ROWS), depth);
            const Target to = rows_of(whole, row, IN_OUTPUT && k > 0);
            SPACE SUM* sums = all_sums + (IN_OUTPUT ? 0 : row * SUMS_STRIDE);
            SPACE const SUM* left = a_strip + row % STRIP_ROWS * A_STRIDE;
            for (int column = 0; column < own.columns; column += TILE_COLUMNS) {
                ROLLED for (int i = 0; i < TILE_ROWS; i++) {
                    PREFETCH(to.out + i * to.out_row + column);
                    if (column < DEPTH) PREFETCH(a + (row + STRIP_ROWS + i) * p.a.row + column);
                }
                SPACE const SUM* right = b_block + column * DEPTH;
                if (own.columns - column > TILE_COLUMNS - WIDTH)
                    multiply_tile(sums + column, left, right, depth, IN_OUTPUT || k == 0, TILE_VECTORS);
                else ROLLED for (int j = 0; column + j < own.columns; j += WIDTH)
                    multiply_tile(sums + column + j, left, right + j, depth, IN_OUTPUT || k == 0, 1);
            }
            if (IN_OUTPUT || k + DEPTH >= own.depth)
                finish_block(to, min(own.rows - row, TILE_ROWS), own.columns, sums, SUMS_STRIDE);
        }
    }
}
