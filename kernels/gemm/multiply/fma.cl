// The multiply for a GPU's ordinary units, from tiles of sums in local memory that have k outermost.
//
// TILE_N        the columns of the work-group's block.
// REG_M, REG_N  the rows and columns of it that a work-item owns: multiples of 4.
//
// A work-item's share is made of 4 x 4 squares, so that its reads are 16 bytes wide and free of bank conflicts.

#define LANES_M 4 // 32 neighbouring work-items form a LANES_M x LANES_N grid
#define LANES_N 8

typedef struct {
    SUMS(4) sums[REG_M][REG_N / 4];
    SUMS(4) left[2][REG_M / 4], right[2][REG_N / 4]; // two slots, so that one is read while the other is multiplied
    int row, column;
} Share;

// Where sums[i][j] starts in the block.
INLINE int row_of(const Share* share, int i) { return share->row + i / 4 * LANES_M * 4 + i % 4; }
INLINE int column_of(const Share* share, int j) { return share->column + j * LANES_N * 4; }

INLINE void start_share(Share* share) {
    const uint warp = (uint)get_local_id(0) / 32, lane = (uint)get_local_id(0) % 32;
    const uint warps_n = TILE_N / (LANES_N * REG_N);
    share->row = warp / warps_n * LANES_M * REG_M + lane % LANES_M * 4;
    share->column = warp % warps_n * LANES_N * REG_N + lane / LANES_M * 4;
    UNROLL for (int i = 0; i < REG_M; i++) UNROLL for (int j = 0; j < REG_N / 4; j++) share->sums[i][j] = 0;
}

// Fills a slot from the tiles' lines for one position of k.
INLINE void read_operands(Share* share, const int slot, local const SUM* a_line, local const SUM* b_line) {
    local const SUMS(4)* lefts = (local const SUMS(4)*)(a_line + share->row);
    local const SUMS(4)* rights = (local const SUMS(4)*)(b_line + share->column);
    UNROLL for (int i = 0; i < REG_M / 4; i++) share->left[slot][i] = lefts[i * LANES_M];
    UNROLL for (int j = 0; j < REG_N / 4; j++) share->right[slot][j] = rights[j * LANES_N];
}

INLINE void multiply(Share* share, const int slot) {
    UNROLL for (int i = 0; i < REG_M; i++) {
        const SUMS(4) lefts = share->left[slot][i / 4];
        const SUM left = PART(4, lefts, i);
        UNROLL for (int j = 0; j < REG_N / 4; j++) share->sums[i][j] += left * share->right[slot][j];
    }
}
