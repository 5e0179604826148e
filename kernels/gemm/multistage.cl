// The multistage pipeline of the two kernels for NVIDIA's tensor cores: a ring of stages in local memory, each of which
// holds a tile of a and a tile of b. Needs load/async.cl and epilogue/from_patch.cl.
//
// TILE_M, TILE_N  the rows and columns of the work tile.
// TILE_K          positions of k in one stage.
// STAGES          stages in the ring.
// ITEMS           work-items in a work-group.
// B_IS_QUANTIZED  1 if b comes through load/dequantizing.cl.

#define A_BYTES (TILE_M * TILE_K * (16 / A_PIECE))
#define STAGE_BYTES (A_BYTES + TILE_N * TILE_K * (16 / B_PIECE))
#define RING_BYTES (STAGES * STAGE_BYTES)
#if ITEMS / 32 * PATCH_SIZE * ACC_BYTES > RING_BYTES
#error "the warps' patches must fit in the ring"
#endif

// `fill_stage` starts to copy the tiles at position `k` into a stage. Past the work tile's depth that is an empty group
// of copies. `start_b_loader` comes first.
#if B_IS_QUANTIZED

INLINE void start_b_loader(b_Loader* loader, const b_Operand* b, const WorkTile* work) {
    b_fetch(loader, b, 0, work->depth);
}

// The codes of b wait in registers from one call to the next.
INLINE void fill_stage(Address stage, const a_Operand* a, const b_Operand* b, b_Loader* loader, const WorkTile* work,
                       int k) {
    const int depth = (int)work->depth - k;
    if (depth > 0) {
        const int next = depth > TILE_K ? k + TILE_K : k;
        a_copy_tile(stage, a, k, depth, false);
        b_stash(loader, stage + A_BYTES);
        b_fetch(loader, b, next, (int)work->depth - next);
    }
    COMMIT_COPIES();
}

#else

typedef int b_Loader;
INLINE void start_b_loader(b_Loader* loader, const b_Operand* b, const WorkTile* work) {}

INLINE void fill_stage(Address stage, const a_Operand* a, const b_Operand* b, b_Loader* loader, const WorkTile* work,
                       int k) {
    const int depth = (int)work->depth - k;
    if (depth >= TILE_K && work->rows == TILE_M && work->columns == TILE_N) {
        a_copy_tile(stage, a, k, TILE_K, true);
        b_copy_tile(stage + A_BYTES, b, k, TILE_K, true);
    } else if (depth > 0) {
        a_copy_tile(stage, a, k, depth, false);
        b_copy_tile(stage + A_BYTES, b, k, depth, false);
    }
    COMMIT_COPIES();
}

#endif

// Stores a patch that each warp holds as 16 x 8 fragments side by side, by way of the ring. In each fragment lane i
// has columns i % 4 * 2 and the next, of rows i / 4 and i / 4 + 8.
INLINE void store_fragments(const Epilogue* epilogue, local uchar* ring, ACC fragments[][4], int row, int column) {
    const uint lane = (uint)get_local_id(0) % 32;
    const uint warp = (uint)get_local_id(0) / 32;
    local ACC* patch = (local ACC*)ring + warp * PATCH_SIZE;
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int j = 0; j < PATCH_COLUMNS / 8; j++)
        UNROLL for (int h = 0; h < 2; h++)
            *(local ACC_VECTOR(2)*)(patch + (lane / 4 + h * 8) * PATCH_PITCH + j * 8 + lane % 4 * 2) =
                (ACC_VECTOR(2))(fragments[j][2 * h], fragments[j][2 * h + 1]);
    barrier(CLK_LOCAL_MEM_FENCE);
    store_patch(epilogue, patch, lane, row, column);
}
