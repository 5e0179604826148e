// Takes sums from a CPU's workspace to the epilogue. Needs finish.cl and workspace.cl.

// Finishes `rows` rows of the block from `first` on, whose sums are `stride` apart.
INLINE void finish_rows(const Target* to, int first, int rows, WORKSPACE const SUM* sums, int stride) {
    for (int row = first; row < first + rows; row++, sums += stride) {
        int column = 0;
        if (is_plain(to)) ROLLED for (; column + WIDTH <= to->columns; column += WIDTH)
            finish_plain(to, row, column, VECTOR_OF(sums + column));
        ROLLED for (; column < to->columns; column += WIDTH) finish(to, row, column, VECTOR_OF(sums + column));
    }
}

// Tells a CPU that a result will be stored soon. It need not exist.
INLINE void expect_result(const Target* to, int row, int column) {
    PREFETCH(to->out + to->in_out.corner + row * to->in_out.row + column);
}
