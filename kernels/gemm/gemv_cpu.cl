// GEMV on an OpenCL CPU: a few rows times a large matrix, at the speed of memory. Needs multiply/gemv_dot.cl or
// multiply/gemv_axpy.cl, and the epilogue.
//
// B_ALONG_K         1 if b's columns are contiguous, 0 if its rows are.
// MAX_ACCUMULATORS  the most in a work tile, with each row rounded up to 16.
//
// Packing b would cost more than the arithmetic, so it is read where it lies, once and in order.

KERNEL_BODY multiply_tile(global const a_Element* restrict a, global const b_Element* restrict b, EPILOGUE_PARAMETERS,
                          const Product p, uint group, WORKSPACE_PARAMETER acc, WORKSPACE_PARAMETER a_packed) {
    // Find the work tile, and clear its accumulators.
    WorkTile work;
    a_Operand a_operand;
    b_Operand b_operand;
    FIND_WORK_TILE(work, group, p.work_rows, p.work_columns);
    a_open(&a_operand, a, &p, &work);
    b_open(&b_operand, b, &p, &work);
    const int stride = ROUND_UP(work.columns, 16);
    for (int i = 0; i < work.rows * stride; i += WIDTH) VECTOR_OF(acc + i) = 0;

#if B_ALONG_K
    // The main loop, as dot products with four columns of b at a time.
    const int max_depth = MAX_ACCUMULATORS / 16 / work.rows * 16;
    for (long k = 0; k < work.depth; k += max_depth) {
        const int depth = min(work.depth - k, (long)max_depth);
        const int pitch = ROUND_UP(depth, WIDTH);
        for (int row = 0; row < work.rows; row++)
            a_pack(a_packed + row * pitch, MAX_ACCUMULATORS, 0, &a_operand, row, 1, k, depth);
        for (int column = 0; column < work.columns; column += 4) {
            int row = 0;
            for (; row + DOT_ROWS <= work.rows; row += DOT_ROWS)
                add_dots(acc + row * stride, stride, a_packed + row * pitch, pitch, DOT_ROWS,
                         &b_operand, column, k, depth);
            for (; row < work.rows; row++)
                add_dots(acc + row * stride, stride, a_packed + row * pitch, pitch, 1, &b_operand, column, k, depth);
        }
    }
#else
    // The main loop, which adds multiples of the rows of b.
    long k = 0;
    for (; k + RUN <= work.depth; k += RUN) axpy(acc, stride, &a_operand, &b_operand, k, RUN);
    for (; k < work.depth; k++) axpy(acc, stride, &a_operand, &b_operand, k, 1);
#endif

    // The epilogue.
    Epilogue epilogue;
    open_epilogue(&epilogue, &p, &work, p.splits > 1, EPILOGUE_ARGUMENTS);
    store_rows(&epilogue, 0, work.rows, acc, stride);
}

kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void gemm(global const a_Element* restrict a, global const b_Element* restrict b, EPILOGUE_PARAMETERS,
          const Product p) {
    ALONE;
    DECLARE_PASSED_WORKSPACE(acc, MAX_ACCUMULATORS);
    DECLARE_PASSED_WORKSPACE(a_packed, B_ALONG_K ? MAX_ACCUMULATORS : WIDTH);
    multiply_tile(a, b, EPILOGUE_ARGUMENTS, p, GROUP_ID, acc, a_packed);
}
