// What every part of a matrix product shares: its sizes and strides, and the block that a work-group owns.
//
// DTYPE       the dtype of the result and the addend. A signed integer uses its unsigned twin: both wrap alike.
// SUM         the type in which sums are kept: float, double, uint or ulong.
// SUM_BYTES   its size.
// WIDTH       the neighbouring sums of a row that are handled together, as one `Sums`.
// GPU_STYLE   1 if work-items are many and small, and 0 if each takes a whole block alone.
// EXPRESSION  1 if the epilogue applies a fused expression.
// AXES        0, or the spatial axes of the operand that is a sliding window. That needs ../window.cl.
// SPILLED     1 if the Product is too large for the device's kernel arguments, and comes in a buffer.
//
// A kernel computes out = alpha * a * b + beta * addend for each batch, where a is [m, k] and b is [k, n]. It is made
// of a loader for each operand (load/), a multiply (multiply/) and the epilogue (epilogue/). Sizes and strides are
// arguments, so a new size compiles nothing. With no expression or window they take 256 bytes, the least that any
// device allows.
//
// Structs travel by pointer, and are never copied: Mesa's compilers keep a copy that has padding in private memory.

#define ROLLED _Pragma("unroll 1")
// A hint on a `do` loop can give SPIR-V that Rusticl fails to parse, and then it aborts the process.
#ifdef RUSTICL
#define ROLLED_DO do
#else
#define ROLLED_DO ROLLED do
#endif
#define ROUND_UP(count, step) (((count) + (step) - 1) / (step) * (step))

#define SUMS(width) VECTOR(SUM, width)
#define TO_SUMS(dtype, width, bits) CONVERT(SUM, width, UNPACK(dtype, width, bits))

typedef STORED(DTYPE) Element;
typedef SUMS(WIDTH) Sums;

// One access to a piece of `width` neighbouring elements. On a GPU its address must be a multiple of its size.
#if GPU_STYLE
#define READ_PIECE(type, width, pointer) READ_ALIGNED(type, width, pointer)
#define WRITE_PIECE(type, width, value, pointer) WRITE_ALIGNED(type, width, value, pointer)
#else
// PoCL's vloadn and vstoren move a vector in several parts.
#define UNALIGNED(type, width) struct __attribute__((packed)) { VECTOR(type, width) lanes; }
#define READ_PIECE(type, width, pointer) (((global const UNALIGNED(type, width)*)(pointer))->lanes)
#define WRITE_PIECE(type, width, value, pointer) (((global UNALIGNED(type, width)*)(pointer))->lanes = (value))
#endif

// Element `i` of a piece, where `i` is a constant once loops are unrolled.
#define PART(width, piece, i) PASTE(PART_, width)(piece, i)
#define PART_1(piece, i) (piece)
#define PART_2(piece, i) ((i) & 1 ? (piece).hi : (piece).lo)
#define PART_4(piece, i) ((i) & 2 ? PART_2((piece).hi, i) : PART_2((piece).lo, i))
#define PART_8(piece, i) ((i) & 4 ? PART_4((piece).hi, i) : PART_4((piece).lo, i))

// Where a batch of matrices lies in its buffer, in elements. Any stride may be zero or negative.
typedef struct {
    long offset, row, column, outer_batch, inner_batch;
} View;

#define MOST_INPUTS 6
#define MOST_SCALARS 8

// With `splits` above 1, each split sums `depth` positions of k, and `out` receives plain sums, of type SUM, as
// [batch][split][m][n]. The `join` kernel then makes the results of them.
typedef struct {
    long m, n, k, depth;
    uint batches, inner_batches, splits;
    ushort block_rows, block_columns; // a work-group's share of out, where that is not fixed by the build
    ulong alpha, beta;
    View a, b, addend, out;
#if EXPRESSION
    struct { long offset, row, column; } inputs[MOST_INPUTS];
    ulong scalars[MOST_SCALARS];
    ulong applies_expression; // 0 while the program is checked, whose known answers are those of the product
#endif
#if AXES
    Window window;
#endif
} Product;

#if SPILLED
#define PRODUCT_PARAMETER global const Product* spilled
#define OPEN_PRODUCT const Product p = *spilled;
#else
#define PRODUCT_PARAMETER const Product p
#define OPEN_PRODUCT
#endif

// The position of the first element of one batch's matrix.
INLINE long start_of(const View* view, uint batch, uint inner_batches) {
    return view->offset + batch / inner_batches * view->outer_batch + REST(batch, inner_batches) * view->inner_batch;
}

// The part of the product that one work-group owns.
typedef struct {
    long row, column, first_k, depth;
    int rows, columns;
    uint batch, split;
} Block;

// The block of at most `rows` x `columns` results from a corner on. Layers count the splits of each batch in turn.
INLINE void place_block(Block* own, const Product* p, uint layer, long row, long column, int rows, int columns) {
    own->row = row;
    own->column = column;
    own->rows = min(p->m - row, (long)rows);
    own->columns = min(p->n - column, (long)columns);
    own->batch = layer / p->splits;
    own->split = REST(layer, p->splits);
    own->first_k = own->split * p->depth;
    own->depth = min(p->k - own->first_k, p->depth);
}

// Neighbouring work-groups go down a band of eight blocks before they go across, so that they share inputs in cache.
INLINE void find_block(Block* own, const Product* p, const int rows, const int columns) {
    const uint down = (ulong)(p->m + rows - 1) / rows, across = (ulong)(p->n + columns - 1) / columns;
    const uint id = GROUP_ID, layer = id / (down * across), place = id - layer * down * across;
    const uint band = place / across & ~7u, in_band = place - band * across, height = min(down - band, 8u);
    const long row = (long)(band + REST(in_band, height)) * rows, column = (long)(in_band / height) * columns;
    place_block(own, p, layer, row, column, rows, columns);
}

// A kernel's attribute. On Intel's cards with matrix units, half as many threads then get twice the registers.
#ifdef cl_intel_subgroup_matrix_multiply_accumulate
#define MORE_REGISTERS __attribute__((annotate("num-thread-per-eu 4")))
#else
#define MORE_REGISTERS
#endif

// Local memory that a kernel on matrix units leaves unused. The tests' stand-ins for the instructions ask for some.
#define SPARE_BYTES 0
