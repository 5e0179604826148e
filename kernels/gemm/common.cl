// What every part of a GEMM shares: its sizes and strides, and the work tile, which is one work-group's share of it.
//
// DTYPE                the dtype of the result and the addend. A signed integer uses its unsigned twin.
// ACC                  the type of an accumulator: float, double, uint or ulong.
// ACC_BYTES            its size.
// WIDTH                the neighbouring accumulators of a row that are handled together, as one `AccVec`.
// GPU_STYLE            1 if work-items are many and small, and 0 if each takes a whole work tile alone.
// EXPRESSION           1 if the epilogue applies a fused expression.
// AXES                 in an implicit GEMM, the spatial axes of the window (../common/window.cl). Otherwise 0.
// ARGUMENTS_IN_BUFFER  1 if the Product is too large for the device's kernel arguments, and comes in a buffer.
//
// A kernel computes out = alpha * a * b + beta * addend for each batch, where a is [m, k] and b is [k, n]. It is made
// of two operands (operand/), a loader for each (load/), a multiply (multiply/) and the epilogue (epilogue/). Sizes and
// strides are arguments, so a new size compiles nothing. With no expression or window the arguments take 256 bytes, the
// least that any device allows.
//
// A "depth" is a number of positions of k. A "piece" is the neighbouring elements that one vector load or store moves.
//
// Structs travel by pointer, and are never copied: Mesa's compilers keep a copy that has padding in private memory.

#define ROLLED _Pragma("unroll 1")
// A hint on a `do` loop can give SPIR-V that Rusticl fails to parse, and then it aborts the process.
#ifdef RUSTICL
#define ROLLED_DO do
#define UNROLLED_DO do
#else
#define ROLLED_DO ROLLED do
#define UNROLLED_DO UNROLL do
#endif
#define ROUND_UP(count, step) (((count) + (step) - 1) / (step) * (step))

#define ACC_VECTOR(width) VECTOR(ACC, width)
#define TO_ACC(dtype, width, bits) CONVERT(ACC, width, UNPACK(dtype, width, bits))

typedef STORED(DTYPE) Element;
typedef ACC_VECTOR(WIDTH) AccVec;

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
    long offset;
    long row;
    long column;
    long outer_batch;
    long inner_batch;
} View;

#define MAX_INPUTS 6
#define MAX_SCALARS 8

// With split-K, each of the `splits` sums `split_depth` positions of k, and `out` receives their partial sums, of type
// ACC, as [batch][split][m][n]. The kernel in split_k.cl then makes the results of them.
typedef struct {
    long m;
    long n;
    long k;
    long split_depth;
    uint batches;
    uint inner_batches;
    uint splits;
    // The size of a work tile, where the build does not fix it.
    ushort work_rows;
    ushort work_columns;
    ulong alpha;
    ulong beta;
    View a;
    View b;
    View addend;
    View out;
#if EXPRESSION
    struct {
        long offset;
        long row;
        long column;
    } inputs[MAX_INPUTS];
    ulong scalars[MAX_SCALARS];
    uint applies_expression; // 0 while the program is checked, whose known answers are those of the product
    int second_step;         // the step of the expression that is stored in the second output, or -1
#endif
#if AXES
    Window window;
#endif
} Product;

#if ARGUMENTS_IN_BUFFER
#define PRODUCT_PARAMETER global const Product* product_buffer
#define OPEN_PRODUCT const Product p = *product_buffer;
#else
#define PRODUCT_PARAMETER const Product p
#define OPEN_PRODUCT
#endif

// The position of the first element of one batch's matrix.
INLINE long batch_start(const View* view, uint batch, uint inner_batches) {
    return view->offset + batch / inner_batches * view->outer_batch + REST(batch, inner_batches) * view->inner_batch;
}

// The results that one work-group computes, from a corner on, and the positions of k that it sums for them.
typedef struct {
    long row;
    long column;
    long first_k;
    long depth;
    int rows;
    int columns;
    uint batch;
    uint split;
} WorkTile;

// The work tile of at most `rows` x `columns` results from a corner on. `batch_split` is batch * splits + split.
INLINE void place_work_tile(WorkTile* work, const Product* p, uint batch_split, long row, long column, int rows,
                            int columns) {
    work->row = row;
    work->column = column;
    work->rows = min(p->m - row, (long)rows);
    work->columns = min(p->n - column, (long)columns);
    work->batch = batch_split / p->splits;
    work->split = REST(batch_split, p->splits);
    work->first_k = work->split * p->split_depth;
    work->depth = min(p->k - work->first_k, p->split_depth);
}

// The work tile of work-group `id`. The order is swizzled: neighbouring work-groups go down a band of eight tiles before
// they go across, so that they share their operands in cache.
INLINE void find_work_tile(WorkTile* work, const Product* p, uint id, const int rows, const int columns) {
    const uint tiles_m = (ulong)(p->m + rows - 1) / rows;
    const uint tiles_n = (ulong)(p->n + columns - 1) / columns;
    const uint batch_split = id / (tiles_m * tiles_n);
    const uint number = id - batch_split * tiles_m * tiles_n;
    const uint band = number / tiles_n & ~7u;
    const uint in_band = number - band * tiles_n;
    const uint band_height = min(tiles_m - band, 8u);
    const long row = (long)(band + REST(in_band, band_height)) * rows;
    const long column = (long)(in_band / band_height) * columns;
    place_work_tile(work, p, batch_split, row, column, rows, columns);
}

// How a kernel finds its work tile. It uses the kernel's `p`, and in routes.cl also its `b` and its `addend`.
#define FIND_WORK_TILE(work, id, rows, columns) find_work_tile(&work, &p, id, rows, columns)
// The last statement of a kernel that has barriers.
#define LEAVE_WORK_TILE

// A kernel's attribute. On Intel's cards with matrix units, half as many threads then get twice the registers.
#ifdef cl_intel_subgroup_matrix_multiply_accumulate
#define MORE_REGISTERS __attribute__((annotate("num-thread-per-eu 4")))
#else
#define MORE_REGISTERS
#endif

// Local memory that a kernel on matrix units leaves unused. The tests' stand-ins for the instructions ask for some.
#define SPARE_BYTES 0
