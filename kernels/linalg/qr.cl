// The Householder QR of a narrow panel. It follows team.cl. A team takes a matrix.

kernel void reflect(const Job job, OPERANDS) {
    DECLARE_TEAM;
    global REAL* a = MATRIX(first, 0, GROUP_ID);
    global REAL* reflectors = MATRIX(second, 1, GROUP_ID);
    const long pitch = job.places[0].column;
    for (uint k = 0; k < job.columns; k++) {
        global REAL* column = a + k * pitch + k;
        global REAL* v = reflectors + k * job.places[1].column + k;
        const uint count = job.rows - k;

        // 1. Make the reflector that clears column k below the diagonal.
        const REAL diagonal = make_reflector(team, column, v, count);
        clear(column, count);
        if (ITEM == 0) column[0] = diagonal;

        // 2. Apply it to the later columns.
        for (uint other = 1; k + other < job.columns; other++)
            subtract_multiple(column + other * pitch, v, inner_product(team, column + other * pitch, v, count), count);
        SYNC;
    }
}
