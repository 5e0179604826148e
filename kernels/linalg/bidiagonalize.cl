// Reduces a matrix that is not wide to upper bidiagonal form. It follows team.cl.
//
// It runs the steps from `first` to `last`. Each has four phases, and `flags` has a bit for each that is wanted. The first
// and the third make a reflector, and take one team. The second deals the columns out to `shares`, and the fourth the rows.
// The reflector on the right is applied with the next one on the left. The scratch has a column and a row for each matrix.

// Adds a multiple of `x` to a column, and gives its product with `u`.
INLINE REAL update(Team team, global REAL* column, const global REAL* x, REAL factor, const global REAL* u, uint count) {
    TOTAL(sum);
#define UPDATE(kind)                                                          \
    const Kind_##kind value = GET(kind, column) + GET(kind, x) * factor;      \
    PUT(kind, column, value);                                                 \
    sum_##kind += value * GET(kind, u)
    SWEEP(count, UPDATE)
    return TEAM_TOTAL(team_sum, sum);
}

kernel void bidiagonalize(const Job job, OPERANDS) {
    DECLARE_TEAM;
    const ulong batch = GROUP_ID / job.shares;
    const uint share = (uint)REST((ulong)GROUP_ID, (ulong)job.shares), m = job.rows, n = job.columns;
    global REAL *a = MATRIX(first, 0, batch), *d = MATRIX(second, 1, batch), *e = d + job.places[1].column;
    // `x` is minus the matrix times the last reflector on the right.
    global REAL *x = scratch + batch * job.room, *row = x + m;
    const long pitch = job.places[0].column;
    for (uint k = job.first; k < job.last; k++) {
        global REAL *u = MATRIX(third, 2, batch) + k * job.places[2].column + k;
        global REAL *next = MATRIX(fourth, 3, batch) + k * job.places[3].column, *v = k > 0 ? next - job.places[3].column : next;
        if (job.flags & 1) {
            clear(x, k == 0 ? m : 0);
            subtract_multiple(a + k * pitch + k, x + k, -v[k], m - k);
            SYNC;
            const REAL diagonal = make_reflector(team, a + k * pitch + k, u, m - k);
            if (ITEM == 0) d[k] = diagonal, row[k] = 0;
            SYNC;
        }
        for (uint other = (job.flags & 2) ? k + 1 + share : n; other < n; other += job.shares) {
            global REAL* column = a + other * pitch + k;
            subtract_multiple(column, u, update(team, column, x + k, v[other], u, m - k), m - k);
            if (ITEM == 0) row[other] = column[0];
        }
        SYNC;
        if (job.flags & 4) {
            // The last step reflects a lone zero.
            const uint start = min(k + 1, n - 1);
            const REAL beside = make_reflector(team, row + start, next + start, n - start);
            if (ITEM == 0) e[k] = beside;
            SYNC;
        }
        if (job.flags & 8) {
            const uint each = (m - k - 2 + job.shares) / job.shares, top = min(k + 1 + share * each, m), count = min(each, m - top);
            clear(x + top, count);
            subtract_columns(x + top, a + (k + 1) * pitch + top, pitch, next + k + 1, 1, n - k - 1, count);
        }
        SYNC;
    }
}
