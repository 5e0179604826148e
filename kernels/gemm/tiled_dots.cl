// Many rows times quantised weights with integer dot products, as llama.cpp's MMQ does. Needs operand/quantized.cl with
// a DECODED of WIDTH, multiply/quantized_dp4a.cl and epilogue/from_registers.cl.
//
// TILE_M, TILE_N  the rows and columns of the work tile.
// TILE_K          positions of k that are rounded at a time: whole slices.
// ITEMS           work-items in a work-group: one for each ROWS x WIDTH results.
//
// Only a passes through local memory, as bytes, and all the lanes of a wave read the same words of it. The codes of b
// go straight to registers.

#define STRETCH (TILE_K / SLICE)
#define LANES_N (TILE_N / WIDTH)

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void gemm(global const STORED(INPUT)* restrict a, global const uint* restrict b, EPILOGUE_PARAMETERS, const Product p) {
    local Rounded rounded;

    // Find the work tile, and this work-item's part of it.
    const uint item = get_local_id(0);
    const int row = item / LANES_N * ROWS;
    const int column = item % LANES_N * WIDTH;
    WorkTile work;
    b_Operand b_operand;
    PackedRow packed_row;
    FIND_WORK_TILE(work, GROUP_ID, TILE_M, TILE_N);
    b_open(&b_operand, b, &p, &work);
    b_find(&packed_row, &b_operand, min(column, (work.columns - 1) & -WIDTH));

    // It rounds one slice of each stretch, whose place is its own number. Rows past the edge repeat the last.
    a += (work.row + min((int)(item / STRETCH), work.rows - 1)) * p.k + item % STRETCH * SLICE;

    // The main loop: round a stretch of every row, and multiply it.
    AccVec acc[ROWS];
    UNROLL for (int i = 0; i < ROWS; i++) acc[i] = 0.0f;
    const uint end = (uint)(work.first_k + work.depth) / SLICE;
    uint first = (uint)work.first_k / SLICE;
    ROLLED_DO {
        const uint count = min(end - first, (uint)STRETCH);
        if (item < PLACES && item % STRETCH < count) round_slice(&rounded, item, a + first * SLICE);
        barrier(CLK_LOCAL_MEM_FENCE);
        ROLLED for (uint number = 0; number < count; number++) {
            Slice slice;
            read_slice(&slice, b, &packed_row, first + number);
            add_slice(acc, &slice, &rounded, row * STRETCH + number, STRETCH);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    } while ((first += STRETCH) < end);

    // The epilogue.
    Epilogue epilogue;
    open_epilogue(&epilogue, &p, &work, p.splits > 1, EPILOGUE_ARGUMENTS);
    store_item_rows(&epilogue, row, column, acc);
    LEAVE_WORK_TILE;
}
