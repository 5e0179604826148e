// LU with partial pivoting of a narrow panel, in Crout's order. It follows panel.cl. A team takes a matrix.

// The place of the first element with the largest absolute value, or 0 if there is a NaN.
INLINE uint find_pivot(Team team, const SPACE REAL* column, uint count) {
    const REAL largest = max_abs(team, column, count);
    uint place = ITEM;
    while (place < count && fabs(column[place]) < largest) place += ITEMS;
    // The least place has the largest `count - place`. That is exact as a float, since the host limits the rows.
    return count - (uint)team_largest(team, place < count ? (REAL)(count - place) : 0);
}

kernel void eliminate(const Job job, PANEL_OPERANDS) {
    DECLARE_TEAM;
    OPEN_PANEL;
    global REAL* pivots = MATRIX(second, 1, GROUP_ID);
    for (uint k = 0; k < job.columns; k++) {
        SPACE REAL* column = a + k * pitch + k;

        // 1. Update column k with those before it.
        subtract_columns(column, a + k, pitch, column - k, 1, k, job.rows - k);

        // 2. Find its pivot, and swap that row with row k.
        const uint distance = find_pivot(team, column, job.rows - k);
        if (ITEM == 0) pivots[k] = distance;
        for (uint other = ITEM; other < job.columns; other += ITEMS) {
            SPACE REAL* element = a + other * pitch + k;
            const REAL lower = element[distance];
            element[distance] = element[0];
            element[0] = lower;
        }
        SYNC;

        // 3. Divide the column by the pivot, which gives a column of L. Under a pivot of zero there are only zeros.
        divide(column + 1, column[0], column[0] != 0 ? job.rows - k - 1 : 0);

        // 4. Update the rest of row k, which gives a row of U.
        for (uint other = k + 1 + ITEM; other < job.columns; other += ITEMS) {
            SPACE REAL* later = a + other * pitch;
            REAL rest = later[k];
            for (uint j = 0; j < k; j++) rest -= a[j * pitch + k] * later[j];
            later[k] = rest;
        }
        SYNC;
    }
    CLOSE_PANEL;
}
