// Householder reduction of a symmetric matrix to tridiagonal form. It follows team.cl.
//
// Step k makes the reflector of column k. Applying a reflector `v` is the rank-2 update A -= v w' + w v', where `w`
// comes from the product A v. The update for one step shares a pass with the product for the next, so a step reads the
// matrix once.
//
// A launch runs the steps from the job's `first` up to `last`. Its `flags` has a bit for each phase of a step that it
// runs. So one launch reduces a small matrix, and a large one takes two for each step. The scratch has `room` reals for
// each matrix, which hold the product and `w`.

#define MAKES_REFLECTOR 1 // with one team
#define UPDATES_COLUMNS 2 // with `shares` teams, which take the columns in turn

// The rank-2 update of column j, where `own_v` and `own_w` are v[j] and w[j]. Gives the column's product with `next`.
INLINE REAL update(Team team, global REAL* column, const global REAL* v, const global REAL* w, REAL own_v, REAL own_w,
                   const global REAL* next, uint count) {
    TOTAL(sum);
#define UPDATE(kind)                                                                           \
    const Kind_##kind value = GET(kind, column) - GET(kind, v) * own_w - GET(kind, w) * own_v; \
    PUT(kind, column, value);                                                                  \
    sum_##kind += value * GET(kind, next)
    SWEEP(count, UPDATE)
    return TEAM_TOTAL(team_sum, sum);
}

kernel void tridiagonalize(const Job job, OPERANDS) {
    DECLARE_TEAM;
    const ulong batch = GROUP_ID / job.shares;
    const uint share = (uint)REST((ulong)GROUP_ID, (ulong)job.shares);
    const uint n = job.rows;
    global REAL* a = MATRIX(first, 0, batch);
    global REAL* d = MATRIX(second, 1, batch);
    global REAL* e = d + job.places[1].column;
    global REAL* product = scratch + batch * job.room;
    global REAL* w = product + n;
    const long pitch = job.places[0].column;
    for (uint k = job.first; k < job.last; k++) {
        // This step's reflector, and that of the step before. The first step has none before it, so any zeros will do.
        global REAL* next = MATRIX(third, 2, batch) + k * job.places[2].column;
        global REAL* v = k > 0 ? next - job.places[2].column : w;
        const uint below = k + 1;
        const uint count = n - below;
        if (job.flags & MAKES_REFLECTOR) {
            global REAL* column = a + k * pitch;
            clear(w, k == 0 ? n : 0);
            clear(product, k == 0 ? n : 0);

            // 1. Turn the product A v into `w`.
            const REAL weight = inner_product(team, v + k, product + k, n - k) / 2;
#define FINISH(kind) PUT(kind, w + k, GET(kind, product + k) - GET(kind, v + k) * weight)
            SWEEP(n - k, FINISH)
            SYNC;

            // 2. Update column k.
            subtract_multiple(column + k, v + k, w[k], n - k);
            subtract_multiple(column + k, w + k, v[k], n - k);
            SYNC;

            // 3. Make its reflector. The last step reflects its diagonal element alone, which changes nothing.
            const uint start = min(below, n - 1);
            const REAL off_diagonal = make_reflector(team, column + start, next + start, n - start);
            if (ITEM == 0) {
                d[k] = column[k];
                e[k] = off_diagonal;
            }
            SYNC;
        }

        // 4. Update the later columns, and multiply them by the new reflector.
        for (uint other = (job.flags & UPDATES_COLUMNS) ? below + share : n; other < n; other += job.shares) {
            global REAL* column = a + other * pitch + below;
            const REAL sum = update(team, column, v + below, w + below, v[other], w[other], next + below, count);
            if (ITEM == 0) product[other] = sum;
        }
        SYNC;
    }
}
