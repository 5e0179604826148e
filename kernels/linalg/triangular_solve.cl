// Forward substitution with a small lower triangle, a TRSM. It follows team.cl.
//
// PER_ITEM   The right-hand sides that a work-item takes: one on a GPU, and the lanes of a vector on a CPU.
// MOST_ROWS  The largest triangle. A CPU copies its right-hand sides to a private array of this length.
//
// The job's `flags` is 1 if the diagonal is taken for ones.

// The unknowns that are found at a time, in registers.
#define DEPTH 8
typedef VECTOR(REAL, PER_ITEM) Row;

kernel void substitute(const Job job, OPERANDS) {
    const ulong batch = GLOBAL_ID / job.shares;
    if (batch >= job.batches) return;
    const uint left = (uint)REST(GLOBAL_ID, (ulong)job.shares) * PER_ITEM;
    const uint rows = job.rows;
    const long row_stride = job.places[0].row;
    const long column_stride = job.places[0].column;
    const long t_row_stride = job.places[1].row;
    const long t_column_stride = job.places[1].column;
    global REAL* b = MATRIX(first, 0, batch) + left * column_stride;
    const global REAL* triangle = MATRIX(second, 1, batch);
#if GPU_STYLE
#define X(k) b[(k) * row_stride]
#else
#define X(k) x[k]
    Row x[MOST_ROWS];
    const uint lanes = min(job.columns - left, (uint)PER_ITEM);
    const bool is_whole = lanes == PER_ITEM && column_stride == 1;
    for (uint k = 0; k < rows; k++) x[k] = is_whole ? VLOAD(PER_ITEM, b + k * row_stride) : (Row)0;
    for (uint lane = 0; lane < lanes && !is_whole; lane++)
        for (uint k = 0; k < rows; k++) ((REAL*)x)[k * PER_ITEM + lane] = b[k * row_stride + lane * column_stride];
#endif

    for (uint top = 0; top < rows; top += DEPTH) {
        // Past the end, the last row is repeated.
#define ROW(i) min(top + (i), rows - 1)
#define T(i, k) triangle[ROW(i) * t_row_stride + (k) * t_column_stride]

        // 1. Take the unknowns that have been found off the next DEPTH rows.
        Row rest[DEPTH];
        UNROLL for (int i = 0; i < DEPTH; i++) rest[i] = X(ROW(i));
        for (uint k = 0; k < top; k++) {
            const Row known = X(k);
            UNROLL for (int i = 0; i < DEPTH; i++) rest[i] -= known * T(i, k);
        }

        // 2. Solve the small triangle on the diagonal.
        UNROLL for (int k = 0; k < DEPTH; k++) if (top + k < rows) {
            if (!job.flags) rest[k] /= T(k, top + k);
            X(top + k) = rest[k];
            UNROLL for (int i = 0; i < DEPTH; i++) if (i > k) rest[i] -= rest[k] * T(i, top + k);
        }
    }

#if !GPU_STYLE
    for (uint k = 0; k < rows && is_whole; k++) VSTORE(PER_ITEM, x[k], b + k * row_stride);
    for (uint lane = 0; lane < lanes && !is_whole; lane++)
        for (uint k = 0; k < rows; k++) b[k * row_stride + lane * column_stride] = ((REAL*)x)[k * PER_ITEM + lane];
#endif
}
