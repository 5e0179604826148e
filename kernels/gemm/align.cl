// Copies an operand for matrix units: from a, which here is [m, n], to an `out` whose rows start at multiples of 16
// bytes and are filled up with zeros.
//
// WIDTH  the elements in 16 bytes.
//
// A work-group takes `block_rows` rows of `block_columns` such pieces, and a work-item one piece.

kernel void align(global const Element* restrict a, global Element* restrict out, const Product p) {
    Block own;
    find_block(&own, &p, p.block_rows, p.block_columns * WIDTH);
    const uint item = get_local_id(0);
    const int row = item / p.block_columns, column = REST(item, p.block_columns) * WIDTH;
    if (row >= own.rows || column >= own.columns) return;
    a += start_of(&p.a, own.batch, p.inner_batches) + (own.row + row) * p.a.row + (own.column + column) * p.a.column;
    Element piece[WIDTH];
    UNROLL for (int i = 0; i < WIDTH; i++) piece[i] = column + i < own.columns ? a[i * p.a.column] : 0;
    out += start_of(&p.out, own.batch, p.inner_batches) + (own.row + row) * p.out.row + own.column + column;
    WRITE_PIECE(STORED(DTYPE), WIDTH, FROM_LANES(STORED(DTYPE), WIDTH, piece), out);
}
