// The second launch of split-K. It adds up the partial sums, always in the same order, and hands them to the epilogue.
//
// A work-item takes one result, so WIDTH is 1. Any work-group size will do.

kernel void reduce_split_k(global const ACC* restrict partial, EPILOGUE_PARAMETERS, const Product p) {
    const ulong id = GLOBAL_ID;
    const ulong batch_row = id / p.n;
    const ulong batch = batch_row / p.m;
    const ulong matrix_size = p.m * p.n;
    if (batch >= p.batches) return;

    // Add up the splits.
    partial += id + batch * (p.splits - 1) * matrix_size;
    ACC sum = 0;
    _Pragma("unroll 4") for (uint split = 0; split < p.splits; split++) sum += partial[split * matrix_size];

    // The epilogue.
    WorkTile work;
    Epilogue epilogue;
    place_work_tile(&work, &p, batch * p.splits, batch_row - batch * p.m, id - batch_row * p.n, 1, 1);
    open_epilogue(&epilogue, &p, &work, false, EPILOGUE_ARGUMENTS);
    store(&epilogue, 0, 0, sum);
}
