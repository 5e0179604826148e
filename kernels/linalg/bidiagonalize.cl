// Golub-Kahan reduction of a matrix that is not wide to upper bidiagonal form. It follows team.cl.
//
// Step k makes a Householder reflector `u` on the left, which clears column k, and one on the right, which clears row
// k. The one on the right is applied in the next step, in the same pass as that step's `u`.
//
// A launch runs the steps from the job's `first` up to `last`. Its `flags` has a bit for each phase of a step that it
// runs. The scratch has `room` reals for each matrix, which hold a column and a row.

#define MAKES_LEFT 1      // with one team
#define UPDATES_COLUMNS 2 // with `shares` teams, which take the columns in turn
#define MAKES_RIGHT 4     // with one team
#define MULTIPLIES_ROWS 8 // with `shares` teams, each of which takes a stretch of the rows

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
    global REAL* x = scratch + batch * job.room;
    global REAL* row = x + m;
    const long pitch = job.places[0].column;
    for (uint k = job.first; k < job.last; k++) {
        global REAL* u = MATRIX(third, 2, batch) + k * job.places[2].column + k;
        // This step's reflector on the right, and that of the step before.
        global REAL* next = MATRIX(fourth, 3, batch) + k * job.places[3].column;
        global REAL* v = k > 0 ? next - job.places[3].column : next;

        // 1. Apply `v` to column k, and make the reflector on the left.
        if (job.flags & MAKES_LEFT) {
            clear(x, k == 0 ? m : 0);
            subtract_multiple(a + k * pitch + k, x + k, -v[k], m - k);
            SYNC;
            const REAL diagonal = make_reflector(team, a + k * pitch + k, u, m - k);
            if (ITEM == 0) {
                d[k] = diagonal;
                row[k] = 0;
            }
            SYNC;
        }

        // 2. Apply `v` and `u` to the later columns, and copy row k out.
        for (uint other = (job.flags & UPDATES_COLUMNS) ? k + 1 + share : n; other < n; other += job.shares) {
            global REAL* column = a + other * pitch + k;
            subtract_multiple(column, u, update(team, column, x + k, v[other], u, m - k), m - k);
            if (ITEM == 0) row[other] = column[0];
        }
        SYNC;

        // 3. Make the reflector on the right.
        if (job.flags & MAKES_RIGHT) {
            // The last step reflects a lone zero.
            const uint start = min(k + 1, n - 1);
            const REAL off_diagonal = make_reflector(team, row + start, next + start, n - start);
            if (ITEM == 0) e[k] = off_diagonal;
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
