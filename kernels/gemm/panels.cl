// The GEMM for an OpenCL CPU, in the manner of BLIS. Needs load/panels.cl, multiply/micro_kernel.cl and the epilogue.
//
// MAX_WORK_ROWS, MAX_WORK_COLUMNS  the largest work tile, in multiples of the micro-kernel's size.
// DEPTH                            positions of k that are packed at a time.
//
// A CPU has no use for barriers: it wants packed panels that stream from cache into a micro-kernel. Each work-group
// packs its own, so a product is one launch and needs no scratch buffer. The packed b stays in the second-level cache
// while strips of a pass through the first.
//
// Between stretches of k the accumulators wait in the output, which allows a far taller work tile. If the output's
// dtype would round them, they wait in the workspace.

// The rows of a that are packed at a time: a multiple of MICRO_ROWS, and of the squares that the loader transposes.
#define STRIP_ROWS (WIDTH < 4 ? 12 : 3 * WIDTH)
// So few rows at the foot of a work tile get a shorter micro-kernel.
#define FEW_ROWS (MICRO_ROWS / 3)
// Rows that are a power of two apart would compete for the same few cache sets.
#define A_STRIDE (DEPTH + WIDTH)
#define ACC_STRIDE (MAX_WORK_COLUMNS + WIDTH)

KERNEL_BODY multiply_tile(global const a_Element* restrict a, global const b_Element* restrict b, EPILOGUE_PARAMETERS,
                          const Product p, uint group, WORKSPACE_PARAMETER tile_acc, WORKSPACE_PARAMETER a_strip,
                          WORKSPACE_PARAMETER b_packed) {
    // Find the work tile.
    WorkTile work;
    a_Operand a_operand;
    b_Operand b_operand;
    Epilogue epilogue;
    FIND_WORK_TILE(work, group, p.work_rows, p.work_columns);
    a_open(&a_operand, a, &p, &work);
    b_open(&b_operand, b, &p, &work);
    open_epilogue(&epilogue, &p, &work, p.splits > 1, EPILOGUE_ARGUMENTS);

    // The micro-kernel's spare rows are multiplied too, and stray denormals there would be slow.
    for (int i = work.rows * A_STRIDE; i < min(ROUND_UP(work.rows, MICRO_ROWS), STRIP_ROWS) * A_STRIDE; i += WIDTH)
        VECTOR_OF(a_strip + i) = 0;

    for (long k = 0; k < work.depth; k += DEPTH) {
        const int depth = min(work.depth - k, (long)DEPTH);
        const bool is_last = k + DEPTH >= work.depth;
        const bool is_fresh = OUT_HOLDS_ACC || k == 0;
        const bool is_stored = OUT_HOLDS_ACC || is_last;
        if (OUT_HOLDS_ACC) continue_epilogue(&epilogue, k == 0, is_last);

        // 1. Pack this stretch of b.
        b_pack(b_packed, MICRO_COLUMNS, DEPTH * MICRO_COLUMNS, &b_operand, 0, work.columns, k, depth);
        for (int row = 0; row < work.rows; row += MICRO_ROWS) {
            // 2. Pack the next strip of a, once the last is used up.
            if (row % STRIP_ROWS == 0)
                a_pack(a_strip, A_STRIDE, 0, &a_operand, row, min(work.rows - row, STRIP_ROWS), k, depth);
            WORKSPACE ACC* acc = tile_acc + (OUT_HOLDS_ACC ? 0 : row * ACC_STRIDE);
            WORKSPACE const ACC* rows = a_strip + row % STRIP_ROWS * A_STRIDE;
            const int row_count = min(work.rows - row, MICRO_ROWS);

            // The last TURN passes along b prefetch its next stretch, a part each. A part starts one column and one
            // position of k after the one before, so together they reach every cache line of either layout.
            const int part = (work.rows - row - FEW_ROWS - 1) / MICRO_ROWS;

            // 3. Run the micro-kernel along the panels of b. A narrow last panel goes one vector at a time.
            for (int column = 0; column < work.columns; column += MICRO_COLUMNS) {
                ROLLED for (int i = 0; i < row_count; i++)
                    UNROLL for (int j = 0; j < MICRO_COLUMNS; j += ACCS_PER_LINE) {
                        if (is_stored) prefetch_result(&epilogue, row + i, column + j);
                        if (column < DEPTH) a_prefetch(&a_operand, row + STRIP_ROWS + i, k + column + j);
                    }
                Lookahead ahead;
                b_look_ahead(&ahead, &b_operand, column + part, k + DEPTH + part, !is_last && part < TURN);
                WORKSPACE const ACC* panel = b_packed + column * DEPTH;
#define MULTIPLY(offset, height, vectors, ahead)                                                                \
    micro_kernel(acc + column + offset, ACC_STRIDE, rows, A_STRIDE, 1, panel + offset, depth, is_fresh, height, \
                 vectors, ahead)
                if (work.columns - column <= MICRO_COLUMNS - WIDTH)
                    ROLLED for (int j = 0; column + j < work.columns; j += WIDTH) MULTIPLY(j, MICRO_ROWS, 1, 0);
                else if (row_count <= FEW_ROWS) MULTIPLY(0, FEW_ROWS, MICRO_VECTORS, 0);
                else MULTIPLY(0, MICRO_ROWS, MICRO_VECTORS, &ahead);
            }

            // 4. The epilogue, for these rows.
            if (is_stored) store_rows(&epilogue, row, row_count, acc, ACC_STRIDE);
        }
    }
}

kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void gemm(global const a_Element* restrict a, global const b_Element* restrict b, EPILOGUE_PARAMETERS,
          PRODUCT_PARAMETER) {
    ALONE;
    OPEN_PRODUCT
    DECLARE_PASSED_WORKSPACE(tile_acc, (OUT_HOLDS_ACC ? MICRO_ROWS : MAX_WORK_ROWS) * ACC_STRIDE);
    DECLARE_PASSED_WORKSPACE(a_strip, STRIP_ROWS * A_STRIDE);
    DECLARE_PASSED_WORKSPACE(b_packed, DEPTH * MAX_WORK_COLUMNS);
    multiply_tile(a, b, EPILOGUE_ARGUMENTS, p, GROUP_ID, tile_acc, a_strip, b_packed);
}
