// The GEMM on AMD's and Intel's matrix units, in f16 and bf16. Needs load/halves.cl (or for b, load/dequantizing.cl),
// multiply/wave.cl and the epilogue.
//
// TILE_M, TILE_N  the rows and columns of the work tile.
// TILE_K          positions of k that pass through local memory at a time.
// ITEMS           work-items in a work-group: a wave for each WAVE_M x WAVE_N results.
//
// Local memory is double-buffered. While one stage is multiplied the next tile is on its way to registers, so a tile
// costs one barrier.

#define STAGE_WORDS (a_TILE_WORDS + b_TILE_WORDS)
#define PATCHES_WORDS (ITEMS / LANES * PATCH_SIZE)
#define LOCAL_WORDS (2 * STAGE_WORDS > PATCHES_WORDS ? 2 * STAGE_WORDS : PATCHES_WORDS)

#if WAVE_M * WAVE_N / LANES > 32
MORE_REGISTERS
#endif
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) LANES_ATTRIBUTE
void gemm(global const a_Element* restrict a, global const b_Element* restrict b, EPILOGUE_PARAMETERS,
          PRODUCT_PARAMETER) {
    OPEN_PRODUCT
    local uint tiles[LOCAL_WORDS + SPARE_BYTES / 4] __attribute__((aligned(16)));

    // Find the work tile, and clear the accumulators.
    WorkTile work;
    a_Operand a_operand;
    b_Operand b_operand;
    Wave wave;
    FIND_WORK_TILE(work, GROUP_ID, TILE_M, TILE_N);
    a_open(&a_operand, a, &p, &work);
    b_open(&b_operand, b, &p, &work);
    start_wave(&wave);

    // The prologue: fetch the first tiles.
    a_Loader a_loader;
    b_Loader b_loader;
    const int depth = work.depth;
    a_fetch(&a_loader, &a_operand, 0, depth);
    b_fetch(&b_loader, &b_operand, 0, depth);

    // The main loop: stash the fetched tiles, fetch the next, and multiply.
    uint stage = 0;
    int k = 0;
    ROLLED_DO {
        a_stash(&a_loader, tiles + stage);
        b_stash(&b_loader, tiles + stage + a_TILE_WORDS);
        barrier(CLK_LOCAL_MEM_FENCE);
        // The last pass fetches its own tile again: a test would make compilers fetch late.
        const int next = k + TILE_K < depth ? k + TILE_K : k;
        a_fetch(&a_loader, &a_operand, next, depth - next);
        b_fetch(&b_loader, &b_operand, next, depth - next);
        KEEP_ORDER();
        multiply(&wave, tiles, stage, stage + a_TILE_WORDS);
        stage = STAGE_WORDS - stage;
        k += TILE_K;
    } while (k < depth);

    // The epilogue: each wave's accumulators pass through its own patch of local memory.
    Epilogue epilogue;
    open_epilogue(&epilogue, &p, &work, p.splits > 1, EPILOGUE_ARGUMENTS);
    local ACC* patch = (local ACC*)tiles + (uint)get_local_id(0) / LANES * PATCH_SIZE;
    UNROLL for (int row = 0; row < WAVE_M; row += PATCH_ROWS) {
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int down = 0; down < PATCH_ROWS; down += FRAGMENT_M)
            copy_to_local(&wave, (row + down) / FRAGMENT_M, patch + down * PATCH_PITCH, PATCH_PITCH);
        barrier(CLK_LOCAL_MEM_FENCE);
        store_patch(&epilogue, patch, wave.lane, wave.row + row, wave.column);
    }
    LEAVE_WORK_TILE;
}
