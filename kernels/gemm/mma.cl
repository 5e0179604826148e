// The matrix product on NVIDIA tensor cores with `mma.sync`, in f16, bf16 and f64. Prepend ring.cl.
//
// WARP_M, PATCH_COLUMNS  the rows and columns of the block that one warp owns.
//
// A stage holds 64 bytes of k, which the warps multiply in two steps. Its 16-byte chunks are XOR-swizzled, so that
// loading fragments meets no bank conflict. Those loads run one step ahead of the arithmetic.

#define STEP_K (TILE_K / 2)

#if SUM_BYTES == 8

INLINE uint place(const bool along_k, const int across, uint line, uint chunk) {
    return along_k ? line * 64 + ((chunk ^ (line & 2)) << 4) : line * across * 8 + ((chunk ^ (line & 3) * 2) << 4);
}

// Of 16 rows of a or columns of b, lane i holds numbers i / 4 and i / 4 + 8, at position i % 4 of k.
typedef double Fragment[2];
#define LOAD_FRAGMENT(to, tile, along_k, across, first, i, step, is_b)                                                 \
    UNROLL for (int h = 0; h < 2; h++) {                                                                               \
        const uint x = first + i * 16 + h * 8 + lane / 4, k = step * STEP_K + lane % 4;                                \
        const uint offset = along_k ? place(1, across, x, k / 2) + k % 2 * 8 : place(0, across, k, x / 2) + x % 2 * 8; \
        to[h] = *(local const double*)(ring + (tile + offset));                                                        \
    }

#else

INLINE uint place(const bool along_k, const int across, uint line, uint chunk) {
    return along_k ? line * 64 + ((chunk ^ (line >> 1 & 3)) << 4) : line * across * 2 + ((chunk ^ (line & 7)) << 4);
}

// 16 rows of a or columns of b, at 16 positions of k, as four 8 x 8 matrices. Those of a go down the rows first.
// Those of b go along k first, so that each pair is the operand of one product.
typedef uint Fragment[4];
#define LOAD_FRAGMENT(to, tile, along_k, across, first, i, step, is_b)                                     \
    {                                                                                                      \
        const uint x = first + (is_b ? lane / 16 : lane / 8 % 2) * 8;                                      \
        const uint k = step * STEP_K + (is_b ? lane / 8 % 2 : lane / 16) * 8;                              \
        if (along_k) LOAD_MATRICES(to, base + tile + place(1, across, x + lane % 8, k / 8) + i * 16 * 64); \
        else LOAD_MATRICES_TRANSPOSED(to, base + tile + place(0, across, k + lane % 8, x / 8 + i * 2));    \
    }

#endif

// Loads this warp's operands for the first (step 0) or second (step 1) half of a stage.
#define LOAD_FRAGMENTS(stage, step)                                                              \
    UNROLL for (int i = 0; i < WARP_M / 16; i++)                                                 \
        LOAD_FRAGMENT(a_reg[step][i], stage * STAGE_BYTES, A_ALONG_K, TILE_M, own_m, i, step, 0) \
    UNROLL for (int j = 0; j < PATCH_COLUMNS / 16; j++)                                          \
        LOAD_FRAGMENT(b_reg[step][j], stage * STAGE_BYTES + A_BYTES, B_ALONG_K, TILE_N, own_n, j, step, 1)

#define EACH_FRAGMENT UNROLL for (int i = 0; i < WARP_M / 16; i++) UNROLL for (int j = 0; j < PATCH_COLUMNS / 8; j++)
#define MULTIPLY(step) EACH_FRAGMENT { MMA(sum[i][j], a_reg[step][i], b_reg[step][j / 2], j % 2); }

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void product(PRODUCT_ARGUMENTS) {
    DECLARE_RING(STAGES * STAGE_BYTES);
    const Address base = ADDRESS(ring);
    const uint lane = (uint)get_local_id(0) % 32, warp = (uint)get_local_id(0) / 32, warps_n = TILE_N / PATCH_COLUMNS;
    const uint own_m = warp / warps_n * WARP_M, own_n = warp % warps_n * PATCH_COLUMNS;
    const Block own = own_block(p, TILE_M, TILE_N);
    a += START(a, own.batch) + own.row * p.a.row + own.first_k * p.a.column;
    b += START(b, own.batch) + own.column * p.b.column + own.first_k * p.b.row;

    SUM sum[WARP_M / 16][PATCH_COLUMNS / 8][4];
    Fragment a_reg[2][WARP_M / 16], b_reg[2][PATCH_COLUMNS / 16];
    EACH_FRAGMENT UNROLL for (int e = 0; e < 4; e++) sum[i][j][e] = 0;
    ROLLED for (int s = 0; s < STAGES - 1; s++) copy_tiles(base + s * STAGE_BYTES, a, b, p, own, s * TILE_K);
    AWAIT_COPIES(STAGES - 2);
    barrier(CLK_LOCAL_MEM_FENCE);
    uint current = 0, spare = STAGES - 1;
    LOAD_FRAGMENTS(current, 0)

    int k0 = 0;
    ROLLED do {
        LOAD_FRAGMENTS(current, 1)
        copy_tiles(base + spare * STAGE_BYTES, a, b, p, own, k0 + (STAGES - 1) * TILE_K);
        MULTIPLY(0)
        AWAIT_COPIES(STAGES - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        spare = current;
        current = current == STAGES - 1 ? 0 : current + 1;
        LOAD_FRAGMENTS(current, 0)
        MULTIPLY(1)
        k0 += TILE_K;
    } while (k0 < (int)own.depth);

    const Target to = OWN_TARGET(own);
    UNROLL for (int i = 0; i < WARP_M / 16; i++) finish_patch(to, own, ring, sum[i], own_m + i * 16, own_n);
}
