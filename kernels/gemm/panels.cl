// The matrix product for CPU devices: load/panels.cl, multiply/panel.cl and the epilogue.
//
// BLOCK_ROWS, BLOCK_COLUMNS  the largest block that a work-group may be given, in whole tiles.
// DEPTH                      positions of k that are packed at a time.
//
// A CPU has no use for barriers: it wants packed panels that stream from cache into a register tile. Each work-group
// packs its own, so a product is one launch and needs no scratch buffer. A block of b stays in the second-level cache
// while strips of a pass through the first.
//
// Sums wait in the output for the next positions of k, unless that would round them. Then blocks can be far taller.

// The rows of a that are packed at a time: whole tiles, and whole squares for the loader to transpose.
#define STRIP_ROWS (WIDTH < 4 ? 12 : 3 * WIDTH)
// Rows that are a power of two apart would compete for the same few cache sets.
#define A_STRIDE (DEPTH + WIDTH)
#define SUMS_STRIDE (BLOCK_COLUMNS + WIDTH)

kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void product(global const a_Element* restrict a, global const b_Element* restrict b,
             TARGET_PARAMETERS, PRODUCT_PARAMETER) {
    ALONE;
    OPEN_PRODUCT
    DECLARE_SUMS(all_sums, (OUT_HOLDS_SUMS ? TILE_ROWS : BLOCK_ROWS) * SUMS_STRIDE);
    DECLARE_SUMS(a_strip, STRIP_ROWS * A_STRIDE);
    DECLARE_SUMS(b_block, DEPTH * BLOCK_COLUMNS);
    Block own;
    a_Source left;
    b_Source right;
    Target to;
    find_block(&own, &p, p.block_rows, p.block_columns);
    a_open(&left, a, &p, &own);
    b_open(&right, b, &p, &own);
    aim(&to, &p, &own, p.splits > 1, TARGET_ARGUMENTS);

    // The last tile's spare rows are multiplied too, and stray denormals there would be slow.
    for (int i = own.rows * A_STRIDE; i < min(ROUND_UP(own.rows, TILE_ROWS), STRIP_ROWS) * A_STRIDE; i += WIDTH)
        VECTOR_OF(a_strip + i) = 0;

    for (long k = 0; k < own.depth; k += DEPTH) {
        const int depth = min(own.depth - k, (long)DEPTH);
        const bool is_last = k + DEPTH >= own.depth, is_fresh = OUT_HOLDS_SUMS || k == 0;
        if (OUT_HOLDS_SUMS) aim_at_part(&to, k == 0, is_last);
        b_pack(b_block, TILE_COLUMNS, DEPTH * TILE_COLUMNS, &right, 0, own.columns, k, depth);
        for (int row = 0; row < own.rows; row += TILE_ROWS) {
            if (row % STRIP_ROWS == 0)
                a_pack(a_strip, A_STRIDE, 0, &left, row, min(own.rows - row, STRIP_ROWS), k, depth);
            WORKSPACE SUM* sums = all_sums + (OUT_HOLDS_SUMS ? 0 : row * SUMS_STRIDE);
            WORKSPACE const SUM* rows = a_strip + row % STRIP_ROWS * A_STRIDE;
            for (int column = 0; column < own.columns; column += TILE_COLUMNS) {
                ROLLED for (int i = 0; i < TILE_ROWS; i++) {
                    expect_result(&to, row + i, column);
                    if (column < DEPTH) a_expect(&left, row + STRIP_ROWS + i, k + column);
                }
                WORKSPACE const SUM* panel = b_block + column * DEPTH;
                if (own.columns - column > TILE_COLUMNS - WIDTH)
                    multiply(sums + column, SUMS_STRIDE, rows, A_STRIDE, 1, panel, depth, is_fresh, TILE_VECTORS);
                else ROLLED for (int j = 0; column + j < own.columns; j += WIDTH)
                    multiply(sums + column + j, SUMS_STRIDE, rows, A_STRIDE, 1, panel + j, depth, is_fresh, 1);
            }
            if (OUT_HOLDS_SUMS || is_last) finish_rows(&to, row, min(own.rows - row, TILE_ROWS), sums, SUMS_STRIDE);
        }
    }
}
