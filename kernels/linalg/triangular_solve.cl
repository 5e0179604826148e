// Forward substitution with a small triangle, whose diagonal is taken for ones if `flags` is set. It follows team.cl.
//
// A work-item takes ABREAST right-hand sides: one on a GPU, and on a CPU the lanes of a vector, which it copies to an array
// of MOST_ROWS. It finds DEPTH unknowns at a time, in registers.

#define DEPTH 8
typedef VECTOR(REAL, ABREAST) Row;

kernel void substitute(const Job job, OPERANDS) {
    const ulong batch = GLOBAL_ID / job.shares;
    if (batch >= job.batches) return;
    const uint left = (uint)REST(GLOBAL_ID, (ulong)job.shares) * ABREAST, rows = job.rows;
    const long down = job.places[0].row, across = job.places[0].column, t_down = job.places[1].row, t_across = job.places[1].column;
    global REAL* b = MATRIX(first, 0, batch) + left * across;
    const global REAL* triangle = MATRIX(second, 1, batch);
#if GPU_STYLE
#define X(k) b[(k) * down]
#else
#define X(k) x[k]
    Row x[MOST_ROWS];
    const uint lanes = min(job.columns - left, (uint)ABREAST);
    const bool is_whole = lanes == ABREAST && across == 1;
    for (uint k = 0; k < rows; k++) x[k] = is_whole ? VLOAD(ABREAST, b + k * down) : (Row)0;
    for (uint lane = 0; lane < lanes && !is_whole; lane++)
        for (uint k = 0; k < rows; k++) ((REAL*)x)[k * ABREAST + lane] = b[k * down + lane * across];
#endif

    for (uint top = 0; top < rows; top += DEPTH) {
        // Past the end, the last row is repeated.
#define ROW(i) min(top + (i), rows - 1)
#define T(i, k) triangle[ROW(i) * t_down + (k) * t_across]
        Row rest[DEPTH];
        UNROLL for (int i = 0; i < DEPTH; i++) rest[i] = X(ROW(i));
        for (uint k = 0; k < top; k++) {
            const Row known = X(k);
            UNROLL for (int i = 0; i < DEPTH; i++) rest[i] -= known * T(i, k);
        }
        UNROLL for (int k = 0; k < DEPTH; k++) if (top + k < rows) {
            if (!job.flags) rest[k] /= T(k, top + k);
            X(top + k) = rest[k];
            UNROLL for (int i = 0; i < DEPTH; i++) if (i > k) rest[i] -= rest[k] * T(i, top + k);
        }
    }

#if !GPU_STYLE
    for (uint k = 0; k < rows && is_whole; k++) VSTORE(ABREAST, x[k], b + k * down);
    for (uint lane = 0; lane < lanes && !is_whole; lane++)
        for (uint k = 0; k < rows; k++) b[k * down + lane * across] = ((REAL*)x)[k * ABREAST + lane];
#endif
}
