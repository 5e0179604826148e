// The GEMM for GPUs whose local memory is no faster than their cache, as Mali's and Adreno's: register tiles, with no
// local memory and no barrier. Needs load/rows.cl for a, and epilogue/from_registers.cl with a WIDTH of 4.
//
// TILE_M, TILE_N    the rows and columns of the work tile.
// ITEMS             work-items in a work-group: one for each ROWS x 4 results.
// A_DTYPE, B_DTYPE  how the operands are stored.
// B_IS_QUANTIZED    1 if b is operand/quantized.cl, with a DECODED of 4.
// HALF_ARITHMETIC   1 to multiply in f16, and to add up to HALF_DEPTH products in f16. Both operands are then f16.
//
// A dense b comes in panels of TILE_N columns, as pack.cl writes them. `p.b.row` leads from one position of k to the
// next, and `p.b.column` from one panel to the next. Quantised weights lie in panels already. So neighbouring
// work-items read neighbouring pieces of b, and the same piece of a.

#define LANES_N (TILE_N / 4)

#if HALF_ARITHMETIC
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define HALF_DEPTH 32
#define TERM half
#define TO_TERM(dtype, width, bits) AS(half, width, bits)
#else
#define TERM ACC
#define TO_TERM TO_ACC
#endif
typedef VECTOR(TERM, 4) Terms;

// Adds the products at the next four positions of k, where b has these lines.
INLINE void add_four(Terms sums[ROWS], a_Rows* rows, const Terms lines[4]) {
    UNROLL for (int i = 0; i < ROWS; i++) {
        const Terms left = TO_TERM(A_DTYPE, 4, a_next_four(rows, i));
        UNROLL for (int k = 0; k < 4; k++) sums[i] += PART(4, left, k) * lines[k];
    }
    a_advance(rows, 4);
}

#if B_IS_QUANTIZED

INLINE void multiply(AccVec acc[ROWS], const a_Operand* a, global const uint* b, const Product* p, const WorkTile* work,
                     int row, int column) {
    a_Rows rows;
    b_Operand b_operand;
    PackedRow packed_row;
    a_start_run(&rows, a, row, 0, work->depth);
    b_open(&b_operand, b, p, work);
    b_find(&packed_row, &b_operand, column);
    const uint end = (uint)(work->first_k + work->depth) / SPAN;
    ROLLED for (uint span = b_operand.k / SPAN; span < end; span++) {
        Factors factors;
        Slice slice;
        read_factors(&factors, b, &packed_row, span / (BLOCK / SPAN), span);
        set_span(&slice, 0, &factors);
        // Eight codes of 4 bits share a word.
        ROLLED for (uint eighth = 0; eighth < SPAN / 8; eighth++) {
            UNROLL for (int part = 0; part < 2; part++) {
                const uint k = (span * (SPAN / 8) + eighth) * 8 + part * 4;
                uint4 words[2];
                float4 lines[4];
                read_four_codes(words, b, &packed_row, k);
                decode_four(lines, words, &slice, k);
                add_four(acc, &rows, lines);
            }
        }
    }
}

#else

// Adds the products at the next `depth` positions of k, which lie in one run. `*panel` moves on with them.
INLINE void add_products(Terms sums[ROWS], a_Rows* rows, global const STORED(B_DTYPE)** panel, long step, int column,
                         int depth) {
#define LINE(k) TO_TERM(B_DTYPE, 4, READ_PIECE(STORED(B_DTYPE), 4, *panel + (k) * step + column))
    ROLLED for (; depth >= 4; depth -= 4, *panel += 4 * step) {
        Terms lines[4];
        UNROLL for (int k = 0; k < 4; k++) lines[k] = LINE(k);
        add_four(sums, rows, lines);
    }
    ROLLED for (; depth > 0; depth--, *panel += step) {
        const Terms line = LINE(0);
        UNROLL for (int i = 0; i < ROWS; i++) sums[i] += TO_TERM(A_DTYPE, 1, a_next_one(rows, i, 0)) * line;
        a_advance(rows, 1);
    }
}

INLINE void multiply(AccVec acc[ROWS], const a_Operand* a, global const STORED(B_DTYPE)* b, const Product* p,
                     const WorkTile* work, int row, int column) {
    b += batch_start(&p->b, work->batch, p->inner_batches) + work->column / TILE_N * p->b.column +
         work->first_k * p->b.row;
    ROLLED for (int k = 0, depth; k < (int)work->depth; k += depth) {
        a_Rows rows;
        depth = a_start_run(&rows, a, row, k, (int)work->depth - k);
#if HALF_ARITHMETIC
        ROLLED for (int left = depth; left > 0; left -= HALF_DEPTH) {
            Terms sums[ROWS];
            UNROLL for (int i = 0; i < ROWS; i++) sums[i] = 0;
            add_products(sums, &rows, &b, p->b.row, column, min(left, HALF_DEPTH));
            UNROLL for (int i = 0; i < ROWS; i++) acc[i] += convert_float4(sums[i]);
        }
#else
        add_products(acc, &rows, &b, p->b.row, column, depth);
#endif
    }
}

#endif

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void gemm(global const a_Element* restrict a, global const STORED(B_DTYPE)* restrict b, EPILOGUE_PARAMETERS,
          PRODUCT_PARAMETER) {
    OPEN_PRODUCT

    // Find the work tile, and this work-item's part of it.
    const int row = (uint)get_local_id(0) / LANES_N * ROWS;
    const int column = (uint)get_local_id(0) % LANES_N * 4;
    WorkTile work;
    a_Operand a_operand;
    FIND_WORK_TILE(work, GROUP_ID, TILE_M, TILE_N);
    if (row >= work.rows || column >= work.columns) return;
    a_open(&a_operand, a, &p, &work);

    // The main loop.
    AccVec acc[ROWS];
    UNROLL for (int i = 0; i < ROWS; i++) acc[i] = 0;
    multiply(acc, &a_operand, b, &p, &work, row, column);

    // The epilogue.
    Epilogue epilogue;
    open_epilogue(&epilogue, &p, &work, p.splits > 1, EPILOGUE_ARGUMENTS);
    store_item_rows(&epilogue, row, column, acc);
}
