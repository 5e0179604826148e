// Copies an operand that matrix units cannot read where it lies. It goes from a, which here is [m, n], to an `out`
// whose rows start at multiples of 16 bytes and are padded with zeros.
//
// WIDTH  the elements in 16 bytes.
//
// A work-group takes `work_rows` rows of `work_columns` such pieces, and a work-item one piece.

kernel void align(global const Element* restrict a, global Element* restrict out, const Product p) {
    WorkTile work;
    find_work_tile(&work, &p, GROUP_ID, p.work_rows, p.work_columns * WIDTH);
    const uint item = get_local_id(0);
    const int row = item / p.work_columns;
    const int column = REST(item, p.work_columns) * WIDTH;
    if (row >= work.rows || column >= work.columns) return;

    // Gather the piece.
    a += batch_start(&p.a, work.batch, p.inner_batches) + (work.row + row) * p.a.row +
         (work.column + column) * p.a.column;
    Element piece[WIDTH];
    UNROLL for (int i = 0; i < WIDTH; i++) piece[i] = column + i < work.columns ? a[i * p.a.column] : 0;

    // Store it whole.
    out += batch_start(&p.out, work.batch, p.inner_batches) + (work.row + row) * p.out.row + work.column + column;
    WRITE_PIECE(STORED(DTYPE), WIDTH, FROM_LANES(STORED(DTYPE), WIDTH, piece), out);
}
