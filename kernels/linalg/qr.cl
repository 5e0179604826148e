// The Householder QR of a narrow panel. It follows panel.cl. A team takes a matrix.

kernel void reflect(const Job job, PANEL_OPERANDS) {
    DECLARE_TEAM;
    OPEN_PANEL;
    global REAL* reflectors = MATRIX(second, 1, GROUP_ID);
    for (uint k = 0; k < job.columns; k++) {
        SPACE REAL* column = a + k * pitch + k;
        global REAL* stored_v = reflectors + k * job.places[1].column + k;
        const uint count = job.rows - k;

        // 1. Make the reflector that clears column k below the diagonal.
#if IN_LOCAL
        local REAL* v = a + job.columns * pitch;
        clear(v, count);
        const REAL diagonal = make_reflector(team, column, v, count);
#define STORE(kind) PUT(kind, stored_v, GET(kind, v))
        SWEEP(count, STORE)
#else
        global REAL* v = stored_v;
        const REAL diagonal = make_reflector(team, column, v, count);
#endif
        clear(column, count);
        if (ITEM == 0) column[0] = diagonal;

        // 2. Apply it to the later columns.
        for (uint other = 1; k + other < job.columns; other++)
            subtract_multiple(column + other * pitch, v, inner_product(team, column + other * pitch, v, count), count);
        SYNC;
    }
    CLOSE_PANEL;
}
