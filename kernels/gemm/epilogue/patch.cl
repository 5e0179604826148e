// Takes sums from matrix units to the epilogue. Needs finish.cl, with a WIDTH of 4.
//
// LANES                      work-items that multiply together.
// PATCH_ROWS, PATCH_COLUMNS  the sums that they put in local memory at a time.
// PATCH_PITCH                from one row of those to the next, padded against bank conflicts.
//
// The instructions scatter a row over lanes and registers. From a patch, neighbouring lanes store neighbouring results.

#define PATCH_SUMS (PATCH_ROWS * PATCH_PITCH)
#define ROWS_AT_ONCE (LANES / (PATCH_COLUMNS / 4))
#if PATCH_ROWS % (4 * ROWS_AT_ONCE) != 0
#error "each lane must get whole squares of a patch"
#endif

// Finishes a patch whose corner is at `row` and `column` of the block. A barrier must follow its filling.
INLINE void finish_patch(const Target* to, local const SUM* patch, uint lane, int row, int column) {
    const int down = lane / (PATCH_COLUMNS / 4), across = lane % (PATCH_COLUMNS / 4) * 4;
    patch += down * PATCH_PITCH + across;
    row += down;
    column += across;
    if (is_plain(to)) {
        UNROLL for (int first = 0; first < PATCH_ROWS; first += 4 * ROWS_AT_ONCE) {
            Sums pieces[4];
            UNROLL for (int i = 0; i < 4; i++)
                pieces[i] = *(local const Sums*)(patch + (first + i * ROWS_AT_ONCE) * PATCH_PITCH);
            finish_square(to, row + first, ROWS_AT_ONCE, column, pieces);
        }
    } else if (column < to->columns) {
        ROLLED for (int i = 0; i < PATCH_ROWS && row + i < to->rows; i += ROWS_AT_ONCE)
            finish(to, row + i, column, *(local const Sums*)(patch + i * PATCH_PITCH));
    }
}
