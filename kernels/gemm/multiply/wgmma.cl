// The multiply for Hopper's tensor cores with `wgmma`, in f16 and bf16. Needs ptx.cl.
//
// TILE_N                128 or 256. TILE_M is 128, and TILE_K is 64.
// A_ALONG_K, B_ALONG_K  1 if a line of that tile goes along k, 0 if along m or n.
//
// Two groups of four warps each own 64 rows. The tensor cores read the tiles themselves, which must therefore be in
// their 128-byte swizzle: lines of 64 elements, whose 16-byte chunks are XORed with the line's number. The swizzle
// repeats every 1024 bytes, and a tile starts at a multiple of that.

#define BLOCK_BYTES (64 * 128)

typedef struct {
    float acc[TILE_N / 8][4]; // 16 x 8 each, laid out as `store_fragments` expects
    local uchar* ring;
    uint row;
} Warp;

// The bytes from the start of a tile to a chunk of one of its lines. Lines along m or n are cut into blocks of 64 x 64.
INLINE uint place_of_chunk(const bool along_k, const int across, uint line, uint chunk) {
    return chunk / 8 * BLOCK_BYTES + line * 128 + ((chunk % 8 ^ (line & 7)) << 4);
}

// The descriptor of 16 positions of k in a tile: the address, the bytes between blocks (read only for an operand that
// has them), the 1024 bytes between groups of eight lines, and the swizzle. All sizes count 16 bytes.
INLINE ulong describe(Address tile, const bool along_k, int step) {
    const ulong start = (tile & 0x3FFFF) >> 4;
    const ulong between_blocks = along_k ? 1 : BLOCK_BYTES >> 4;
    return (start | between_blocks << 16 | 1024UL >> 4 << 32 | 1UL << 62) + step * (along_k ? 2 : 128);
}

INLINE void start_warp(Warp* warp, local uchar* ring) {
    warp->ring = ring;
    warp->row = (uint)get_local_id(0) / 32 * 16;
    UNROLL for (int j = 0; j < TILE_N / 8; j++)
        UNROLL for (int e = 0; e < 4; e++) warp->acc[j][e] = 0;
}

// Starts to multiply two tiles, which goes on in the background.
INLINE void multiply(Warp* warp, Address a_tile, Address b_tile) {
    BEGIN_WGMMAS();
    UNROLL for (int k = 0; k < 4; k++)
        WGMMA(warp->acc, describe(a_tile + warp->row / 64 * BLOCK_BYTES, A_ALONG_K, k),
              describe(b_tile, B_ALONG_K, k));
    COMMIT_WGMMAS();
}
