// GEMV with quantised weights: a few rows times a b that is dequantised in registers. Needs
// operand/quantized.cl, multiply/quantized_float.cl and the epilogue.
//
// ROWS          the rows of a that share one reading of the weights. They are contiguous, and start at whole slices.
// INPUT         the dtype of a: f32 or i16, and in the GPU style also f16 or bf16.
// GPU_STYLE     1: a work-group has up to a panel of columns, and its teams share out their slices. WIDTH is 1.
//               0: a work-item takes a few panels in turn, with a column in each lane of its vectors.
// MAX_ITEMS     the largest work-group. Its size is a power of two.

#if GPU_STYLE

kernel void gemm(global const STORED(INPUT)* restrict a, global const uint* restrict b, EPILOGUE_PARAMETERS,
                 const Product p) {
    // Find this work-item's column, which is its lane, and its team.
    const uint item = get_local_id(0);
    const uint items = get_local_size(0);
    const uint lanes = p.work_columns;
    const uint lane = item & (lanes - 1);
    const uint team = item / PANEL;
    const uint teams = (items + PANEL - 1) / PANEL;
    const uint slices = (uint)p.k / SLICE;
    WorkTile work;
    b_Operand b_operand;
    PackedRow packed_row;
    FIND_WORK_TILE(work, GROUP_ID, ROWS, lanes);
    b_open(&b_operand, b, &p, &work);
    b_find(&packed_row, &b_operand, min((int)lane, work.columns - 1));
    global const STORED(INPUT)* input = a + work.row * p.a.row;
    float acc[ROWS];
    UNROLL for (int row = 0; row < ROWS; row++) acc[row] = 0.0f;

    // The main loop: dequantise a slice, and multiply it by each row.
    for (uint number = team; number < slices; number += teams) {
        Slice slice;
        read_slice(&slice, b, &packed_row, number);
        add_slice(acc, &slice, input + number * SLICE, p.k, work.rows - 1);
    }

    // The epilogue: add up the teams' accumulators through local memory, and store.
    local float item_acc[ROWS][MAX_ITEMS];
    UNROLL for (int row = 0; row < ROWS; row++) item_acc[row][item] = acc[row];
    barrier(CLK_LOCAL_MEM_FENCE);
    Epilogue epilogue;
    open_epilogue(&epilogue, &p, &work, false, EPILOGUE_ARGUMENTS);
    ROLLED for (int row = team; row < work.rows && (int)lane < work.columns; row += teams) {
        float sum = 0.0f;
        for (uint other = lane; other < items; other += PANEL) sum += item_acc[row][other];
        store(&epilogue, row, lane, sum);
    }
    LEAVE_WORK_TILE;
}

#else

// How many words of a column the prefetch runs ahead.
#define AHEAD 64

KERNEL_BODY multiply_tile(global const STORED(INPUT)* restrict a, global const uint* restrict b, EPILOGUE_PARAMETERS,
                          const Product p, uint group) {
    WorkTile work;
    b_Operand b_operand;
    Epilogue epilogue;
    FIND_WORK_TILE(work, group, ROWS, p.work_columns);
    b_open(&b_operand, b, &p, &work);
    open_epilogue(&epilogue, &p, &work, false, EPILOGUE_ARGUMENTS);
    global const STORED(INPUT)* input = a + work.row * p.a.row;
    for (int column = 0; column < work.columns; column += PANEL) {
        PackedRow packed_row;
        AccVec acc[ROWS];
        b_find(&packed_row, &b_operand, column);
        UNROLL for (int row = 0; row < ROWS; row++) acc[row] = 0.0f;

        // The main loop: dequantise a slice of the panel, and multiply it by each row.
        for (uint number = 0; number < (uint)p.k / SLICE; number++) {
            Slice slice;
            UNROLL for (int word = 0; word < BITS; word++)
                PREFETCH(b + packed_row.word + (number * BITS + word + AHEAD) * PANEL);
            read_slice(&slice, b, &packed_row, number);
            add_slice(acc, &slice, input + number * SLICE, p.k, work.rows - 1);
        }
        // The epilogue. The rows shift up through acc[0], so that one copy of `store` serves them all.
        ROLLED for (int row = 0; row < work.rows; row++) {
            store(&epilogue, row, column, acc[0]);
            UNROLL for (int i = 1; i < ROWS; i++) acc[i - 1] = acc[i];
        }
    }
}

kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void gemm(global const STORED(INPUT)* restrict a, global const uint* restrict b, EPILOGUE_PARAMETERS, const Product p) {
    ALONE;
    multiply_tile(a, b, EPILOGUE_ARGUMENTS, p, GROUP_ID);
}

#endif
