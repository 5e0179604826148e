// A few rows times a large matrix on a CPU device, at the speed of memory: multiply/dots.cl or multiply/multiples.cl,
// and the epilogue.
//
// B_ALONG_K  1 if b's columns are contiguous, 0 if its rows are.
// MOST_SUMS  the most sums in a block, with each row rounded up to 16.
//
// Packing b would cost more than the arithmetic, so it is read where it lies, once and in order.

kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void product(global const a_Element* restrict a, global const b_Element* restrict b,
             TARGET_PARAMETERS, const Product p) {
    ALONE;
    DECLARE_SUMS(sums, MOST_SUMS);
    Block own;
    a_Source left;
    b_Source right;
    find_block(&own, &p, p.block_rows, p.block_columns);
    a_open(&left, a, &p, &own);
    b_open(&right, b, &p, &own);
    const int stride = ROUND_UP(own.columns, 16);
    for (int i = 0; i < own.rows * stride; i += WIDTH) VECTOR_OF(sums + i) = 0;

#if B_ALONG_K
    DECLARE_SUMS(a_block, MOST_SUMS);
    // A column from each quarter makes four long streams. Four neighbours would end before the CPU's prefetcher has
    // found them.
    const int quarter = (own.columns + 3) / 4;
    const int most_depth = MOST_SUMS / 16 / own.rows * 16;
    for (long k = 0; k < own.depth; k += most_depth) {
        const int depth = min(own.depth - k, (long)most_depth), pitch = ROUND_UP(depth, WIDTH);
        for (int row = 0; row < own.rows; row++) a_pack(a_block + row * pitch, MOST_SUMS, 0, &left, row, 1, k, depth);
        for (int column = 0; column < quarter; column++) {
            int row = 0;
            for (; row + DOT_ROWS <= own.rows; row += DOT_ROWS)
                add_dots(sums + row * stride, stride, a_block + row * pitch, pitch, DOT_ROWS,
                         &right, column, quarter, k, depth);
            for (; row < own.rows; row++)
                add_dots(sums + row * stride, stride, a_block + row * pitch, pitch, 1,
                         &right, column, quarter, k, depth);
        }
    }
#else
    long k = 0;
    for (; k + RUN <= own.depth; k += RUN) add_multiples(sums, stride, &left, &right, k, RUN);
    for (; k < own.depth; k++) add_multiples(sums, stride, &left, &right, k, 1);
#endif

    Target to;
    aim(&to, &p, &own, p.splits > 1, TARGET_ARGUMENTS);
    finish_rows(&to, 0, own.rows, sums, stride);
}
