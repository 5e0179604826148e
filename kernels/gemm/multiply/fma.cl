// The multiply for a GPU's ordinary units: outer products, from tiles of ACC in local memory that have k outermost.
//
// TILE_N          the columns of the work tile.
// ITEM_M, ITEM_N  the rows and columns of it that a work-item accumulates: multiples of 4.
//
// A work-item's tile is made of 4 x 4 squares, so that its reads are 16 bytes wide and free of bank conflicts.

#define LANES_M 4 // 32 neighbouring work-items form a LANES_M x LANES_N grid
#define LANES_N 8

typedef struct {
    ACC_VECTOR(4) acc[ITEM_M][ITEM_N / 4];
    // The operands are double-buffered: one slot is filled while the other is multiplied.
    ACC_VECTOR(4) left[2][ITEM_M / 4];
    ACC_VECTOR(4) right[2][ITEM_N / 4];
    int row;
    int column;
} ItemTile;

// Where acc[i][j] starts in the work tile.
INLINE int row_of(const ItemTile* item_tile, int i) { return item_tile->row + i / 4 * LANES_M * 4 + i % 4; }
INLINE int column_of(const ItemTile* item_tile, int j) { return item_tile->column + j * LANES_N * 4; }

INLINE void start_item_tile(ItemTile* item_tile) {
    const uint warp = (uint)get_local_id(0) / 32;
    const uint lane = (uint)get_local_id(0) % 32;
    const uint warps_n = TILE_N / (LANES_N * ITEM_N);
    item_tile->row = warp / warps_n * LANES_M * ITEM_M + lane % LANES_M * 4;
    item_tile->column = warp % warps_n * LANES_N * ITEM_N + lane / LANES_M * 4;
    UNROLL for (int i = 0; i < ITEM_M; i++)
        UNROLL for (int j = 0; j < ITEM_N / 4; j++) item_tile->acc[i][j] = 0;
}

// Fills a slot from the tiles' lines for one position of k.
INLINE void read_operands(ItemTile* item_tile, const int slot, local const ACC* a_line, local const ACC* b_line) {
    local const ACC_VECTOR(4)* lefts = (local const ACC_VECTOR(4)*)(a_line + item_tile->row);
    local const ACC_VECTOR(4)* rights = (local const ACC_VECTOR(4)*)(b_line + item_tile->column);
    UNROLL for (int i = 0; i < ITEM_M / 4; i++) item_tile->left[slot][i] = lefts[i * LANES_M];
    UNROLL for (int j = 0; j < ITEM_N / 4; j++) item_tile->right[slot][j] = rights[j * LANES_N];
}

INLINE void multiply(ItemTile* item_tile, const int slot) {
    UNROLL for (int i = 0; i < ITEM_M; i++) {
        const ACC_VECTOR(4) lefts = item_tile->left[slot][i / 4];
        const ACC left = PART(4, lefts, i);
        UNROLL for (int j = 0; j < ITEM_N / 4; j++) item_tile->acc[i][j] += left * item_tile->right[slot][j];
    }
}
