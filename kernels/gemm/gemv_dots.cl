// GEMV with quantised weights and integer dot products. Needs operand/quantized.cl with a DECODED of 4,
// multiply/quantized_dp4a.cl, and the epilogue with a WIDTH of 1.
//
// MAX_ITEMS  the largest work-group. Its size is a power of two, and so is `work_columns`, which is at least 4.
//
// A work-item takes four neighbouring columns, so a load of codes is 16 bytes. A team has all the work tile's columns,
// and the teams share out the slices. A work-group rounds the rows of a once for all its columns: a launch for that
// would take about as long as this one.

#define STRETCH (PLACES / ROWS) // the slices of each row that are rounded at a time

kernel void gemm(global const STORED(INPUT)* restrict a, global const uint* restrict b, EPILOGUE_PARAMETERS,
                 const Product p) {
    local Rounded rounded;
    local float4 item_acc[MAX_ITEMS];

    // Find this work-item's columns and its team.
    const uint item = get_local_id(0);
    const uint items = get_local_size(0);
    const uint lanes = p.work_columns / 4;
    const uint team = item / lanes;
    const uint teams = items / lanes;
    const uint slices = (uint)p.k / SLICE;
    WorkTile work;
    b_Operand b_operand;
    PackedRow packed_row;
    FIND_WORK_TILE(work, GROUP_ID, ROWS, p.work_columns);
    b_open(&b_operand, b, &p, &work);
    b_find(&packed_row, &b_operand, min((int)(item & (lanes - 1)) * 4, (work.columns - 1) & ~3));
    a += work.row * p.a.row;

    // The main loop: round a stretch of each row, and multiply it. Rows past the edge repeat the last.
    float4 acc[ROWS];
    UNROLL for (int row = 0; row < ROWS; row++) acc[row] = 0.0f;
    ROLLED for (uint first = 0; first < slices; first += STRETCH) {
        const uint count = min(slices - first, (uint)STRETCH);
        ROLLED for (uint place = item; place < PLACES; place += items) {
            const int row = min((int)(place / STRETCH), work.rows - 1);
            if (place % STRETCH < count)
                round_slice(&rounded, place, a + row * p.k + (first + place % STRETCH) * SLICE);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        ROLLED for (uint place = team; place < count; place += teams) {
            Slice slice;
            read_slice(&slice, b, &packed_row, first + place);
            add_slice(acc, &slice, &rounded, place, STRETCH);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // The epilogue: add up the teams' accumulators through local memory, and store. The rows shift up through acc[0].
    Epilogue epilogue;
    open_epilogue(&epilogue, &p, &work, false, EPILOGUE_ARGUMENTS);
    int row = 0;
    ROLLED_DO {
        item_acc[item] = acc[0];
        UNROLL for (int i = 1; i < ROWS; i++) acc[i - 1] = acc[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        ROLLED for (uint column = item; column < (uint)work.columns; column += items) {
            float sum = 0.0f;
            for (uint at = column; at < 4 * items; at += 4 * lanes) sum += ((local const float*)item_acc)[at];
            store(&epilogue, row, column, sum);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    } while (++row < work.rows);
    LEAVE_WORK_TILE;
}
