// Makes the swaps of `last` pivots, or with `flags` undoes them. It follows team.cl.
//
// A work-item takes ABREAST columns.

kernel void swap_rows(const Job job, OPERANDS) {
    const ulong batch = GLOBAL_ID / job.shares;
    if (batch >= job.batches) return;
    const uint left = (uint)REST(GLOBAL_ID, (ulong)job.shares) * ABREAST, columns = min(job.columns - left, (uint)ABREAST);
    const long down = job.places[0].row, across = job.places[0].column;
    global REAL *a = MATRIX(first, 0, batch) + left * across, *pivots = MATRIX(second, 1, batch);
    for (uint number = 0; number < job.last; number++) {
        const uint k = job.flags ? job.last - 1 - number : number;
        const long distance = (uint)pivots[k] * down;
        for (uint column = 0; column < columns && distance != 0; column++) {
            global REAL* element = a + k * down + column * across;
            const REAL lower = element[distance];
            element[distance] = element[0];
            element[0] = lower;
        }
    }
}
