// Takes a work-item's accumulators to the epilogue, where they are one piece of each of ROWS rows. Needs store.cl.

// Stores those that lie inside the work tile. The first is at `row` and `column`.
INLINE void store_item_rows(const Epilogue* epilogue, int row, int column, AccVec acc[ROWS]) {
    if (column >= epilogue->columns) return;
    if (has_fast_path(epilogue)) {
        UNROLL for (int i = 0; i < ROWS; i += 4) store_square_fast(epilogue, row + i, 1, column, acc + i);
        return;
    }
    // The rows shift up through acc[0], because an index that varies would put them in private memory.
    ROLLED for (const int end = min(row + ROWS, epilogue->rows); row < end; row++) {
        store(epilogue, row, column, acc[0]);
        UNROLL for (int i = 1; i < ROWS; i++) acc[i - 1] = acc[i];
    }
}
