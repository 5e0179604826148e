// The GEMM for a GPU's ordinary units, in plain OpenCL C 1.2. Needs load/tile.cl, multiply/fma.cl and the epilogue.
//
// TILE_M, TILE_N  the rows and columns of the work tile.
// TILE_K          positions of k that pass through local memory at a time.
// ITEMS           work-items in a work-group: one for each ITEM_M x ITEM_N results.
//
// It has double buffering at two levels. The copies from global to local memory run one tile ahead of the arithmetic,
// and those from local memory to registers one position of k ahead.

#define A_TILE_SIZE (TILE_K * a_PITCH)
#define STAGE_SIZE (A_TILE_SIZE + TILE_K * b_PITCH)
#if TILE_K * (TILE_M + TILE_N) < 8 * ITEMS || ITEMS % 32 != 0
#error "work-items come in whole warps, and the tiles must have room for a square of accumulators from each"
#endif

INLINE void store_item_tile(const Epilogue* epilogue, ItemTile* item_tile, local AccVec* staging) {
    if (has_fast_path(epilogue)) {
        UNROLL for (int i = 0; i < ITEM_M; i += 4) {
            UNROLL for (int j = 0; j < ITEM_N / 4; j++) {
                AccVec square[4];
                UNROLL for (int e = 0; e < 4; e++) square[e] = item_tile->acc[i + e][j];
                store_square_fast(epilogue, row_of(item_tile, i), 1, column_of(item_tile, j), square);
            }
        }
        return;
    }
    // One copy of `store` serves every piece. An index that varies would put all the accumulators in private memory,
    // and shifting them through that copy doubles their registers on AMD. So each square waits in local memory for its
    // turn.
    staging += get_local_id(0);
    ROLLED for (int turn = 0; turn < ITEM_M / 4 * (ITEM_N / 4); turn++) {
        UNROLL for (int i = 0; i < ITEM_M; i += 4)
            UNROLL for (int j = 0; j < ITEM_N / 4; j++)
                if (turn == i / 4 * (ITEM_N / 4) + j)
                    UNROLL for (int e = 0; e < 4; e++) staging[e * ITEMS] = item_tile->acc[i + e][j];
        const int row = row_of(item_tile, turn / (ITEM_N / 4) * 4);
        const int column = column_of(item_tile, turn % (ITEM_N / 4));
        if (column < epilogue->columns)
            ROLLED for (int e = 0; e < 4 && row + e < epilogue->rows; e++)
                store(epilogue, row + e, column, staging[e * ITEMS]);
    }
}

#if ACC_BYTES == 8
MORE_REGISTERS
#endif
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void gemm(global const a_Element* restrict a, global const b_Element* restrict b, EPILOGUE_PARAMETERS,
          PRODUCT_PARAMETER) {
    OPEN_PRODUCT
    local ACC stages[2][STAGE_SIZE] __attribute__((aligned(4 * ACC_BYTES)));

    // Find the work tile, and clear the accumulators.
    WorkTile work;
    a_Operand a_operand;
    b_Operand b_operand;
    ItemTile item_tile;
    FIND_WORK_TILE(work, GROUP_ID, TILE_M, TILE_N);
    a_open(&a_operand, a, &p, &work);
    b_open(&b_operand, b, &p, &work);
    start_item_tile(&item_tile);

    // The prologue: load the first tiles, which may be partial, and their first position of k.
    a_Loader a_loader;
    b_Loader b_loader;
    const int first_depth = ((work.depth - 1) & (TILE_K - 1)) + 1;
    uint tiles_left = (ulong)(work.depth - 1) / TILE_K;
    int stage = 0;
    a_fetch_first(&a_loader, &a_operand, first_depth, tiles_left > 0);
    b_fetch_first(&b_loader, &b_operand, first_depth, tiles_left > 0);
    a_stash(&a_loader, stages[0]);
    b_stash(&b_loader, stages[0] + A_TILE_SIZE);
    barrier(CLK_LOCAL_MEM_FENCE);
    read_operands(&item_tile, 0, stages[0], stages[0] + A_TILE_SIZE);

    // The main loop. The next tiles go to the other stage just before this one's last position is multiplied.
    do {
        a_fetch_next(&a_loader, tiles_left > 0);
        b_fetch_next(&b_loader, tiles_left > 0);
        UNROLL for (int k = 0; k < TILE_K; k++) {
            if (k == TILE_K - 1) {
                stage ^= 1;
                a_stash(&a_loader, stages[stage]);
                b_stash(&b_loader, stages[stage] + A_TILE_SIZE);
                barrier(CLK_LOCAL_MEM_FENCE);
            }
            const int next = (k + 1) % TILE_K;
            read_operands(&item_tile, next & 1, stages[stage] + next * a_PITCH,
                          stages[stage] + A_TILE_SIZE + next * b_PITCH);
            multiply(&item_tile, k & 1);
        }
    } while (tiles_left-- > 0);

    // The epilogue, which may reuse the stages.
    barrier(CLK_LOCAL_MEM_FENCE);
    Epilogue epilogue;
    open_epilogue(&epilogue, &p, &work, p.splits > 1, EPILOGUE_ARGUMENTS);
    store_item_tile(&epilogue, &item_tile, (local AccVec*)stages);
    LEAVE_WORK_TILE;
}
