// Softmax and the norms along rows, in three passes over each row:
//
// 1. Find its centre: the maximum for softmax, the mean for the layer norm, and zero for the RMS norm.
// 2. Sum a term of each element's distance from the centre: its exponential, or its square.
// 3. Scale the distances by that sum, and store them.
//
// A mean is rounded, and the scale would magnify that error in a nearly constant row. So the layer norm also sums the
// distances themselves, and takes off their mean, the `drift`. That is the corrected two-pass algorithm.
//
// SOFTMAX        Or LOG_SOFTMAX, LAYER_NORM or RMS_NORM: one of these is defined.
// DTYPE          The float dtype of the input and the output.
// AFFINE         The dtype of the weight and the bias.
// MOST_HELD      The vectors that a work-item may keep in registers. It reads the rest of its share again in each pass.
//                This is 0 in the CPU style, where the cache holds the row.
// MAX_GROUP      The largest work-group.
// SUB_GROUPS     1 if neighbouring work-items may combine through sub-group operations.
// FUSED          1 if the input is a fused expression. Each row is then computed into the output, which has the same
//                dtype, and is normalised there while the cache still holds it.
// OUTPUT_BUFFER  With FUSED, which of the expression's operands is the output.

// As after a fused expression, so that a stored input gives the same bits.
#pragma OPENCL FP_CONTRACT OFF

#define NUMBER VALUE(DTYPE)
#define NUMBERS WIDE(NUMBER)
#define HELD ((int)(FEW_REGISTERS && MOST_HELD * sizeof(NUMBERS) > 128 ? 128 / sizeof(NUMBERS) : MOST_HELD))

typedef struct {
    ulong rows;
    ulong length;
    ulong offset;
    ulong row_stride;
    // In the GPU style, 2^sharing_log2 work-items share a row.
    ulong sharing_log2;
    // In the CPU style, a work-item takes this many rows.
    ulong rows_each;
    ulong has_weight;
    ulong weight_offset;
    ulong has_bias;
    ulong bias_offset;
    ulong eps;
} Job;

// CENTRE combines elements towards the centre, and PADDING is the value that it leaves out.
#if defined(SOFTMAX) || defined(LOG_SOFTMAX)
#define IS_SOFTMAX 1
#define CENTRE MAX_SKIPPING_NAN // a NaN still reaches every result, through the sum
#define SUB_GROUP_CENTRE sub_group_reduce_max
#define PADDING (-INFINITY)
#else
#define IS_SOFTMAX 0
#define CENTRE ADD
#define SUB_GROUP_CENTRE sub_group_reduce_add
#define PADDING 0
#endif

// Exponentials are the costly part on a CPU. So the second pass saves them in the output, unless that would round them.
#if defined(SOFTMAX) && !GPU_STYLE
#define SAVES_EXPONENTIALS (sizeof(STORED(DTYPE)) == sizeof(NUMBER))
#else
#define SAVES_EXPONENTIALS 0
#endif

// Sums are taken in blocks of this many vectors, so that their error grows slowly with the length.
#define BLOCK 64

DEFINE_LOAD(load, DTYPE, NUMBER)
DEFINE_LOAD(load_affine, AFFINE, NUMBER)
DEFINE_STORE(store, DTYPE)
DEFINE_REDUCE_LANES(centre_of_lanes, NUMBER, CENTRE)
DEFINE_REDUCE_LANES(sum_of_lanes, NUMBER, ADD)

#if GPU_STYLE
#if SUB_GROUPS
#define REDUCE_ROW(COMBINE, sub_group_reduce) \
    SUB_GROUP_ALL_REDUCE(COMBINE, sub_group_reduce, NUMBER, value, values, member, sharing)
#else
#define REDUCE_ROW(COMBINE, sub_group_reduce) \
    ALL_REDUCE(COMBINE, value, values, values, int, member, sharing, barrier(CLK_LOCAL_MEM_FENCE))
#endif

// Defines `name`, which combines one value from each work-item of a row, and gives all of them the result.
#define DEFINE_REDUCE_ITEMS(name, COMBINE, sub_group_reduce)                           \
    INLINE NUMBER name(local NUMBER* scratch, NUMBER value, int member, int sharing) { \
        local NUMBER* values = scratch + get_local_id(0) - member;                     \
        REDUCE_ROW(COMBINE, sub_group_reduce)                                          \
        return value;                                                                  \
    }
DEFINE_REDUCE_ITEMS(centre_of_items, CENTRE, SUB_GROUP_CENTRE)
DEFINE_REDUCE_ITEMS(sum_of_items, ADD, sub_group_reduce_add)
#else
#define centre_of_items(scratch, value, member, sharing) (value)
#define sum_of_items(scratch, value, member, sharing) (value)
#endif

// What the third pass scales: an element's distance from the centre, or for softmax the exponential of that.
INLINE NUMBERS centred(NUMBERS values, NUMBER centre) {
#ifdef SOFTMAX
    return exp(values - centre);
#else
    return values - centre;
#endif
}

// Sets the lanes outside the row to zero.
INLINE NUMBERS inside(NUMBERS values, int column, int length) {
    if (column >= 0 && column + WIDTH <= length) return values;
    NUMBER lanes[WIDTH];
    TO_LANES(NUMBER, WIDTH, values, lanes)
    UNROLL for (int lane = 0; lane < WIDTH; lane++) if ((uint)(column + lane) >= (uint)length) lanes[lane] = 0;
    return FROM_LANES(NUMBER, WIDTH, lanes);
}

// Adds centred elements to their row's sums. Padding adds nothing.
INLINE void add_terms(NUMBERS* sums, NUMBERS* drifts, NUMBERS values, int column, int length) {
#if defined(SOFTMAX)
    *sums += values;
#elif defined(LOG_SOFTMAX)
    *sums += exp(values);
#else
    values = inside(values, column, length);
    *sums += values * values;
    *drifts += values;
#endif
}

#define BUFFERS                                                                                                \
    const global STORED(DTYPE)* input, const global STORED(AFFINE)* weight, const global STORED(AFFINE)* bias, \
        global STORED(DTYPE)* output

// Scales a vector of centred elements, applies the weight and the bias, and stores it.
INLINE void finish(const Job* job, BUFFERS, ulong to, int column, int length, NUMBERS values, NUMBER shift,
                   NUMBER scale) {
    values = (values - shift) * scale;
    if (!IS_SOFTMAX && job->has_weight) values *= load_affine(weight, job->weight_offset, column, length, 0);
    if (!IS_SOFTMAX && job->has_bias) values += load_affine(bias, job->bias_offset, column, length, 0);
    store(output, to, column, length, values);
}

// Loops over a work-item's share of a row: the vectors that it holds in registers, and the rest in blocks.
#define EACH_HELD UNROLL for (int slot = 0, column = first; slot < HELD; slot++, column += step)
#define EACH_BLOCK for (int block = first + HELD * step; block < length; block += BLOCK * step)
#define EACH_IN_BLOCK for (int column = block, end = min(length, block + BLOCK * step); column < end; column += step)

// The row is shared by `sharing` work-items, which take its vectors in turn. `member` is this one's number among them.
INLINE void normalize_row(const Job* job, BUFFERS, local NUMBER* scratch, ulong row, int member, int sharing) {
    // Work-items past the last row have nothing to do but reach the barriers.
    const int length = row < job->rows ? job->length : 0;
    const ulong from = job->offset + row * job->row_stride;
    const ulong to = row * job->length;
    // A GPU starts before the row if that aligns its vectors.
    const int first = member * WIDTH - (GPU_STYLE ? (int)(to % WIDTH) : 0);
    const int step = sharing * WIDTH;

    NUMBERS held[HELD + 1]; // C has no empty array
    EACH_HELD held[slot] = column < length ? load(input, from, column, length, PADDING) : (NUMBERS)(PADDING);

    // 1. Find the centre.
#ifdef RMS_NORM
    const NUMBER centre = 0;
#else
    NUMBERS centres = PADDING;
    EACH_HELD centres = CENTRE(centres, held[slot]);
    EACH_BLOCK {
        NUMBERS part = PADDING;
        EACH_IN_BLOCK {
            const NUMBERS values = load(input, from, column, length, PADDING);
            part = CENTRE(part, values);
        }
        centres = CENTRE(centres, part);
    }
    NUMBER centre = centre_of_items(scratch, centre_of_lanes(centres), member, sharing);
    if (!IS_SOFTMAX) centre /= (NUMBER)job->length;
#endif

    // 2. Sum the terms, and derive the shift and the scale.
    NUMBERS sums = 0;
    NUMBERS drifts = 0;
    EACH_HELD if (column < length) {
        held[slot] = centred(held[slot], centre);
        add_terms(&sums, &drifts, held[slot], column, length);
    }
    EACH_BLOCK {
        NUMBERS part = 0;
        NUMBERS drift = 0;
        EACH_IN_BLOCK {
            const NUMBERS values = centred(load(input, from, column, length, PADDING), centre);
            if (SAVES_EXPONENTIALS) store(output, to, column, length, values);
            add_terms(&part, &drift, values, column, length);
        }
        sums += part;
        drifts += drift;
    }
    const NUMBER sum = sum_of_items(scratch + MAX_GROUP, sum_of_lanes(sums), member, sharing);
#if defined(SOFTMAX)
    const NUMBER shift = 0;
    const NUMBER scale = 1 / sum;
#elif defined(LOG_SOFTMAX)
    // Of a vector, which is the same function with a fused input as without: see fused/scalars_as_vectors.cl.
    const NUMBER shift = log((NUMBERS)sum).s0;
    const NUMBER scale = 1;
#else
#ifdef LAYER_NORM
    const NUMBER drift = sum_of_items(scratch, sum_of_lanes(drifts), member, sharing) / (NUMBER)job->length;
    // `sum - sum` is NaN if the squares have overflowed. The scale would then be zero, which could pass for a result.
    const NUMBER shift = drift + (sum - sum);
#else
    const NUMBER shift = 0;
#endif
    const NUMBER variance = sum / (NUMBER)job->length - shift * shift;
    const NUMBER scale = 1 / sqrt((variance < 0 ? 0 : variance) + FROM_WORD(DTYPE, job->eps));
#endif

    // 3. Scale and store.
    EACH_HELD if (column < length)
        finish(job, input, weight, bias, output, to, column, length, held[slot], shift, scale);
    for (int column = first + HELD * step; column < length; column += step) {
        const NUMBERS values = SAVES_EXPONENTIALS ? load(output, to, column, length, 0)
                                                  : centred(load(input, from, column, length, PADDING), centre);
        finish(job, input, weight, bias, output, to, column, length, values, shift, scale);
    }
}

#if FUSED
#define INPUT_PARAMETERS SPACE_ARGUMENT, OPERAND_BUFFERS
#define BODY_PARAMETERS SPACE restrict space, OPERAND_BUFFERS
#define BODY_ARGUMENTS space, PASS_OPERANDS
#define INPUT OUTPUT_BUFFER
#define OUTPUT OUTPUT_BUFFER
#define COMPUTE_ROW(row, member, sharing) compute_row(space, PASS_OPERANDS, row, member, sharing)

// Evaluates the expression into a row of the output.
INLINE void compute_row(SPACE space, OPERAND_BUFFERS, ulong row, int member, int sharing) {
    const INDEX length = row < space->rows ? space->columns : 0;
    Row found;
    find_row(space, row, &found);
    for (INDEX column = member * WIDTH; column < length; column += sharing * WIDTH) {
        const INDEX count = min(length - column, (INDEX)WIDTH);
        if (GPU_STYLE && space->aligned && count == WIDTH) evaluate(space, PASS_OPERANDS, &found, column, WIDTH, true);
        else evaluate(space, PASS_OPERANDS, &found, column, count, false);
    }
#if GPU_STYLE
    barrier(CLK_GLOBAL_MEM_FENCE);
#endif
}
#else
#define INPUT_PARAMETERS const global STORED(DTYPE)* input, global STORED(DTYPE)* output
#define BODY_PARAMETERS INPUT_PARAMETERS
#define BODY_ARGUMENTS input, output
#define INPUT input
#define OUTPUT output
#define OPEN_SPACE
#define COMPUTE_ROW(row, member, sharing)
#endif

#define AFFINE_PARAMETERS const global STORED(AFFINE)* weight, const global STORED(AFFINE)* bias

#if !GPU_STYLE
KERNEL_BODY normalize_stretch(BODY_PARAMETERS, AFFINE_PARAMETERS, const Job job, ulong item) {
    const ulong end = min(job.rows, (item + 1) * job.rows_each);
    for (ulong row = item * job.rows_each; row < end; row++) {
        COMPUTE_ROW(row, 0, 1);
        normalize_row(&job, INPUT, weight, bias, OUTPUT, 0, row, 0, 1);
    }
}
#endif

kernel void normalize_rows(INPUT_PARAMETERS, AFFINE_PARAMETERS, const Job job) {
    OPEN_SPACE
    const ulong item = GLOBAL_ID;
#if GPU_STYLE
    local NUMBER scratch[2 * MAX_GROUP];
    const int sharing = 1 << (int)job.sharing_log2;
    const int member = item & (sharing - 1);
    COMPUTE_ROW(item >> job.sharing_log2, member, sharing);
    normalize_row(&job, INPUT, weight, bias, OUTPUT, scratch, item >> job.sharing_log2, member, sharing);
#else
    normalize_stretch(BODY_ARGUMENTS, weight, bias, job, item);
#endif
}
