// A few rows times a large matrix on a GPU, at the speed of memory: multiply/few_rows.cl and the epilogue.
//
// MOST_ITEMS  the largest work-group. Any power of two up to that will do.
//
// The work-items form teams, each of which owns COLUMNS columns. The lanes of a team take turns along k, and add
// their sums in a fixed order at the end. Each element of b is read once, straight into registers.

kernel void product(global const a_Element* restrict a, global const b_Element* restrict b,
                    TARGET_PARAMETERS, const Product p) {
    local SUM shared[MOST_ITEMS * (COLUMNS + 1)];
    const uint item = get_local_id(0), items = get_local_size(0);
    const uint teams = p.block_columns / COLUMNS, lanes = items / teams;
    const uint team = B_ALONG_K ? item / lanes : REST(item, teams), lane = B_ALONG_K ? REST(item, lanes) : item / teams;
    const int first = team * COLUMNS;
    Block own;
    a_Source left;
    b_Source right;
    find_block(&own, &p, ROWS, p.block_columns);
    a_open(&left, a, &p, &own);
    b_open(&right, b, &p, &own);

    SUM sums[ROWS][COLUMNS];
    UNROLL for (int i = 0; i < ROWS; i++) UNROLL for (int j = 0; j < COLUMNS; j++) sums[i][j] = 0;
    long k = lane * STEP;
    ROLLED for (; k + STEP <= own.depth; k += lanes * STEP) multiply_step(sums, &left, &right, first, k);
    // Only the lane whose turn is cut short by the end of k gets here with something left.
    if (STEP > 1) ROLLED for (; k < own.depth; k++) multiply_one(sums, &left, &right, first, k);

    Target to;
    aim(&to, &p, &own, p.splits > 1, TARGET_ARGUMENTS);
    const uint pitch = p.block_columns + 1; // odd, so that neighbouring lanes use different banks
    ROLLED for (int row = 0, turn = 1; row < own.rows; row++, turn *= 2) {
        // An index that varies would put the sums in memory, and NVIDIA's compiler makes one of `i == row`.
        UNROLL for (int i = 0; i < ROWS; i++)
            if ((1u << i) & turn) UNROLL for (int j = 0; j < COLUMNS; j++) shared[lane * pitch + first + j] = sums[i][j];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int column = item; column < own.columns; column += items) {
            SUM total = 0;
            for (uint from = 0; from < lanes; from++) total += shared[from * pitch + column];
            finish(&to, row, column, total);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
