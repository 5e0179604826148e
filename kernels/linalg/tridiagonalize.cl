// Reduces a symmetric matrix to tridiagonal form. It follows team.cl.
//
// It runs the steps from `first` to `last`. Each has two phases, and `flags` has a bit for each that is wanted. The first
// takes one team, and the second deals the columns out to `shares`. So one launch does a small matrix, and a large one
// takes two a step. A reflector is applied in the pass that multiplies by the next, so a step reads the matrix once.
// The scratch has two columns for each matrix.

// Takes `v w' + w v'` from a column, where those vectors have `own_v` and `own_w`. Gives its product with `next`.
INLINE REAL update(Team team, global REAL* column, const global REAL* v, const global REAL* w, REAL own_v, REAL own_w,
                   const global REAL* next, uint count) {
    TOTAL(sum);
#define UPDATE(kind)                                                                                  \
    const Kind_##kind value = GET(kind, column) - GET(kind, v) * own_w - GET(kind, w) * own_v;        \
    PUT(kind, column, value);                                                                         \
    sum_##kind += value * GET(kind, next)
    SWEEP(count, UPDATE)
    return TEAM_TOTAL(team_sum, sum);
}

kernel void tridiagonalize(const Job job, OPERANDS) {
    DECLARE_TEAM;
    const ulong batch = GROUP_ID / job.shares;
    const uint share = (uint)REST((ulong)GROUP_ID, (ulong)job.shares), n = job.rows;
    global REAL *a = MATRIX(first, 0, batch), *d = MATRIX(second, 1, batch), *e = d + job.places[1].column;
    global REAL *product = scratch + batch * job.room, *w = product + n;
    const long pitch = job.places[0].column;
    for (uint k = job.first; k < job.last; k++) {
        // Before the first step there is no reflector, and any zeros will do.
        global REAL *next = MATRIX(third, 2, batch) + k * job.places[2].column, *v = k > 0 ? next - job.places[2].column : w;
        const uint below = k + 1, count = n - below;
        if (job.flags & 1) {
            global REAL* column = a + k * pitch;
            clear(w, k == 0 ? n : 0);
            clear(product, k == 0 ? n : 0);
            const REAL weight = inner_product(team, v + k, product + k, n - k) / 2;
#define FINISH(kind) PUT(kind, w + k, GET(kind, product + k) - GET(kind, v + k) * weight)
            SWEEP(n - k, FINISH)
            SYNC;
            subtract_multiple(column + k, v + k, w[k], n - k);
            subtract_multiple(column + k, w + k, v[k], n - k);
            SYNC;
            // The last step reflects its diagonal element alone, which changes nothing.
            const uint start = min(below, n - 1);
            const REAL beside = make_reflector(team, column + start, next + start, n - start);
            if (ITEM == 0) d[k] = column[k], e[k] = beside;
            SYNC;
        }
        for (uint other = (job.flags & 2) ? below + share : n; other < n; other += job.shares) {
            const REAL sum = update(team, a + other * pitch + below, v + below, w + below, v[other], w[other], next + below, count);
            if (ITEM == 0) product[other] = sum;
        }
        SYNC;
    }
}
