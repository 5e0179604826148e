// The matrix product on Hopper's tensor cores: load/async.cl, multiply/wgmma.cl and the epilogue, around ring.cl.
//
// Copies run STAGES - 2 tiles ahead, while two tiles are being multiplied.

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void product(global const a_Element* restrict a, global const b_Element* restrict b,
             TARGET_PARAMETERS, PRODUCT_PARAMETER) {
    OPEN_PRODUCT
    local uchar ring[RING_BYTES + 1024] __attribute__((aligned(128)));
    const Address base = (ADDRESS(ring) + 1023) & ~(Address)1023; // where the swizzle starts
    Block own;
    a_Source left;
    b_Source right;
    Warp warp;
    find_block(&own, &p, TILE_M, TILE_N);
    a_open(&left, a, &p, &own);
    b_open(&right, b, &p, &own);
    start_warp(&warp, ring);

    ROLLED for (int s = 0; s < STAGES - 2; s++) fill_stage(base + s * STAGE_BYTES, &left, &right, &own, s * TILE_K);
    uint step = 0;
    ROLLED_DO {
        AWAIT_COPIES(STAGES - 3);
        PUBLISH_COPIES();
        barrier(CLK_LOCAL_MEM_FENCE); // past this, every warp has finished multiplying step - 2
        const Address stage = base + step % STAGES * STAGE_BYTES;
        multiply(&warp, stage, stage + A_BYTES);
        const uint ahead = step + STAGES - 2;
        fill_stage(base + ahead % STAGES * STAGE_BYTES, &left, &right, &own, ahead * TILE_K);
        AWAIT_EARLIER_WGMMAS();
    } while (++step * TILE_K < (uint)own.depth);
    AWAIT_ALL_WGMMAS(warp.sums);

    Target to;
    aim(&to, &p, &own, p.splits > 1, TARGET_ARGUMENTS);
    UNROLL for (int j = 0; j < TILE_N; j += PATCH_COLUMNS) finish_fragments(&to, ring, warp.sums + j / 8, warp.row, j);
}
