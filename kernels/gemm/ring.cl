// What the two kernels for NVIDIA's tensor cores share: a ring of stages in local memory, each of which holds a tile
// of a and a tile of b. Needs load/async.cl and epilogue/patch.cl.
//
// TILE_M, TILE_N  the block of the result that a work-group owns.
// TILE_K          positions of k in one stage.
// STAGES          stages in the ring.
// ITEMS           work-items in a work-group.

#define A_BYTES (TILE_M * TILE_K * (16 / A_PIECE))
#define STAGE_BYTES (A_BYTES + TILE_N * TILE_K * (16 / B_PIECE))
#define RING_BYTES (STAGES * STAGE_BYTES)
#if ITEMS / 32 * PATCH_SUMS * SUM_BYTES > RING_BYTES
#error "the warps' patches must fit in the ring"
#endif

// Starts to copy the tiles at position `k` into a stage. Past the block's depth that is an empty group of copies.
INLINE void fill_stage(Address stage, const a_Source* a, const b_Source* b, const Block* own, int k) {
    const int depth = (int)own->depth - k;
    if (depth >= TILE_K && own->rows == TILE_M && own->columns == TILE_N) {
        a_copy_tile(stage, a, k, TILE_K, true);
        b_copy_tile(stage + A_BYTES, b, k, TILE_K, true);
    } else if (depth > 0) {
        a_copy_tile(stage, a, k, depth, false);
        b_copy_tile(stage + A_BYTES, b, k, depth, false);
    }
    COMMIT_COPIES();
}

// Finishes a patch that each warp holds as 16 x 8 fragments side by side, by way of the ring. In each fragment lane i
// has columns i % 4 * 2 and the next, of rows i / 4 and i / 4 + 8.
INLINE void finish_fragments(const Target* to, local uchar* ring, SUM fragments[][4], int row, int column) {
    const uint lane = (uint)get_local_id(0) % 32, warp = (uint)get_local_id(0) / 32;
    local SUM* patch = (local SUM*)ring + warp * PATCH_SUMS;
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int j = 0; j < PATCH_COLUMNS / 8; j++) UNROLL for (int h = 0; h < 2; h++)
        *(local SUMS(2)*)(patch + (lane / 4 + h * 8) * PATCH_PITCH + j * 8 + lane % 4 * 2) =
            (SUMS(2))(fragments[j][2 * h], fragments[j][2 * h + 1]);
    barrier(CLK_LOCAL_MEM_FENCE);
    finish_patch(to, patch, lane, row, column);
}
