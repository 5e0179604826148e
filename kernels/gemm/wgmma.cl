// The matrix product on Hopper's tensor cores with `wgmma`, in f16 and bf16. Prepend ring.cl.
//
// TILE_M is 128, TILE_K is 64, and TILE_N is 128 or 256.
//
// Two groups of four warps each own 64 rows. The tensor cores read the ring themselves, which must therefore be in
// their 128-byte swizzle: lines of 64 elements, whose 16-byte chunks are XORed with the line's number.

#define BLOCK_BYTES (64 * 128)

// An operand that is not contiguous along k is cut into blocks of 64 x 64.
INLINE uint place(const bool along_k, const int across, uint line, uint chunk) {
    return chunk / 8 * BLOCK_BYTES + line * 128 + ((chunk % 8 ^ (line & 7)) << 4);
}

// The descriptor of 16 positions of k in a tile: the address, the bytes between blocks (read only for an operand that
// has them), the 1024 bytes between groups of eight lines, and the swizzle. All sizes count 16 bytes.
INLINE ulong describe(Address tile, const bool along_k, int step) {
    const ulong start = (tile & 0x3FFFF) >> 4, between_blocks = along_k ? 1 : BLOCK_BYTES >> 4;
    return (start | between_blocks << 16 | 1024UL >> 4 << 32 | 1UL << 62) + step * (along_k ? 2 : 128);
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void product(PRODUCT_ARGUMENTS) {
    DECLARE_RING(STAGES * STAGE_BYTES + 1024);
    const Address base = (ADDRESS(ring) + 1023) & ~(Address)1023; // the swizzle repeats every 1024 bytes
    const uint warp = (uint)get_local_id(0) / 32;
    const Block own = own_block(p, TILE_M, TILE_N);
    a += START(a, own.batch) + own.row * p.a.row + own.first_k * p.a.column;
    b += START(b, own.batch) + own.column * p.b.column + own.first_k * p.b.row;

    float sum[TILE_N / 8][4];
    UNROLL for (int j = 0; j < TILE_N / 8; j++) UNROLL for (int e = 0; e < 4; e++) sum[j][e] = 0;
    ROLLED for (int s = 0; s < STAGES - 2; s++) copy_tiles(base + s * STAGE_BYTES, a, b, p, own, s * TILE_K);

    uint step = 0;
    ROLLED do {
        AWAIT_COPIES(STAGES - 3);
        PUBLISH_COPIES();
        barrier(CLK_LOCAL_MEM_FENCE); // past this, every warp has finished multiplying step - 2
        const Address stage = base + step % STAGES * STAGE_BYTES;
        BEGIN_WGMMAS();
        UNROLL for (int k = 0; k < 4; k++)
            WGMMA(describe(stage + warp / 4 * BLOCK_BYTES, A_ALONG_K, k), describe(stage + A_BYTES, B_ALONG_K, k));
        COMMIT_WGMMAS();
        const uint ahead = step + STAGES - 2;
        copy_tiles(base + ahead % STAGES * STAGE_BYTES, a, b, p, own, ahead * TILE_K);
        AWAIT_EARLIER_WGMMAS();
    } while (++step * TILE_K < (uint)own.depth);
    AWAIT_ALL_WGMMAS();

    const Target to = OWN_TARGET(own);
    UNROLL for (int j = 0; j < TILE_N; j += PATCH_COLUMNS) finish_patch(to, own, ring, sum + j / 8, warp * 16, j);
}
