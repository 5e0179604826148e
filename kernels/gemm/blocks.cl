// A few rows of floats times quantised weights, which it decodes in registers: load/blocks.cl, multiply/levels.cl or
// multiply/bytes.cl, and the epilogue.
//
// ROWS          the rows of a that share a reading of the weights. They are contiguous, and start at whole slices.
// GPU_STYLE     1: a work-group has up to a panel of columns, and deals their slices out. WIDTH is 1.
//               0: a work-item has a few panels in turn, each as the lanes of its vectors.
// MOST_ITEMS    the largest work-group. Its size is a power of two.
// INTEGER_DOTS  1 if the multiply is bytes.cl.

#if GPU_STYLE

kernel void product(global const float* restrict a, global const uint* restrict b, TARGET_PARAMETERS, const Product p) {
    const uint item = get_local_id(0), items = get_local_size(0), lanes = p.block_columns, lane = item & (lanes - 1);
    const uint share = item / PANEL, shares = (items + PANEL - 1) / PANEL, slices = (uint)p.k / SLICE;
    Block own;
    b_Source right;
    Line line;
    find_block(&own, &p, ROWS, lanes);
    b_open(&right, b, &p, &own);
    b_find(&line, &right, min((int)lane, own.columns - 1));
    global const float* left = a + own.row * p.k;
    float sums[ROWS];
    UNROLL for (int row = 0; row < ROWS; row++) sums[row] = 0.0f;
#if INTEGER_DOTS
    local Rounded rounded;
    for (uint first = 0; first < slices; first += ROUNDED_SLICES) {
        const uint count = min(slices - first, (uint)ROUNDED_SLICES);
        for (uint place = item; place < count; place += items) round_slice(&rounded, place, left + (first + place) * SLICE);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint place = share; place < count; place += shares) {
            Slice slice;
            read_slice(&slice, b, &line, first + place);
            sums[0] += dot_slice(&slice, &rounded, place);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#else
    for (uint number = share; number < slices; number += shares) {
        Slice slice;
        read_slice(&slice, b, &line, number);
        add_slice(sums, &slice, left + number * SLICE, p.k, own.rows - 1);
    }
#endif

    local float parts[ROWS][MOST_ITEMS];
    UNROLL for (int row = 0; row < ROWS; row++) parts[row][item] = sums[row];
    barrier(CLK_LOCAL_MEM_FENCE);
    Target to;
    aim(&to, &p, &own, false, TARGET_ARGUMENTS);
    ROLLED for (int row = share; row < own.rows && (int)lane < own.columns; row += shares) {
        float sum = 0.0f;
        for (uint part = lane; part < items; part += PANEL) sum += parts[row][part];
        finish(&to, row, lane, sum);
    }
}

#else

// The words of a column that are asked for before they are read.
#define AHEAD 32

kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void product(global const float* restrict a, global const uint* restrict b, TARGET_PARAMETERS, const Product p) {
    ALONE;
    Block own;
    b_Source right;
    Target to;
    find_block(&own, &p, ROWS, p.block_columns);
    b_open(&right, b, &p, &own);
    aim(&to, &p, &own, false, TARGET_ARGUMENTS);
    global const float* left = a + own.row * p.k;
    for (int column = 0; column < own.columns; column += PANEL) {
        Line line;
        Sums sums[ROWS];
        b_find(&line, &right, column);
        UNROLL for (int row = 0; row < ROWS; row++) sums[row] = 0.0f;
        for (uint number = 0; number < (uint)p.k / SLICE; number++) {
            Slice slice;
            UNROLL for (int word = 0; word < BITS; word++) PREFETCH(b + line.word + (number * BITS + word + AHEAD) * PANEL);
            read_slice(&slice, b, &line, number);
            add_slice(sums, &slice, left + number * SLICE, p.k, own.rows - 1);
        }
        // The rows move up past one copy of `finish`.
        ROLLED for (int row = 0; row < own.rows; row++) {
            finish(&to, row, column, sums[0]);
            UNROLL for (int i = 1; i < ROWS; i++) sums[i - 1] = sums[i];
        }
    }
}

#endif
