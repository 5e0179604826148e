// The multiply for NVIDIA's tensor cores with `mma.sync`, in f16, bf16 and f64. Needs ptx.cl.
//
// TILE_M, TILE_N, TILE_K  the tiles in local memory, which hold 64 bytes of k.
// WARP_M, WARP_N          the rows and columns of the work tile that one warp owns.
// A_ALONG_K               1 if a line of a's tile goes along k, 0 if along m. `b_along_k` says the same of b's.
//
// The warps multiply a tile in two steps. Its 16-byte chunks are XOR-swizzled, so that loading fragments meets no bank
// conflict.

#define STEP_K (TILE_K / 2)

// A fragment is 16 rows of a or columns of b, at the positions of k of one step.
#if ACC_BYTES == 8
typedef double Fragment[2];
#else
typedef uint Fragment[4];
#endif

typedef struct {
    ACC acc[WARP_M / 16][WARP_N / 8][4]; // 16 x 8 each, laid out as `store_fragments` expects
    // The fragments are double-buffered, with one set for each step.
    Fragment left[2][WARP_M / 16];
    Fragment right[2][WARP_N / 16];
    local uchar* ring;
    uint lane;
    uint row;
    uint column;
} Warp;

#if ACC_BYTES == 8

// The byte offset in a tile of one chunk of a line. The tile has `across` rows of a, or columns of b.
INLINE uint place_of_chunk(const bool along_k, const int across, uint line, uint chunk) {
    return along_k ? line * 64 + ((chunk ^ (line & 2)) << 4) : line * across * 8 + ((chunk ^ (line & 3) * 2) << 4);
}

// Lane i holds rows (or columns) i / 4 and i / 4 + 8, at position i % 4 of k.
INLINE void load_fragment(Fragment to, const Warp* warp, uint tile, const bool is_b, const bool along_k,
                          const int number, const int step) {
    const int across = is_b ? TILE_N : TILE_M;
    UNROLL for (int h = 0; h < 2; h++) {
        const uint x = (is_b ? warp->column : warp->row) + number * 16 + h * 8 + warp->lane / 4;
        const uint k = step * STEP_K + warp->lane % 4;
        const uint offset = along_k ? place_of_chunk(true, across, x, k / 2) + k % 2 * 8
                                    : place_of_chunk(false, across, k, x / 2) + x % 2 * 8;
        to[h] = *(local const double*)(warp->ring + (tile + offset));
    }
}

#else

// The byte offset in a tile of one chunk of a line. The tile has `across` rows of a, or columns of b.
INLINE uint place_of_chunk(const bool along_k, const int across, uint line, uint chunk) {
    return along_k ? line * 64 + ((chunk ^ (line >> 1 & 3)) << 4) : line * across * 2 + ((chunk ^ (line & 7)) << 4);
}

// Four 8 x 8 matrices. Those of a go down the rows first. Those of b go along k first, so that each pair is the
// operand of one product.
INLINE void load_fragment(Fragment to, const Warp* warp, uint tile, const bool is_b, const bool along_k,
                          const int number, const int step) {
    const uint lane = warp->lane;
    const uint across = is_b ? TILE_N : TILE_M;
    const uint x = is_b ? warp->column + lane / 16 * 8 : warp->row + lane / 8 % 2 * 8;
    const uint k = step * STEP_K + (is_b ? lane / 8 % 2 : lane / 16) * 8;
    const Address start = ADDRESS(warp->ring) + tile;
    if (along_k)
        LOAD_MATRICES(to, start + place_of_chunk(true, across, x + lane % 8, k / 8) + number * 16 * 64);
    else
        LOAD_MATRICES_TRANSPOSED(to, start + place_of_chunk(false, across, k + lane % 8, x / 8 + number * 2));
}

#endif

INLINE void start_warp(Warp* warp, local uchar* ring) {
    const uint number = (uint)get_local_id(0) / 32;
    warp->ring = ring;
    warp->lane = (uint)get_local_id(0) % 32;
    warp->row = number / (TILE_N / WARP_N) * WARP_M;
    warp->column = number % (TILE_N / WARP_N) * WARP_N;
    UNROLL for (int i = 0; i < WARP_M / 16; i++)
        UNROLL for (int j = 0; j < WARP_N / 8; j++)
            UNROLL for (int e = 0; e < 4; e++) warp->acc[i][j][e] = 0;
}

// Loads the operands of step 0 or 1 from the tiles that start so many bytes into the ring.
INLINE void read_operands(Warp* warp, const int step, uint a_tile, uint b_tile, const bool b_along_k) {
    UNROLL for (int i = 0; i < WARP_M / 16; i++)
        load_fragment(warp->left[step][i], warp, a_tile, false, A_ALONG_K, i, step);
    UNROLL for (int j = 0; j < WARP_N / 16; j++)
        load_fragment(warp->right[step][j], warp, b_tile, true, b_along_k, j, step);
}

INLINE void multiply(Warp* warp, const int step) {
    UNROLL for (int i = 0; i < WARP_M / 16; i++) {
        UNROLL for (int j = 0; j < WARP_N / 8; j++) {
            MMA(warp->acc[i][j], warp->left[step][i], warp->right[step][j / 2], j % 2);
        }
    }
}
