// The GEMM with no local memory and no barrier, for any strides and any work-group size, 1 included. Needs
// load/squares.cl and epilogue/from_registers.cl.
//
// IS_ROUTED  1 if the program has routes.cl.
//
// Each work-item accumulates 4 x 4 results as outer products, and a work-group may span many batches. That suits
// batches of tiny matrices. It is also the last resort on any device.

INLINE void add_outer_product(AccVec acc[4], AccVec left, AccVec right) {
    acc[0] += left.x * right;
    acc[1] += left.y * right;
    acc[2] += left.z * right;
    acc[3] += left.w * right;
}

kernel void gemm(global const a_Element* restrict a, global const b_Element* restrict b, EPILOGUE_PARAMETERS,
                 PRODUCT_PARAMETER) {
    OPEN_PRODUCT

    // Find this work-item's tile.
    const ulong id = GLOBAL_ID;
    WorkTile work;
#if IS_ROUTED
    FIND_WORK_TILE(work, id, 4, 4);
#else
    const ulong tiles_m = (ulong)(p.m + 3) / 4;
    const ulong tiles_n = (ulong)(p.n + 3) / 4;
    const ulong tile_row = id / tiles_n;
    const ulong batch_split = tile_row / tiles_m;
    if (batch_split >= (ulong)p.batches * p.splits) return;
    place_work_tile(&work, &p, batch_split, (tile_row - batch_split * tiles_m) * 4,
                    (id - tile_row * tiles_n) * 4, 4, 4);
#endif
    a_Operand a_operand;
    b_Operand b_operand;
    a_open(&a_operand, a, &p, &work);
    b_open(&b_operand, b, &p, &work);

    // The main loop: four positions of k at a time, and then the rest.
    AccVec acc[4];
    AccVec a_square[4];
    AccVec b_square[4];
    UNROLL for (int i = 0; i < 4; i++) acc[i] = 0;
    long k = 0;
    ROLLED for (; k + 4 <= work.depth; k += 4) {
        a_load_square(a_square, &a_operand, k);
        b_load_square(b_square, &b_operand, k);
        UNROLL for (int i = 0; i < 4; i++) add_outer_product(acc, a_square[i], b_square[i]);
    }
    ROLLED for (; k < work.depth; k++)
        add_outer_product(acc, a_load_four(&a_operand, k), b_load_four(&b_operand, k));

    // The epilogue.
    Epilogue epilogue;
    open_epilogue(&epilogue, &p, &work, p.splits > 1, EPILOGUE_ARGUMENTS);
    store_item_rows(&epilogue, 0, 0, acc);
}
