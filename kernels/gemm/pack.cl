// Copies b into the panels that packed.cl reads: `out` is [batch][panel][k][TILE_N]. Needs load/squares.cl for b.
//
// B_DTYPE  how b and its copy are stored.
//
// A work-item takes a square of 4 x 4 elements, and any work-group size will do. 16 neighbours form a square of those,
// so they read and write runs of 16 elements whichever way b lies. Columns past the last piece stay unwritten.

#define ITEMS_IN_BLOCK TILE_N // a block is a panel's columns at 16 positions of k

kernel void pack(global const b_Element* restrict b, global b_Element* restrict out, PRODUCT_PARAMETER) {
    OPEN_PRODUCT

    // Find this work-item's square.
    const ulong block = GLOBAL_ID / ITEMS_IN_BLOCK;
    const uint item = GLOBAL_ID % ITEMS_IN_BLOCK;
    const ulong blocks_in_panel = (ulong)(p.k + 15) / 16;
    const ulong panels = (ulong)(p.n + TILE_N - 1) / TILE_N;
    const ulong batch_panel = block / blocks_in_panel;
    const ulong batch = batch_panel / panels;
    const int in_panel = item / 16 * 16 + item % 4 * 4;
    const long column = (batch_panel - batch * panels) * TILE_N + in_panel;
    const long k = (block - batch_panel * blocks_in_panel) * 16 + item / 4 % 4 * 4;
    if (batch >= p.batches || column >= p.n || k >= p.k) return;
    WorkTile work;
    b_Operand b_operand;
    place_work_tile(&work, &p, batch, 0, column, 1, 4);
    b_open(&b_operand, b, &p, &work);

    // Copy it.
    out += (batch_panel * p.k + k) * TILE_N + in_panel;
#define PUT_LINE(i, line) \
    WRITE_PIECE(STORED(B_DTYPE), 4, PACK(B_DTYPE, 4, CONVERT(VALUE(B_DTYPE), 4, line)), out + (i) * TILE_N)
    if (k + 4 <= p.k) {
        AccVec square[4];
        b_load_square(square, &b_operand, k);
        UNROLL for (int i = 0; i < 4; i++) PUT_LINE(i, square[i]);
    } else {
        ROLLED for (int i = 0; k + i < p.k; i++) PUT_LINE(i, b_load_four(&b_operand, k + i));
    }
}
