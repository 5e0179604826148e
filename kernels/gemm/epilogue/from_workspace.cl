// Takes accumulators from a CPU's workspace to the epilogue. Needs store.cl and workspace.cl.

// Stores `rows` rows of the work tile from `first` on, whose accumulators are `stride` apart.
INLINE void store_rows(const Epilogue* epilogue, int first, int rows, WORKSPACE const ACC* acc, int stride) {
    for (int row = first; row < first + rows; row++, acc += stride) {
        int column = 0;
        if (has_fast_path(epilogue))
            ROLLED for (; column + WIDTH <= epilogue->columns; column += WIDTH)
                store_fast(epilogue, row, column, VECTOR_OF(acc + column));
        ROLLED for (; column < epilogue->columns; column += WIDTH)
            store(epilogue, row, column, VECTOR_OF(acc + column));
    }
}

// Tells a CPU that a result will be stored soon. It need not exist.
INLINE void prefetch_result(const Epilogue* epilogue, int row, int column) {
    PREFETCH(epilogue->out + epilogue->in_out.corner + row * epilogue->in_out.row + column);
}
