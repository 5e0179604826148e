// The epilogue of every kernel: alpha and beta, the rounding to DTYPE, the fused expression, and the store.
//
// A kernel takes EPILOGUE_PARAMETERS, calls `open_epilogue` once, and hands each piece of WIDTH accumulators to
// `store`. If `has_fast_path`, it may call `store_fast` or `store_square_fast` instead, which test no strides.
//
// Rows and columns count from the work tile's corner, and a piece starts at a multiple of WIDTH. The GPU style's WIDTH
// is 1, 2 or 4.

#if EXPRESSION
#define EPILOGUE_PARAMETERS                                                                                        \
    global const Element* restrict addend, global Element* restrict out, global Element* restrict second_out,      \
    global const uchar* restrict input0, global const uchar* restrict input1, global const uchar* restrict input2, \
    global const uchar* restrict input3, global const uchar* restrict input4, global const uchar* restrict input5
#define EPILOGUE_ARGUMENTS addend, out, second_out, input0, input1, input2, input3, input4, input5
#else
#define EPILOGUE_PARAMETERS global const Element* restrict addend, global Element* restrict out
#define EPILOGUE_ARGUMENTS addend, out
#endif

// Where a work tile lies in a matrix of the result's shape, in elements.
typedef struct {
    long corner;
    long row;
    long column;
    bool is_wide; // whether one access can move a whole piece
} Placement;

INLINE void locate(Placement* at, const WorkTile* work, long start, long row, long column) {
    at->corner = start + work->row * row + work->column * column;
    at->row = row;
    at->column = column;
    at->is_wide = (!GPU_STYLE || ((start | row) & (WIDTH - 1)) == 0) && column == 1;
}

INLINE long position_in(const Placement* at, int row, int column) {
    return at->corner + row * at->row + column * at->column;
}

typedef struct {
    global Element* out;
    global const Element* addend;
    Placement in_out;
    Placement in_addend;
    int rows;
    int columns;
    ACC alpha;
    ACC beta;
    bool is_partial; // with split-K: `out` then takes partial sums, as ACCs
    bool has_addend; // without it the addend is never read, so its NaNs cannot reach the result
    bool is_wide;    // in out and in the addend; on a GPU, also that no piece is cut short by the edge
#if EXPRESSION
    global const uchar* inputs[MAX_INPUTS];
    Placement in_inputs[MAX_INPUTS];
    ulong scalars[MAX_SCALARS];
    global Element* second_out; // laid out as `out` is
    int second_step;
    bool applies_expression;
    bool is_last; // false while `out` receives a sum that more positions of k will be added to
#endif
} Epilogue;

INLINE void open_epilogue(Epilogue* epilogue, const Product* p, const WorkTile* work, const bool is_partial,
                          EPILOGUE_PARAMETERS) {
    const long batch_split = (long)work->batch * p->splits + work->split;
    const long start = is_partial ? batch_split * p->m * p->n : batch_start(&p->out, work->batch, p->inner_batches);
    locate(&epilogue->in_out, work, start, is_partial ? p->n : p->out.row, is_partial ? 1 : p->out.column);
    const long addend_start = batch_start(&p->addend, work->batch, p->inner_batches);
    locate(&epilogue->in_addend, work, addend_start, p->addend.row, p->addend.column);
    epilogue->out = out;
    epilogue->addend = addend;
    epilogue->rows = work->rows;
    epilogue->columns = work->columns;
    epilogue->alpha = is_partial ? 1 : PASTE(FROM_WORD_, ACC)(p->alpha);
    epilogue->beta = PASTE(FROM_WORD_, ACC)(p->beta);
    epilogue->is_partial = is_partial;
    epilogue->has_addend = p->beta != 0 && !is_partial;
    epilogue->is_wide = (!GPU_STYLE || (work->columns & (WIDTH - 1)) == 0) && epilogue->in_out.is_wide &&
                        (!epilogue->has_addend || epilogue->in_addend.is_wide);
#if EXPRESSION
    epilogue->inputs[0] = input0;
    epilogue->inputs[1] = input1;
    epilogue->inputs[2] = input2;
    epilogue->inputs[3] = input3;
    epilogue->inputs[4] = input4;
    epilogue->inputs[5] = input5;
    // The only batches here are a convolution's groups. They lie side by side, so `start` counts columns.
    UNROLL for (int i = 0; i < MAX_INPUTS; i++) {
        const long column = p->inputs[i].column;
        locate(&epilogue->in_inputs[i], work, p->inputs[i].offset + start * column, p->inputs[i].row, column);
    }
    UNROLL for (int i = 0; i < MAX_SCALARS; i++) epilogue->scalars[i] = p->scalars[i];
    epilogue->second_out = second_out;
    epilogue->second_step = p->second_step;
    epilogue->applies_expression = p->applies_expression != 0;
    epilogue->is_last = true;
#endif
}

// Whether `out` can hold an accumulator with no rounding. A kernel may then store once for each stretch of k.
#define OUT_HOLDS_ACC (sizeof(Element) == ACC_BYTES)

// Prepares to store one stretch of k. A later one is added to `out`, and only the last goes through the expression.
INLINE void continue_epilogue(Epilogue* epilogue, bool is_first, bool is_last) {
#if EXPRESSION
    epilogue->is_last = is_last;
#endif
    if (is_first) return;
    epilogue->addend = epilogue->out;
    epilogue->in_addend.corner = epilogue->in_out.corner;
    epilogue->in_addend.row = epilogue->in_out.row;
    epilogue->in_addend.column = epilogue->in_out.column;
    epilogue->in_addend.is_wide = epilogue->in_out.is_wide;
    epilogue->is_wide = epilogue->in_addend.is_wide;
    epilogue->has_addend = true;
    epilogue->beta = 1;
}

// ---- Pieces with any strides, of which `count` elements exist. The lanes past those repeat the last. ----

#if WIDTH == 1
#define GATHER(type, bits, from, stride, count) bits = *(from)
#define SCATTER(type, bits, to, stride, count) *(to) = bits
#elif GPU_STYLE
#define GATHER(type, bits, from, stride, count)                                                           \
    type gathered[WIDTH];                                                                                 \
    gathered[0] = from[0];                                                                                \
    UNROLL for (int lane = 1; lane < WIDTH; lane++) gathered[lane] = from[min(lane, count - 1) * stride]; \
    bits = FROM_LANES(type, WIDTH, gathered)
#define SCATTER(type, bits, to, stride, count) \
    UNROLL for (int lane = 0; lane < WIDTH; lane++) if (lane < count) to[lane * stride] = PART(WIDTH, bits, lane)
#else
#define GATHER(type, bits, from, stride, count) \
    ROLLED for (int lane = 0; lane < WIDTH; lane++) ((type*)&bits)[lane] = from[min(lane, count - 1) * stride]
#define SCATTER(type, bits, to, stride, count) \
    ROLLED for (int lane = 0; lane < count; lane++) to[lane * stride] = ((const type*)&bits)[lane]
#endif

// With no expression, wide pieces take the fast path, and a second wide path here would only lengthen the build.
INLINE bool moves_whole(const Placement* at, int count) { return EXPRESSION && at->is_wide && count == WIDTH; }

// Defines `name`, which gives a piece of a matrix of `type`.
#define DEFINE_READ(name, type)                                                                                       \
    INLINE VECTOR(type, WIDTH) name(global const type* matrix, const Placement* at, int row, int column, int count) { \
        global const type* from = matrix + position_in(at, row, column);                                              \
        if (moves_whole(at, count)) return READ_PIECE(type, WIDTH, from);                                             \
        if (EXPRESSION && at->column == 0) return (VECTOR(type, WIDTH))(*from);                                       \
        VECTOR(type, WIDTH) bits;                                                                                     \
        GATHER(type, bits, from, at->column, count);                                                                  \
        return bits;                                                                                                  \
    }

// Defines `name`, which stores a piece of a matrix of `type`.
#define DEFINE_WRITE(name, type)                                                               \
    INLINE void name(global type* matrix, const Placement* at, int row, int column, int count, \
                     VECTOR(type, WIDTH) bits) {                                               \
        global type* to = matrix + position_in(at, row, column);                               \
        if (moves_whole(at, count)) WRITE_PIECE(type, WIDTH, bits, to);                        \
        else SCATTER(type, bits, to, at->column, count);                                       \
    }

DEFINE_READ(read_addend, STORED(DTYPE))
DEFINE_WRITE(write_results, STORED(DTYPE))
DEFINE_WRITE(write_partial_sums, ACC)

// Matrix units may bring a quicker way to round.
#ifndef ROUND_ACC
#define ROUND_ACC(acc) PACK(DTYPE, WIDTH, acc)
#endif

#if EXPRESSION
// The host defines these two at the end of the program, so that its FP_CONTRACT OFF does not reach the multiply.
// `evaluate` returns the expression's result, and puts the value of `second_step` in `second`.
#define EVALUATE_PARAMETERS const Epilogue* epilogue, int row, int column, int count, AccVec product, AccVec* second
INLINE AccVec evaluate(EVALUATE_PARAMETERS);
INLINE void prefetch_inputs(const Epilogue* epilogue, int row, int column);

INLINE bool evaluates(const Epilogue* epilogue) { return epilogue->applies_expression && epilogue->is_last; }

// Gives the expression's result for `count` accumulators, and stores its second output if it has one.
INLINE AccVec apply_expression(const Epilogue* epilogue, int row, int column, int count, AccVec acc) {
    AccVec second;
    acc = evaluate(epilogue, row, column, count, TO_ACC(DTYPE, WIDTH, ROUND_ACC(acc)), &second);
    if (epilogue->second_step >= 0)
        write_results(epilogue->second_out, &epilogue->in_out, row, column, count, ROUND_ACC(second));
    return acc;
}
#endif

// Stores the results of a piece that starts inside the work tile.
INLINE void store(const Epilogue* epilogue, int row, int column, AccVec acc) {
    const int count = min(epilogue->columns - column, WIDTH);
    acc *= epilogue->alpha;
    if (epilogue->has_addend)
        acc += epilogue->beta *
               TO_ACC(DTYPE, WIDTH, read_addend(epilogue->addend, &epilogue->in_addend, row, column, count));
#if EXPRESSION
    if (evaluates(epilogue)) acc = apply_expression(epilogue, row, column, count, acc);
#endif
    if (!OUT_HOLDS_ACC && epilogue->is_partial)
        write_partial_sums((global ACC*)epilogue->out, &epilogue->in_out, row, column, count, acc);
    else
        write_results(epilogue->out, &epilogue->in_out, row, column, count, ROUND_ACC(acc));
}

// ---- The fast path ----

// A GPU's kernels unroll this path. An expression may be long, and so never takes it there.
INLINE bool has_fast_path(const Epilogue* epilogue) { return !EXPRESSION && epilogue->is_wide; }

INLINE AccVec read_addend_fast(const Epilogue* epilogue, int row, int column) {
    global const Element* from = epilogue->addend + epilogue->in_addend.corner + row * epilogue->in_addend.row + column;
    return TO_ACC(DTYPE, WIDTH, READ_PIECE(STORED(DTYPE), WIDTH, from));
}

INLINE void write_fast(const Epilogue* epilogue, int row, int column, AccVec acc) {
    const long position = epilogue->in_out.corner + row * epilogue->in_out.row + column;
    if (!OUT_HOLDS_ACC && epilogue->is_partial) WRITE_PIECE(ACC, WIDTH, acc, (global ACC*)epilogue->out + position);
    else WRITE_PIECE(STORED(DTYPE), WIDTH, ROUND_ACC(acc), epilogue->out + position);
}

// Stores the results of a piece that lies wholly inside the work tile.
INLINE void store_fast(const Epilogue* epilogue, int row, int column, AccVec acc) {
    acc *= epilogue->alpha;
    if (epilogue->has_addend) acc += epilogue->beta * read_addend_fast(epilogue, row, column);
    write_fast(epilogue, row, column, acc);
}

// Stores the results of four pieces that are `step` rows apart, and drops those outside the work tile. Each step is a
// loop of its own, so that the reads of the addend are in flight together.
INLINE void store_square_fast(const Epilogue* epilogue, int row, const int step, int column, AccVec pieces[4]) {
    if (column >= epilogue->columns) return;
    UNROLL for (int i = 0; i < 4; i++) pieces[i] *= epilogue->alpha;
    if (epilogue->has_addend)
        UNROLL for (int i = 0; i < 4; i++)
            pieces[i] += epilogue->beta * read_addend_fast(epilogue, min(row + i * step, epilogue->rows - 1), column);
    UNROLL for (int i = 0; i < 4; i++)
        if (row + i * step < epilogue->rows) write_fast(epilogue, row + i * step, column, pieces[i]);
}
