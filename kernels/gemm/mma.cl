// The matrix product on NVIDIA's tensor cores: load/async.cl, multiply/mma.cl and the epilogue, around ring.cl.
//
// Copies run STAGES - 1 tiles ahead of the arithmetic, and loads of fragments one step.

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void product(global const a_Element* restrict a, global const b_Element* restrict b,
             TARGET_PARAMETERS, PRODUCT_PARAMETER) {
    OPEN_PRODUCT
    local uchar ring[RING_BYTES + SPARE_BYTES] __attribute__((aligned(128)));
    Block own;
    a_Source left;
    b_Source right;
    Warp warp;
    find_block(&own, &p, TILE_M, TILE_N);
    a_open(&left, a, &p, &own);
    b_open(&right, b, &p, &own);
    start_warp(&warp, ring);

    ROLLED for (int s = 0; s < STAGES - 1; s++)
        fill_stage(ADDRESS(ring) + s * STAGE_BYTES, &left, &right, &own, s * TILE_K);
    AWAIT_COPIES(STAGES - 2);
    barrier(CLK_LOCAL_MEM_FENCE);
    uint current = 0, spare = STAGES - 1;
    read_operands(&warp, 0, 0, A_BYTES, B_ALONG_K);

    int k = 0;
    ROLLED_DO {
        read_operands(&warp, 1, current * STAGE_BYTES, current * STAGE_BYTES + A_BYTES, B_ALONG_K);
        fill_stage(ADDRESS(ring) + spare * STAGE_BYTES, &left, &right, &own, k + (STAGES - 1) * TILE_K);
        multiply(&warp, 0);
        AWAIT_COPIES(STAGES - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        spare = current;
        current = current == STAGES - 1 ? 0 : current + 1;
        read_operands(&warp, 0, current * STAGE_BYTES, current * STAGE_BYTES + A_BYTES, B_ALONG_K);
        multiply(&warp, 1);
        k += TILE_K;
    } while (k < (int)own.depth);

    Target to;
    aim(&to, &p, &own, p.splits > 1, TARGET_ARGUMENTS);
    UNROLL for (int i = 0; i < WARP_M / 16; i++)
        finish_fragments(&to, ring, warp.sums[i], warp.row + i * 16, warp.column);
}
