// The matrix product on AMD's and Intel's matrix units, in f16 and bf16: load/halves.cl, multiply/wave.cl and the
// epilogue.
//
// TILE_M, TILE_N  the block of the result that a work-group owns.
// TILE_K          positions of k that pass through local memory at a time.
// ITEMS           work-items in a work-group: a wave for each share of the block.
//
// Local memory holds two stages. While one is multiplied the next is on its way to registers, so a tile costs one
// barrier.

#define STAGE_WORDS (a_TILE_WORDS + b_TILE_WORDS)
#define PATCHES_WORDS (ITEMS / LANES * PATCH_SUMS)
#define ROOM_WORDS (2 * STAGE_WORDS > PATCHES_WORDS ? 2 * STAGE_WORDS : PATCHES_WORDS)

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) LANES_ATTRIBUTE
void product(global const a_Element* restrict a, global const b_Element* restrict b,
             TARGET_PARAMETERS, PRODUCT_PARAMETER) {
    OPEN_PRODUCT
    local uint room[ROOM_WORDS + SPARE_BYTES / 4] __attribute__((aligned(16)));
    Block own;
    a_Source left;
    b_Source right;
    Wave wave;
    find_block(&own, &p, TILE_M, TILE_N);
    a_open(&left, a, &p, &own);
    b_open(&right, b, &p, &own);
    start_wave(&wave);

    a_Loader a_loader;
    b_Loader b_loader;
    const int depth = own.depth;
    a_fetch(&a_loader, &left, 0, depth);
    b_fetch(&b_loader, &right, 0, depth);
    uint stage = 0;
    int k = 0;
    ROLLED_DO {
        a_stash(&a_loader, room + stage);
        b_stash(&b_loader, room + stage + a_TILE_WORDS);
        barrier(CLK_LOCAL_MEM_FENCE);
        // The last pass fetches its own tile again: a test would make compilers fetch late.
        const int next = k + TILE_K < depth ? k + TILE_K : k;
        a_fetch(&a_loader, &left, next, depth - next);
        b_fetch(&b_loader, &right, next, depth - next);
        KEEP_ORDER();
        multiply(&wave, room, stage, stage + a_TILE_WORDS);
        stage = STAGE_WORDS - stage;
        k += TILE_K;
    } while (k < depth);

    Target to;
    aim(&to, &p, &own, p.splits > 1, TARGET_ARGUMENTS);
    local SUM* patch = (local SUM*)room + (uint)get_local_id(0) / LANES * PATCH_SUMS;
    UNROLL for (int row = 0; row < WAVE_M; row += PATCH_ROWS) {
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int down = 0; down < PATCH_ROWS; down += FRAGMENT_M)
            lay_out(&wave, (row + down) / FRAGMENT_M, patch + down * PATCH_PITCH, PATCH_PITCH);
        barrier(CLK_LOCAL_MEM_FENCE);
        finish_patch(&to, patch, wave.lane, wave.row + row, wave.column);
    }
}
