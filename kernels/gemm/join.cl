// Adds up the partial sums of a product whose k was split, always in the same order, and hands them to the epilogue.
//
// A work-item takes one result, so WIDTH is 1. Any work-group size will do.

kernel void join(global const SUM* restrict partial, TARGET_PARAMETERS, const Product p) {
    const ulong id = GLOBAL_ID, line = id / p.n, batch = line / p.m, size = p.m * p.n;
    if (batch >= p.batches) return;
    partial += id + batch * (p.splits - 1) * size;
    SUM sum = 0;
    _Pragma("unroll 4") for (uint split = 0; split < p.splits; split++) sum += partial[split * size];

    Block own;
    Target to;
    place_block(&own, &p, batch * p.splits, line - batch * p.m, id - line * p.n, 1, 1);
    aim(&to, &p, &own, false, TARGET_ARGUMENTS);
    finish(&to, 0, 0, sum);
}
