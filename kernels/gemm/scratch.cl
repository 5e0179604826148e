// The two kernels that serve a product's scratch buffers. Any work-group size will do. Prepend product.cl.
//
// PIECE  the elements in 16 bytes.

// Adds up the partial sums of a product whose k was split, which arrive in place of `a`, always in the same order.
// One work-item per result.
kernel void join(PRODUCT_ARGUMENTS) {
    const ulong id = GLOBAL_ID, line = id / p.n, batch = line / p.m, size = p.m * p.n;
    if (batch >= p.batches) return;
    const Block own = {line - batch * p.m, id - line * p.n, 0, p.k, 1, 1, batch, 0};
    global const SUM* partial = (global const SUM*)a + (id + batch * (p.splits - 1) * size);
    SUM sum = 0;
    _Pragma("unroll 4") for (uint split = 0; split < p.splits; split++) sum += partial[split * size];
    finish(target_of(addend, out, p, own, false), 0, 0, sum);
}

// Copies a, which here is [m, n], to an `out` whose rows start at multiples of 16 bytes.
// A work-group takes `block_rows` rows of `block_columns` pieces of 16 bytes, and a work-item one piece.
kernel void align(PRODUCT_ARGUMENTS) {
    const Block own = own_block(p, p.block_rows, p.block_columns * PIECE);
    const uint item = get_local_id(0);
    const int row = item / p.block_columns, column = REST(item, p.block_columns) * PIECE;
    if (row >= own.rows || column >= own.columns) return;
    a += START(a, own.batch) + (own.row + row) * p.a.row + (own.column + column) * p.a.column;
    Element piece[PIECE];
    UNROLL for (int i = 0; i < PIECE; i++) piece[i] = column + i < own.columns ? a[i * p.a.column] : 0;
    out += START(out, own.batch) + (own.row + row) * p.out.row + own.column + column;
    WRITE_ALIGNED(STORED(DTYPE), PIECE, VLOAD(PIECE, piece), out);
}
