// Golub-Kahan reduction of a matrix that is not wide to upper bidiagonal form. It follows team.cl.
//
// Step k makes a Householder reflector `u` on the left, which clears column k, and one on the right, which clears row
// k. The one on the right is applied in the next step, in the same pass as that step's `u`.
//
// A launch runs the steps from the job's `first` up to `last`. Its `flags` has a bit for each phase of a step that it
// runs. If several teams share a matrix, that is one phase of one step. They cannot wait for each other, so each makes
// the phase's reflector for itself, and only the first stores it.
//
// The scratch has `room` columns for each matrix. Two hold `x` and a row. Then each team has two of its own.

#define UPDATES_COLUMNS 1 // The teams take the columns in turn.
#define MULTIPLIES_ROWS 2 // Each team takes a stretch of the rows.

// Adds a multiple of `x` to a column, and gives the column's product with `u`.
INLINE REAL update(Team team, global REAL* column, const global REAL* x, REAL factor, const global REAL* u,
                   uint count) {
    TOTAL(sum);
#define UPDATE(kind)                                                     \
    const Kind_##kind value = GET(kind, column) + GET(kind, x) * factor; \
    PUT(kind, column, value);                                            \
    sum_##kind += value * GET(kind, u)
    SWEEP(count, UPDATE)
    return TEAM_TOTAL(team_sum, sum);
}

kernel void bidiagonalize(const Job job, OPERANDS) {
    DECLARE_TEAM;
    const ulong batch = GROUP_ID / job.shares;
    const uint share = (uint)REST((ulong)GROUP_ID, (ulong)job.shares);
    const uint m = job.rows;
    const uint n = job.columns;
    global REAL* a = MATRIX(first, 0, batch);
    global REAL* d = MATRIX(second, 1, batch);
    global REAL* e = d + job.places[1].column;
    // `x` is -A v, so the reflector `v` on the right is applied as A += x v'.
    global REAL* x = scratch + batch * job.room * m;
    global REAL* row = x + m;
    global REAL* copy = x + (2 + 2 * (ulong)share) * m;
    global REAL* own_reflector = copy + m;
    const long pitch = job.places[0].column;
    for (uint k = job.first; k < job.last; k++) {
        // This step's reflectors, and the right one of the step before.
        global REAL* stored_left = MATRIX(third, 2, batch) + k * job.places[2].column;
        global REAL* stored_right = MATRIX(fourth, 3, batch) + k * job.places[3].column;
        global REAL* u = (share == 0 ? stored_left : own_reflector) + k;
        global REAL* next = share == 0 ? stored_right : own_reflector;
        const global REAL* v = k > 0 ? stored_right - job.places[3].column : stored_right;
        // The first step has a `v` of zeros and no `x`, so any finite column will do.
        const global REAL* last_x = k > 0 ? x + k : a;
        clear(own_reflector + k, share > 0 ? m - k : 0);

        // 1. Apply `v` to a copy of column k, and make the reflector on the left.
        if (job.flags & UPDATES_COLUMNS) {
            const REAL factor = v[k];
#define UPDATE_COPY(kind) PUT(kind, copy, GET(kind, a + k * pitch + k) + GET(kind, last_x) * factor)
            SWEEP(m - k, UPDATE_COPY)
            SYNC;
            const REAL diagonal = make_reflector(team, copy, u, m - k);
            if (ITEM == 0 && share == 0) {
                d[k] = diagonal;
                row[k] = 0;
            }
            SYNC;
        }

        // 2. Apply `v` and `u` to the later columns, and copy row k out.
        for (uint other = (job.flags & UPDATES_COLUMNS) ? k + 1 + share : n; other < n; other += job.shares) {
            global REAL* column = a + other * pitch + k;
            subtract_multiple(column, u, update(team, column, last_x, v[other], u, m - k), m - k);
            if (ITEM == 0) row[other] = column[0];
        }
        SYNC;

        // 3. Make the reflector on the right. The last step reflects a lone zero.
        if (job.flags & MULTIPLIES_ROWS) {
            const uint start = min(k + 1, n - 1);
            const REAL off_diagonal = make_reflector(team, row + start, next + start, n - start);
            if (ITEM == 0 && share == 0) e[k] = off_diagonal;
            SYNC;
        }

        // 4. Multiply the matrix by it, which gives the next step's `x`.
        if (job.flags & MULTIPLIES_ROWS) {
            const uint each = (m - k - 2 + job.shares) / job.shares;
            const uint top = min(k + 1 + share * each, m);
            const uint count = min(each, m - top);
            clear(x + top, count);
            subtract_columns(x + top, a + (k + 1) * pitch + top, pitch, next + k + 1, 1, n - k - 1, count);
        }
        SYNC;
    }
}
