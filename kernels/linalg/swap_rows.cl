// Applies LU's row swaps to a matrix, as LAPACK's `laswp` does. It follows team.cl.
//
// PER_ITEM  The columns that a work-item takes.
//
// The job's `last` is the number of pivots. Its `flags` is 1 to undo the swaps, which makes them in reverse order.

kernel void swap_rows(const Job job, OPERANDS) {
    const ulong batch = GLOBAL_ID / job.shares;
    if (batch >= job.batches) return;
    const uint left = (uint)REST(GLOBAL_ID, (ulong)job.shares) * PER_ITEM;
    const uint columns = min(job.columns - left, (uint)PER_ITEM);
    const long row_stride = job.places[0].row;
    const long column_stride = job.places[0].column;
    global REAL* a = MATRIX(first, 0, batch) + left * column_stride;
    global REAL* pivots = MATRIX(second, 1, batch);
    for (uint number = 0; number < job.last; number++) {
        const uint k = job.flags ? job.last - 1 - number : number;
        const long distance = (uint)pivots[k] * row_stride;
        for (uint column = 0; column < columns && distance != 0; column++) {
            global REAL* element = a + k * row_stride + column * column_stride;
            const REAL lower = element[distance];
            element[distance] = element[0];
            element[0] = lower;
        }
    }
}
