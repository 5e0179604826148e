// Takes accumulators from matrix units to the epilogue, by way of a patch of local memory. Needs store.cl, with a WIDTH
// of 4.
//
// LANES                      work-items that multiply together.
// PATCH_ROWS, PATCH_COLUMNS  the accumulators that they put in local memory at a time.
// PATCH_PITCH                from one row of those to the next, padded against bank conflicts.
//
// A fragment scatters a row over lanes and registers. From a patch, neighbouring lanes can store neighbouring results.

#define PATCH_SIZE (PATCH_ROWS * PATCH_PITCH)
#define ROWS_AT_ONCE (LANES / (PATCH_COLUMNS / 4))
#if PATCH_ROWS % (4 * ROWS_AT_ONCE) != 0
#error "each lane must get whole squares of a patch"
#endif

// Stores a patch whose corner is at `row` and `column` of the work tile. A barrier must come first.
INLINE void store_patch(const Epilogue* epilogue, local const ACC* patch, uint lane, int row, int column) {
    const int lane_row = lane / (PATCH_COLUMNS / 4);
    const int lane_column = lane % (PATCH_COLUMNS / 4) * 4;
    patch += lane_row * PATCH_PITCH + lane_column;
    row += lane_row;
    column += lane_column;
    if (has_fast_path(epilogue)) {
        UNROLL for (int first = 0; first < PATCH_ROWS; first += 4 * ROWS_AT_ONCE) {
            AccVec pieces[4];
            UNROLL for (int i = 0; i < 4; i++)
                pieces[i] = *(local const AccVec*)(patch + (first + i * ROWS_AT_ONCE) * PATCH_PITCH);
            store_square_fast(epilogue, row + first, ROWS_AT_ONCE, column, pieces);
        }
    } else if (column < epilogue->columns) {
        ROLLED for (int i = 0; i < PATCH_ROWS && row + i < epilogue->rows; i += ROWS_AT_ONCE)
            store(epilogue, row + i, column, *(local const AccVec*)(patch + i * PATCH_PITCH));
    }
}
