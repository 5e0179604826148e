// Householder reduction of a symmetric matrix to tridiagonal form. It follows team.cl.
//
// Step k makes the reflector of column k. Applying a reflector `v` is the rank-2 update A -= v w' + w v', where `w`
// comes from the product A v. The update for one step shares a pass with the product for the next, so a step reads the
// matrix once.
//
// A launch runs the steps from the job's `first` up to `last`. If several teams share a matrix, that is one step. They
// cannot wait for each other, so each makes the reflector for itself, and only the first stores it.
//
// The scratch has `room` columns for each matrix. Two hold the products of even and of odd steps, since a team may
// write one while another still reads the last. Then each team has three of its own.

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

// The update of a whole square of `count` columns by one team, and its product with `next`.
INLINE void update_alone(Team team, global REAL* a, long pitch, const global REAL* v, const global REAL* w,
                         const global REAL* next, global REAL* product, uint count) {
#if GPU_STYLE
    // An item takes a row, which needs no reduction. It loads BATCH elements at a time, to overlap latencies.
#define BATCH 4
    for (uint row = ITEM; row < count; row += ITEMS) {
        const REAL own_v = v[row];
        const REAL own_w = w[row];
        REAL sum = 0;
        for (uint done = 0; done < count; done += BATCH) {
            REAL values[BATCH];
            UNROLL for (uint i = 0; i < BATCH; i++) {
                const uint column = min(done + i, count - 1);
                values[i] = a[column * pitch + row] - own_v * w[column] - own_w * v[column];
                sum += done + i < count ? values[i] * next[column] : 0;
            }
            UNROLL for (uint i = 0; i < BATCH; i++) if (done + i < count) a[(done + i) * pitch + row] = values[i];
        }
        product[row] = sum;
    }
#else
    for (uint column = 0; column < count; column++)
        product[column] = update(team, a + column * pitch, v, w, v[column], w[column], next, count);
#endif
}

kernel void tridiagonalize(const Job job, OPERANDS) {
    DECLARE_TEAM;
    const ulong batch = GROUP_ID / job.shares;
    const uint share = (uint)REST((ulong)GROUP_ID, (ulong)job.shares);
    const uint n = job.rows;
    global REAL* a = MATRIX(first, 0, batch);
    global REAL* d = MATRIX(second, 1, batch);
    global REAL* e = d + job.places[1].column;
    global REAL* products = scratch + batch * job.room * n;
    global REAL* w = products + (2 + 3 * (ulong)share) * n;
    global REAL* column = w + n;
    global REAL* own_reflector = column + n;
    const long pitch = job.places[0].column;
    for (uint k = job.first; k < job.last; k++) {
        // This step's reflector, and that of the step before. The first step has none before it, so any zeros will do.
        global REAL* stored_reflector = MATRIX(third, 2, batch) + k * job.places[2].column;
        global REAL* next = share == 0 ? stored_reflector : own_reflector;
        const global REAL* v = k > 0 ? stored_reflector - job.places[2].column : w;
        const global REAL* last_product = k > 0 ? products + (~k & 1) * n : w;
        global REAL* product = products + (k & 1) * n;
        clear(w, k == 0 ? n : 0);
        clear(own_reflector + k, share > 0 ? n - k : 0);

        // 1. Turn the product A v into `w`.
        const REAL weight = inner_product(team, v + k, last_product + k, n - k) / 2;
#define FINISH(kind) PUT(kind, w + k, GET(kind, last_product + k) - GET(kind, v + k) * weight)
        SWEEP(n - k, FINISH)
        SYNC;

        // 2. Update a copy of column k.
        const REAL own_v = v[k];
        const REAL own_w = w[k];
#define UPDATE_COPY(kind) \
    PUT(kind, column + k, GET(kind, a + k * pitch + k) - GET(kind, v + k) * own_w - GET(kind, w + k) * own_v)
        SWEEP(n - k, UPDATE_COPY)
        SYNC;

        // 3. Make its reflector. The last step reflects its diagonal element alone, which changes nothing.
        const uint below = k + 1;
        const uint start = min(below, n - 1);
        const REAL off_diagonal = make_reflector(team, column + start, next + start, n - start);
        if (ITEM == 0 && share == 0) {
            d[k] = column[k];
            e[k] = off_diagonal;
        }
        // No item needs this one, but without it PoCL 3 gets the branch above wrong.
        SYNC;

        // 4. Update the later columns, and multiply them by the new reflector. Teams take the columns in turn.
        const uint count = n - below;
        const bool is_alone = job.shares == 1;
        global REAL* square = a + below * pitch + below;
        update_alone(team, square, pitch, v + below, w + below, next + below, product + below, is_alone ? count : 0);
        SYNC;
        for (uint other = is_alone ? n : below + share; other < n; other += job.shares) {
            global REAL* later = a + other * pitch + below;
            const REAL sum = update(team, later, v + below, w + below, v[other], w[other], next + below, count);
            if (ITEM == 0) product[other] = sum;
        }
        SYNC;
    }
}
