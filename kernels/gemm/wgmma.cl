// The GEMM on Hopper's tensor cores with `wgmma`. Needs load/async.cl, multiply/wgmma.cl, multistage.cl and the
// epilogue.
//
// Copies to local memory run STAGES - 2 tiles ahead, while two tiles are being multiplied.

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void gemm(global const a_Element* restrict a, global const b_Element* restrict b, EPILOGUE_PARAMETERS,
          PRODUCT_PARAMETER) {
    OPEN_PRODUCT
    local uchar ring[RING_BYTES + 1024] __attribute__((aligned(128)));
    const Address base = (ADDRESS(ring) + 1023) & ~(Address)1023; // where the swizzle starts

    // Find the work tile, and clear the accumulators.
    WorkTile work;
    a_Operand a_operand;
    b_Operand b_operand;
    Warp warp;
    FIND_WORK_TILE(work, GROUP_ID, TILE_M, TILE_N);
    a_open(&a_operand, a, &p, &work);
    b_open(&b_operand, b, &p, &work);
    start_warp(&warp, ring);

    // The prologue: start to fill all stages but two.
    b_Loader b_loader;
    start_b_loader(&b_loader, &b_operand, &work);
    ROLLED for (int s = 0; s < STAGES - 2; s++)
        fill_stage(base + s * STAGE_BYTES, &a_operand, &b_operand, &b_loader, &work, s * TILE_K);

    // The main loop: wait for a tile, start to multiply it, and refill the stage that has just become free.
    uint step = 0;
    ROLLED_DO {
        AWAIT_COPIES(STAGES - 3);
        PUBLISH_COPIES();
        barrier(CLK_LOCAL_MEM_FENCE); // past this, every warp has finished multiplying step - 2
        const Address stage = base + step % STAGES * STAGE_BYTES;
        multiply(&warp, stage, stage + A_BYTES);
        const uint ahead = step + STAGES - 2;
        fill_stage(base + ahead % STAGES * STAGE_BYTES, &a_operand, &b_operand, &b_loader, &work, ahead * TILE_K);
        AWAIT_EARLIER_WGMMAS();
    } while (++step * TILE_K < (uint)work.depth);
    AWAIT_ALL_WGMMAS(warp.acc);

    // The epilogue, PATCH_COLUMNS columns of each warp at a time.
    Epilogue epilogue;
    open_epilogue(&epilogue, &p, &work, p.splits > 1, EPILOGUE_ARGUMENTS);
    UNROLL for (int j = 0; j < TILE_N; j += PATCH_COLUMNS)
        store_fragments(&epilogue, ring, warp.acc + j / 8, warp.row, j);
    LEAVE_WORK_TILE;
}
