// What every matrix-product kernel shares: its arguments, and how a sum becomes a result. Prepend prelude.cl.
//
// DTYPE      the dtype of all the matrices. Signed integers use the unsigned one of their size: both wrap alike.
// SUM        the type in which sums are kept: float, double, uint or ulong.
// SUM_BYTES  its size.
//
// A kernel computes out = alpha * a * b + beta * addend for each batch, where a is [m, k] and b is [k, n].
// Sizes and strides are arguments, so a new size compiles nothing. Together the arguments take 256 bytes, the least
// that any device allows.

// Arrays stay in registers only if the functions that take them are inlined. Oclgrind cannot run what forced inlining
// leaves in an unoptimised SPIR build.
#if defined(__SPIR__) && !defined(__OPTIMIZE__)
#define INLINE static inline
#else
#define INLINE static inline __attribute__((always_inline))
#endif
#define ROLLED _Pragma("unroll 1")

typedef STORED(DTYPE) Element;

// Where a batch of matrices lies in its buffer, in elements. Any stride may be zero or negative.
typedef struct {
    long offset, row, column, outer_batch, inner_batch;
} View;

// With `splits` above 1, each split sums `depth` positions of k, and `out` receives plain sums, of type SUM, as
// [batch][split][m][n]. The `join` kernel then makes the results of them.
typedef struct {
    long m, n, k, depth;
    uint batches, inner_batches, splits;
    ushort block_rows, block_columns; // a work-group's share of out, where that is not fixed by the build
    ulong alpha, beta;
    View a, b, addend, out;
} Product;

#define PRODUCT_ARGUMENTS                                                                                      \
    global const Element* restrict a, global const Element* restrict b, global const Element* restrict addend, \
    global Element* restrict out, const Product p

#define ELEMENTS(width) VECTOR(STORED(DTYPE), width)
#define SUMS(width) VECTOR(SUM, width)
#define TO_SUMS(width, bits) CONVERT(SUM, width, UNPACK(DTYPE, width, bits))
#define LOAD(width, pointer) TO_SUMS(width, VLOAD(width, pointer))
// One wide access, for an address that is known to be a multiple of its size.
#define ALIGNED(width, pointer) READ_ALIGNED(STORED(DTYPE), width, pointer)

// The position of the first element of one batch's matrix.
#define START(view, batch)                                                                                     \
    (p.view.offset + (batch) / p.inner_batches * p.view.outer_batch +                                    \
     REST(batch, p.inner_batches) * p.view.inner_batch)

// The part of the product that one work-group owns.
typedef struct {
    long row, column, first_k, depth;
    int rows, columns;
    uint batch, split;
} Block;

// Neighbouring work-groups go down a band of eight blocks before they go across, so that they share inputs in cache.
INLINE Block own_block(const Product p, const int rows, const int columns) {
    const uint down = (ulong)(p.m + rows - 1) / rows, across = (ulong)(p.n + columns - 1) / columns;
    const uint id = GROUP_ID, layer = id / (down * across), place = id - layer * down * across;
    const uint band = place / across & ~7u, in_band = place - band * across, height = min(down - band, 8u);
    Block own;
    own.row = (long)(band + REST(in_band, height)) * rows;
    own.column = (long)(in_band / height) * columns;
    own.rows = min(p.m - own.row, (long)rows);
    own.columns = min(p.n - own.column, (long)columns);
    own.batch = layer / p.splits;
    own.split = REST(layer, p.splits);
    own.first_k = own.split * p.depth;
    own.depth = min(p.k - own.first_k, p.depth);
    return own;
}

// Where the sums of one block go. Rows and columns count from the block's corner.
typedef struct {
    global Element* out;
    global SUM* partial; // takes the place of `out` if `is_partial`
    global const Element* addend;
    long out_row, out_column, addend_row, addend_column;
    SUM alpha, beta;
    bool is_partial;
    bool has_addend; // without it the addend is never read, so its NaNs cannot reach the result
    bool in_fours;   // whether each row consists of aligned pieces of four, in out and in the addend
} Target;

#define IN_FOURS(view) \
    (p.view.column == 1 && ((p.view.offset | p.view.row | p.view.outer_batch | p.view.inner_batch) & 3) == 0)

INLINE Target target_of(global const Element* addend, global Element* out, const Product p, const Block own,
                        const bool is_partial) {
    Target to;
    to.is_partial = is_partial;
    to.has_addend = p.beta != 0 && !is_partial;
    to.in_fours = (p.n & 3) == 0 && (is_partial || IN_FOURS(out)) && (!to.has_addend || IN_FOURS(addend));
    to.out_row = is_partial ? p.n : p.out.row;
    to.out_column = is_partial ? 1 : p.out.column;
    const long first = is_partial ? ((long)own.batch * p.splits + own.split) * p.m * p.n : START(out, own.batch);
    const long corner = first + own.row * to.out_row + own.column * to.out_column;
    to.out = out + corner;
    to.partial = (global SUM*)out + corner;
    to.addend_row = p.addend.row;
    to.addend_column = p.addend.column;
    to.addend = addend + (START(addend, own.batch) + own.row * p.addend.row + own.column * p.addend.column);
    to.alpha = is_partial ? 1 : PASTE(FROM_WORD_, SUM)(p.alpha);
    to.beta = PASTE(FROM_WORD_, SUM)(p.beta);
    return to;
}
#define OWN_TARGET(own) target_of(addend, out, p, own, p.splits > 1)

// Stores the result of one sum.
INLINE void finish(const Target to, int row, int column, SUM sum) {
    const long position = row * to.out_row + column * to.out_column;
    sum *= to.alpha;
    if (to.has_addend) sum += to.beta * LOAD(1, to.addend + row * to.addend_row + column * to.addend_column);
    if (to.is_partial) to.partial[position] = sum;
    else to.out[position] = PACK(DTYPE, 1, sum);
}

// Stores the results of `count` pieces of four sums, where `to.in_fours`. The other arguments are expressions in `i`.
// Each step is a loop of its own, so that the reads of the addend are in flight together.
#define FINISH_FOURS(to, own, count, piece, row, column, round)                                              \
    UNROLL for (int i = 0; i < (count); i++) piece *= to.alpha;                                              \
    if (to.has_addend) UNROLL for (int i = 0; i < (count); i++)                                              \
        piece += to.beta * TO_SUMS(4, ALIGNED(4, to.addend + min((int)(row), own.rows - 1) * to.addend_row + \
                                                     min((int)(column), own.columns - 4)));                  \
    if (to.is_partial) {                                                                                     \
        UNROLL for (int i = 0; i < (count); i++) if ((row) < own.rows && (column) < own.columns)             \
            *(global SUMS(4)*)(to.partial + (row) * to.out_row + (column)) = piece;                          \
    } else {                                                                                                 \
        UNROLL for (int i = 0; i < (count); i++) if ((row) < own.rows && (column) < own.columns)             \
            *(global ELEMENTS(4)*)(to.out + (row) * to.out_row + (column)) = round(piece);                   \
    }
#define ROUND_FOUR(sums) PACK(DTYPE, 4, sums)
