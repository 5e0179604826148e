// GEMV on a GPU: a few rows times a large matrix, at the speed of memory. Needs multiply/gemv_gpu.cl and the epilogue.
//
// MAX_ITEMS  the largest work-group. Any power of two up to that will do.
//
// The work-items form teams, each of which owns COLUMNS columns. The lanes of a team take turns along k, and their
// accumulators are added in a fixed order at the end. Each element of b is read once, straight into registers.

kernel void gemm(global const a_Element* restrict a, global const b_Element* restrict b, EPILOGUE_PARAMETERS,
                 const Product p) {
    local ACC lane_acc[MAX_ITEMS * (COLUMNS + 1)];

    // Find this work-item's team and lane. Neighbouring work-items read neighbouring pieces of b.
    const uint item = get_local_id(0);
    const uint items = get_local_size(0);
    const uint teams = p.work_columns / COLUMNS;
    const uint lanes = items / teams;
    const uint team = B_ALONG_K ? item / lanes : REST(item, teams);
    const uint lane = B_ALONG_K ? REST(item, lanes) : item / teams;
    const int team_column = team * COLUMNS;
    WorkTile work;
    a_Operand a_operand;
    b_Operand b_operand;
    FIND_WORK_TILE(work, GROUP_ID, ROWS, p.work_columns);
    a_open(&a_operand, a, &p, &work);
    b_open(&b_operand, b, &p, &work);

    // The main loop.
    ACC acc[ROWS][COLUMNS];
    UNROLL for (int i = 0; i < ROWS; i++)
        UNROLL for (int j = 0; j < COLUMNS; j++) acc[i][j] = 0;
    long k = lane * STEP;
    ROLLED for (; k + STEP <= work.depth; k += lanes * STEP)
        multiply_step(acc, &a_operand, &b_operand, team_column, k);
    // Only the lane whose turn is cut short by the end of k gets here with something left.
    if (STEP > 1)
        ROLLED for (; k < work.depth; k++) multiply_one(acc, &a_operand, &b_operand, team_column, k);

    // The epilogue: for each row, add up the lanes' accumulators through local memory, and store.
    Epilogue epilogue;
    open_epilogue(&epilogue, &p, &work, p.splits > 1, EPILOGUE_ARGUMENTS);
    const uint pitch = p.work_columns + 1; // odd, so that neighbouring lanes use different banks
    ROLLED for (int row = 0, row_bit = 1; row < work.rows; row++, row_bit *= 2) {
        // An index that varies would put `acc` in private memory, and NVIDIA's compiler makes one out of `i == row`.
        UNROLL for (int i = 0; i < ROWS; i++)
            if ((1u << i) & row_bit)
                UNROLL for (int j = 0; j < COLUMNS; j++) lane_acc[lane * pitch + team_column + j] = acc[i][j];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int column = item; column < work.columns; column += items) {
            ACC total = 0;
            for (uint other = 0; other < lanes; other++) total += lane_acc[other * pitch + column];
            store(&epilogue, row, column, total);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    LEAVE_WORK_TILE;
}
