// Takes accumulators from a CPU's workspace to the epilogue. Needs store.cl and workspace.cl.

#if EXPRESSION
// As `store_fast`, through the expression. With narrow vectors, the tests in `store` take longer than a ReLU.
INLINE void store_evaluated(const Epilogue* epilogue, int row, int column, AccVec acc) {
    acc *= epilogue->alpha;
    if (epilogue->has_addend) acc += epilogue->beta * read_addend_fast(epilogue, row, column);
    write_fast(epilogue, row, column, apply_expression(epilogue, row, column, WIDTH, acc));
}
#endif

// Stores `rows` rows of the work tile from `first` on, whose accumulators are `stride` apart.
INLINE void store_rows(const Epilogue* epilogue, int first, int rows, WORKSPACE const ACC* acc, int stride) {
#define STORE_COLUMNS(store_piece, from, to)                         \
    ROLLED for (int row = 0; row < rows; row++)                      \
        ROLLED for (int column = from; column < to; column += WIDTH) \
            store_piece(epilogue, first + row, column, VECTOR_OF(acc + row * stride + column))
    const int fast_columns = epilogue->is_wide ? epilogue->columns / WIDTH * WIDTH : 0;
#if EXPRESSION
    if (evaluates(epilogue)) STORE_COLUMNS(store_evaluated, 0, fast_columns);
    else
#endif
        STORE_COLUMNS(store_fast, 0, fast_columns);
    if (fast_columns < epilogue->columns) STORE_COLUMNS(store, fast_columns, epilogue->columns);
}

// Tells a CPU that a result will be stored soon, and that the expression will read its inputs there. It need not exist.
INLINE void prefetch_result(const Epilogue* epilogue, int row, int column) {
    PREFETCH_TO_WRITE(epilogue->out + position_in(&epilogue->in_out, row, column));
#if EXPRESSION
    if (evaluates(epilogue)) prefetch_inputs(epilogue, row, column);
#endif
}
