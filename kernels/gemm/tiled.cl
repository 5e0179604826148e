// The matrix product for GPUs, in plain OpenCL C 1.2: load/tile.cl, multiply/fma.cl and the epilogue.
//
// TILE_M, TILE_N  the block of the result that a work-group owns.
// TILE_K          positions of k that pass through local memory at a time.
// ITEMS           work-items in a work-group: one for each share of the block.
//
// Both global -> local and local -> register copies run one step ahead of the arithmetic.

#define A_SUMS (TILE_K * a_PITCH)
#define STAGE_SUMS (A_SUMS + TILE_K * b_PITCH)
#if TILE_K * (TILE_M + TILE_N) < 8 * ITEMS || ITEMS % 32 != 0
#error "work-items come in whole warps, and the tiles must have room for a square of sums from each"
#endif

INLINE void finish_share(const Target* to, Share* share, local Sums* room) {
    if (is_plain(to)) {
        UNROLL for (int i = 0; i < REG_M; i += 4) UNROLL for (int j = 0; j < REG_N / 4; j++) {
            Sums square[4];
            UNROLL for (int e = 0; e < 4; e++) square[e] = share->sums[i + e][j];
            finish_square(to, row_of(share, i), 1, column_of(share, j), square);
        }
        return;
    }
    // One copy of `finish` serves every piece. An index that varies would put all the sums in private memory, and
    // moving them up past that copy doubles their registers on AMD. So each square waits in local memory for its turn.
    room += get_local_id(0);
    ROLLED for (int turn = 0; turn < REG_M / 4 * (REG_N / 4); turn++) {
        UNROLL for (int i = 0; i < REG_M; i += 4) UNROLL for (int j = 0; j < REG_N / 4; j++)
            if (turn == i / 4 * (REG_N / 4) + j)
                UNROLL for (int e = 0; e < 4; e++) room[e * ITEMS] = share->sums[i + e][j];
        const int row = row_of(share, turn / (REG_N / 4) * 4), column = column_of(share, turn % (REG_N / 4));
        if (column < to->columns) ROLLED for (int e = 0; e < 4 && row + e < to->rows; e++)
            finish(to, row + e, column, room[e * ITEMS]);
    }
}

#if SUM_BYTES == 8
MORE_REGISTERS
#endif
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void product(global const a_Element* restrict a, global const b_Element* restrict b,
             TARGET_PARAMETERS, PRODUCT_PARAMETER) {
    OPEN_PRODUCT
    local SUM stages[2][STAGE_SUMS] __attribute__((aligned(4 * SUM_BYTES)));
    Block own;
    a_Source left;
    b_Source right;
    Share share;
    find_block(&own, &p, TILE_M, TILE_N);
    a_open(&left, a, &p, &own);
    b_open(&right, b, &p, &own);
    start_share(&share);

    a_Loader a_loader;
    b_Loader b_loader;
    const int first_depth = (own.depth - 1 & TILE_K - 1) + 1;
    uint tiles_left = (ulong)(own.depth - 1) / TILE_K;
    int stage = 0;
    a_fetch_first(&a_loader, &left, first_depth, tiles_left > 0);
    b_fetch_first(&b_loader, &right, first_depth, tiles_left > 0);
    a_stash(&a_loader, stages[0]);
    b_stash(&b_loader, stages[0] + A_SUMS);
    barrier(CLK_LOCAL_MEM_FENCE);
    read_operands(&share, 0, stages[0], stages[0] + A_SUMS);

    do {
        a_fetch_next(&a_loader, tiles_left > 0);
        b_fetch_next(&b_loader, tiles_left > 0);
        UNROLL for (int k = 0; k < TILE_K; k++) {
            if (k == TILE_K - 1) {
                stage ^= 1;
                a_stash(&a_loader, stages[stage]);
                b_stash(&b_loader, stages[stage] + A_SUMS);
                barrier(CLK_LOCAL_MEM_FENCE);
            }
            const int next = (k + 1) % TILE_K;
            read_operands(&share, next & 1, stages[stage] + next * a_PITCH, stages[stage] + A_SUMS + next * b_PITCH);
            multiply(&share, k & 1);
        }
    } while (tiles_left-- > 0);

    barrier(CLK_LOCAL_MEM_FENCE);
    Target to;
    aim(&to, &p, &own, p.splits > 1, TARGET_ARGUMENTS);
    finish_share(&to, &share, (local Sums*)stages);
}
