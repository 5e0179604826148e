// The GEMM on NVIDIA's tensor cores with `mma.sync`. Needs load/async.cl, multiply/mma.cl, multistage.cl and the
// epilogue.
//
// Copies to local memory run STAGES - 1 tiles ahead of the arithmetic. Fragments are double-buffered in registers, and
// so are loaded one step ahead.

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void gemm(global const a_Element* restrict a, global const b_Element* restrict b, EPILOGUE_PARAMETERS,
          PRODUCT_PARAMETER) {
    OPEN_PRODUCT
    local uchar ring[RING_BYTES + SPARE_BYTES] __attribute__((aligned(128)));

    // Find the work tile, and clear the accumulators.
    WorkTile work;
    a_Operand a_operand;
    b_Operand b_operand;
    Warp warp;
    FIND_WORK_TILE(work, GROUP_ID, TILE_M, TILE_N);
    a_open(&a_operand, a, &p, &work);
    b_open(&b_operand, b, &p, &work);
    start_warp(&warp, ring);

    // The prologue: fill all stages but one, and load the first fragments.
    b_Loader b_loader;
    start_b_loader(&b_loader, &b_operand, &work);
    ROLLED for (int s = 0; s < STAGES - 1; s++)
        fill_stage(ADDRESS(ring) + s * STAGE_BYTES, &a_operand, &b_operand, &b_loader, &work, s * TILE_K);
    AWAIT_COPIES(STAGES - 2);
    barrier(CLK_LOCAL_MEM_FENCE);
    uint current = 0;
    uint free_stage = STAGES - 1;
    read_operands(&warp, 0, 0, A_BYTES, B_ALONG_K);

    // The main loop. A tile is two steps, and the free stage is refilled during the first.
    int k = 0;
    ROLLED_DO {
        read_operands(&warp, 1, current * STAGE_BYTES, current * STAGE_BYTES + A_BYTES, B_ALONG_K);
        fill_stage(ADDRESS(ring) + free_stage * STAGE_BYTES, &a_operand, &b_operand, &b_loader, &work,
                   k + (STAGES - 1) * TILE_K);
        multiply(&warp, 0);
        AWAIT_COPIES(STAGES - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        free_stage = current;
        current = current == STAGES - 1 ? 0 : current + 1;
        read_operands(&warp, 0, current * STAGE_BYTES, current * STAGE_BYTES + A_BYTES, B_ALONG_K);
        multiply(&warp, 1);
        k += TILE_K;
    } while (k < (int)work.depth);

    // The epilogue, 16 rows of each warp at a time.
    Epilogue epilogue;
    open_epilogue(&epilogue, &p, &work, p.splits > 1, EPILOGUE_ARGUMENTS);
    UNROLL for (int i = 0; i < WARP_M / 16; i++)
        store_fragments(&epilogue, ring, warp.acc[i], warp.row + i * 16, warp.column);
    LEAVE_WORK_TILE;
}
