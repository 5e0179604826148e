// The epilogue of every kernel: alpha and beta, the rounding to DTYPE, the fused expression, and the store.
//
// A kernel takes TARGET_PARAMETERS, calls `aim` once, and hands each piece of WIDTH sums to `finish`. Where
// `is_plain`, it may call `finish_plain` or `finish_square` instead, which do the same with no test of strides.
// Rows and columns count from the block's corner, and a piece starts at a multiple of WIDTH. The GPU style's WIDTH is
// 1 or 4.

#if EXPRESSION
#define TARGET_PARAMETERS                                                                                  \
    global const Element* restrict addend, global Element* restrict out, global const uchar* restrict input0, \
    global const uchar* restrict input1, global const uchar* restrict input2, global const uchar* restrict input3, \
    global const uchar* restrict input4, global const uchar* restrict input5
#define TARGET_ARGUMENTS addend, out, input0, input1, input2, input3, input4, input5
#else
#define TARGET_PARAMETERS global const Element* restrict addend, global Element* restrict out
#define TARGET_ARGUMENTS addend, out
#endif

// Where a block lies in a matrix of the result's shape, in elements.
typedef struct {
    long corner, row, column;
    bool is_wide; // whether one access can move a whole piece
} Place;

INLINE void locate(Place* at, const Block* own, long start, long row, long column) {
    at->corner = start + own->row * row + own->column * column;
    at->row = row;
    at->column = column;
    at->is_wide = (!GPU_STYLE || ((start | row) & (WIDTH - 1)) == 0) && column == 1;
}

typedef struct {
    global Element* out;
    global const Element* addend;
    Place in_out, in_addend;
    int rows, columns;
    SUM alpha, beta;
    bool is_partial; // `out` then takes sums, for the `join` kernel
    bool has_addend; // without it the addend is never read, so its NaNs cannot reach the result
    bool is_wide;    // in out and in the addend; on a GPU, also that no piece is cut short by the edge
#if EXPRESSION
    global const uchar* inputs[MOST_INPUTS];
    Place in_inputs[MOST_INPUTS];
    ulong scalars[MOST_SCALARS];
    bool applies_expression, is_last;
#endif
} Target;

INLINE void aim(Target* to, const Product* p, const Block* own, const bool is_partial, TARGET_PARAMETERS) {
    const long layer = (long)own->batch * p->splits + own->split;
    const long start = is_partial ? layer * p->m * p->n : start_of(&p->out, own->batch, p->inner_batches);
    locate(&to->in_out, own, start, is_partial ? p->n : p->out.row, is_partial ? 1 : p->out.column);
    locate(&to->in_addend, own, start_of(&p->addend, own->batch, p->inner_batches), p->addend.row, p->addend.column);
    to->out = out;
    to->addend = addend;
    to->rows = own->rows;
    to->columns = own->columns;
    to->alpha = is_partial ? 1 : PASTE(FROM_WORD_, SUM)(p->alpha);
    to->beta = PASTE(FROM_WORD_, SUM)(p->beta);
    to->is_partial = is_partial;
    to->has_addend = p->beta != 0 && !is_partial;
    to->is_wide = (!GPU_STYLE || (own->columns & (WIDTH - 1)) == 0) && to->in_out.is_wide &&
                  (!to->has_addend || to->in_addend.is_wide);
#if EXPRESSION
    to->inputs[0] = input0, to->inputs[1] = input1, to->inputs[2] = input2;
    to->inputs[3] = input3, to->inputs[4] = input4, to->inputs[5] = input5;
    // The only batches here are a convolution's groups. They lie side by side, so `start` counts columns.
    UNROLL for (int i = 0; i < MOST_INPUTS; i++) {
        const long column = p->inputs[i].column;
        locate(&to->in_inputs[i], own, p->inputs[i].offset + start * column, p->inputs[i].row, column);
    }
    UNROLL for (int i = 0; i < MOST_SCALARS; i++) to->scalars[i] = p->scalars[i];
    to->applies_expression = p->applies_expression != 0;
    to->is_last = true;
#endif
}

// Whether `out` holds a sum with no rounding. A kernel may then finish its block once for each part of k.
#define OUT_HOLDS_SUMS (sizeof(Element) == SUM_BYTES)

// Prepares for one such part. A later one is added to what is there, and only the last goes through the expression.
INLINE void aim_at_part(Target* to, bool is_first, bool is_last) {
#if EXPRESSION
    to->is_last = is_last;
#endif
    if (is_first) return;
    to->addend = to->out;
    to->in_addend.corner = to->in_out.corner;
    to->in_addend.row = to->in_out.row;
    to->in_addend.column = to->in_out.column;
    to->is_wide = to->in_addend.is_wide = to->in_out.is_wide;
    to->has_addend = true;
    to->beta = 1;
}

// ---- Pieces with any strides, of which `count` elements exist. The lanes past those repeat the last. ----

#if WIDTH == 1
#define GATHER(type, bits, from, stride, count) bits = *(from)
#define SCATTER(type, bits, to, stride, count) *(to) = bits
#elif GPU_STYLE
#define GATHER(type, bits, from, stride, count)                         \
    bits = (VECTOR(type, 4))(from[0], from[min(1, count - 1) * stride], \
                             from[min(2, count - 1) * stride], from[(count - 1) * stride])
#define SCATTER(type, bits, to, stride, count) \
    UNROLL for (int lane = 0; lane < 4; lane++) if (lane < count) to[lane * stride] = PART(4, bits, lane)
#else
#define GATHER(type, bits, from, stride, count) \
    ROLLED for (int lane = 0; lane < WIDTH; lane++) ((type*)&bits)[lane] = from[min(lane, count - 1) * stride]
#define SCATTER(type, bits, to, stride, count) \
    ROLLED for (int lane = 0; lane < count; lane++) to[lane * stride] = ((const type*)&bits)[lane]
#endif

// With no expression, wide pieces take the plain path, and a second one here would only lengthen the build.
INLINE bool moves_whole(const Place* at, int count) { return EXPRESSION && at->is_wide && count == WIDTH; }

// Defines `name`, which gives a piece of a matrix of `type`.
#define DEFINE_READ(name, type)                                                                                  \
    INLINE VECTOR(type, WIDTH) name(global const type* matrix, const Place* at, int row, int column, int count) { \
        global const type* from = matrix + (at->corner + row * at->row + column * at->column);                   \
        if (moves_whole(at, count)) return READ_PIECE(type, WIDTH, from);                                        \
        if (EXPRESSION && at->column == 0) return (VECTOR(type, WIDTH))(*from);                                  \
        VECTOR(type, WIDTH) bits;                                                                                \
        GATHER(type, bits, from, at->column, count);                                                             \
        return bits;                                                                                             \
    }

// Defines `name`, which stores one.
#define DEFINE_WRITE(name, type)                                                                                  \
    INLINE void name(global type* matrix, const Place* at, int row, int column, int count, VECTOR(type, WIDTH) bits) { \
        global type* to = matrix + (at->corner + row * at->row + column * at->column);                            \
        if (moves_whole(at, count)) WRITE_PIECE(type, WIDTH, bits, to);                                           \
        else SCATTER(type, bits, to, at->column, count);                                                          \
    }

DEFINE_READ(read_addend, STORED(DTYPE))
DEFINE_WRITE(write_results, STORED(DTYPE))
DEFINE_WRITE(write_sums, SUM)

// Matrix units may bring a quicker way to round.
#ifndef ROUND_SUMS
#define ROUND_SUMS(sums) PACK(DTYPE, WIDTH, sums)
#endif

#if EXPRESSION
// The host writes this at the end of the program, from where its FP_CONTRACT OFF reaches no multiply.
INLINE Sums evaluate(const Target* to, int row, int column, int count, Sums product);
INLINE bool evaluates(const Target* to) { return to->applies_expression && to->is_last; }
#endif

// Stores the results of a piece that starts inside the block.
INLINE void finish(const Target* to, int row, int column, Sums sums) {
    const int count = min(to->columns - column, WIDTH);
    sums *= to->alpha;
    if (to->has_addend)
        sums += to->beta * TO_SUMS(DTYPE, WIDTH, read_addend(to->addend, &to->in_addend, row, column, count));
#if EXPRESSION
    if (evaluates(to)) sums = evaluate(to, row, column, count, TO_SUMS(DTYPE, WIDTH, ROUND_SUMS(sums)));
#endif
    if (!OUT_HOLDS_SUMS && to->is_partial) write_sums((global SUM*)to->out, &to->in_out, row, column, count, sums);
    else write_results(to->out, &to->in_out, row, column, count, ROUND_SUMS(sums));
}

// ---- The plain path ----

// Kernels unroll this path, and so an expression, which may be long, never takes it.
INLINE bool is_plain(const Target* to) { return !EXPRESSION && to->is_wide; }

INLINE Sums plain_addend(const Target* to, int row, int column) {
    global const Element* from = to->addend + to->in_addend.corner + row * to->in_addend.row + column;
    return TO_SUMS(DTYPE, WIDTH, READ_PIECE(STORED(DTYPE), WIDTH, from));
}

INLINE void store_plain(const Target* to, int row, int column, Sums sums) {
    const long position = to->in_out.corner + row * to->in_out.row + column;
    if (!OUT_HOLDS_SUMS && to->is_partial) WRITE_PIECE(SUM, WIDTH, sums, (global SUM*)to->out + position);
    else WRITE_PIECE(STORED(DTYPE), WIDTH, ROUND_SUMS(sums), to->out + position);
}

// Stores the results of a piece that lies wholly inside the block.
INLINE void finish_plain(const Target* to, int row, int column, Sums sums) {
    sums *= to->alpha;
    if (to->has_addend) sums += to->beta * plain_addend(to, row, column);
    store_plain(to, row, column, sums);
}

// Stores the results of four pieces that are `step` rows apart, and drops those outside the block. Each stage is a loop
// of its own, so that the reads of the addend are in flight together.
INLINE void finish_square(const Target* to, int row, const int step, int column, Sums pieces[4]) {
    if (column >= to->columns) return;
    UNROLL for (int i = 0; i < 4; i++) pieces[i] *= to->alpha;
    if (to->has_addend) UNROLL for (int i = 0; i < 4; i++)
        pieces[i] += to->beta * plain_addend(to, min(row + i * step, to->rows - 1), column);
    UNROLL for (int i = 0; i < 4; i++)
        if (row + i * step < to->rows) store_plain(to, row + i * step, column, pieces[i]);
}
