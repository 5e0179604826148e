// The left-looking Cholesky factorisation of a small block. It follows panel.cl. A team takes a matrix.

kernel void cholesky(const Job job, PANEL_OPERANDS) {
    OPEN_PANEL;
    for (uint k = 0; k < job.columns; k++) {
        SPACE REAL* column = a + k * pitch + k;

        // 1. Update the column with those before it.
        subtract_columns(column, a + k, pitch, a + k, pitch, k, job.rows - k);
        SYNC;

        // 2. Divide it by the square root of its pivot.
        const REAL root = column[0] > 0 ? sqrt(column[0]) : (REAL)NAN;
        divide(column + 1, root, job.rows - k - 1);
        SYNC;
        if (ITEM == 0) column[0] = root;
    }
    CLOSE_PANEL;
}
