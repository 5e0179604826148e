// The iteration space of a fused kernel, and how the kernel finds its operands in it.
//
// The kernel sees its elements as rows by columns, and takes WIDTH neighbouring columns at a time. The rows stand for
// one or more of the tensor's axes, and so do the columns. For example, a view [2, 3, 5] whose axes cannot be merged
// may be 6 rows by 5 columns. The rows then have an outermost axis of 2 and an inner axis of 3.
//
// GPU_STYLE          1: the program is built for one class of layout. 0: it reads the class from the Space, because a
//                    CPU predicts those branches, and its compiler may need a second for each program.
// INDEX_BITS         32 if every count and position is below 2^31, and otherwise 64. Negative strides wrap around.
// INNER_COLUMN_AXES  The number of the columns' inner axes: a constant, or the field of the Space.
// INNER_ROW_AXES     The same for the rows.
// INNER_AXES         The length of the arrays that hold both kinds of inner axes. At least 1.
// OPERANDS           The number of inputs and outputs.
// OPERAND_BUFFERS    Their pointers, as a list of parameters.
// PASS_OPERANDS      Their pointers, as a list of arguments.
// SCALARS            The number of scalars. At least 1.
// SPACE_IN_BUFFER    1 if the Space is too large for the device's kernel arguments, and comes in a buffer.
// CACHED             How many inputs the CPU style of a map caches, as operands.cl explains. Otherwise 0.
// CACHED_VECTORS     The room in the cache of each such input.

#if INDEX_BITS == 32
#define INDEX uint
#define SIGNED_INDEX int
#define MULTIPLY_HIGH(width, x, y) CONVERT(uint, width, CONVERT(ulong, width, x) * (ulong)(y) >> 32)
#else
#define INDEX ulong
#define SIGNED_INDEX long
#define MULTIPLY_HIGH(width, x, y) mul_hi(x, (VECTOR(ulong, width))(y))
#endif

// A size that the host has prepared, so that dividing by it is a multiplication and a shift.
typedef struct {
    INDEX size;
    INDEX multiplier;
    INDEX shift;
} Divisor;
#define DIVIDE(width, x, divisor) ((MULTIPLY_HIGH(width, x, (divisor).multiplier) + (x)) >> (divisor).shift)

// How an operand's elements lie along the columns.
#define DENSE 0    // side by side throughout
#define RUN 1      // side by side within each vector
#define UNIFORM 2  // one element, repeated
#define GATHERED 3 // any other way

typedef struct {
    ulong scalars[SCALARS];
    // For a reduction, as words: what a mean or a variance is divided by, and how many values each result has.
    ulong divisor;
    ulong count;
    INDEX rows;
    INDEX columns;
    // A work-group takes a tile of `tile_rows` by `tile_vectors`. Tiles are numbered in row-major order.
    INDEX tile_rows;
    INDEX tile_vectors;
    // In the GPU style, a work-group is 2^across_log2 work-items wide, along the columns.
    INDEX across_log2;
    Divisor tiles_across;
    // For a reduction: how many tiles share a result.
    INDEX parts;
    // For a map: its caches repeat after `period` vectors, which is `period_steps` along the columns' outermost axis.
    INDEX period;
    INDEX period_steps;
    // Whether every DENSE or RUN vector starts at a multiple of WIDTH.
    INDEX aligned;
    INDEX inner_column_axes;
    INDEX inner_row_axes;
    // Those of the columns and then those of the rows, each innermost first.
    Divisor inner_axes[INNER_AXES];
    struct {
        INDEX access;
        INDEX offset;
        // Along the outermost axis of the columns, and of the rows.
        INDEX column_stride;
        INDEX row_stride;
        INDEX inner_strides[INNER_AXES];
    } operands[OPERANDS];
} Space;

// A kernel takes SPACE_ARGUMENT and starts with OPEN_SPACE. It then has `space`, a pointer of the type SPACE.
#if SPACE_IN_BUFFER
#define SPACE const global Space*
#define SPACE_ARGUMENT SPACE space
#define OPEN_SPACE
#else
#define SPACE const Space*
#define SPACE_ARGUMENT const Space space_argument
#define OPEN_SPACE SPACE space = &space_argument;
#endif

// A kernel whose work-groups take tiles is declared with TILED_KERNEL, and starts with OPEN_TILED in place of
// OPEN_SPACE.
//
// A GPU keeps an array in registers only if its loops are unrolled and its functions inlined. On a CPU that would only
// lengthen the build.
#if GPU_STYLE
// From Xe2 on, which this extension marks, Intel's compiler would run 32 of the widest work-items together, and spill.
#if defined(cl_intel_subgroup_2d_block_io) && WIDTH == 16
#define TILED_KERNEL __attribute__((intel_reqd_sub_group_size(16)))
#else
#define TILED_KERNEL
#endif
#define OPEN_TILED OPEN_SPACE
#define UNROLL_ON_GPU UNROLL
#define INLINE_ON_GPU INLINE
#else
// Without the hint, Intel's CPU runtime vectorises across work-items too, and takes 25 times as long over the general map.
#define TILED_KERNEL __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(float4)))
#define OPEN_TILED ALONE; OPEN_SPACE
#define UNROLL_ON_GPU _Pragma("nounroll")
#define INLINE_ON_GPU static __attribute__((noinline))
#endif

// Defines `name`, which gives how far row or column number `index` lies from the first, in an operand's buffer. Its
// axes are the `count` inner ones from `first`, and an outermost one with the stride `outer_stride`.
#define DEFINE_DISTANCE(name, width, V)                                                              \
    INLINE V name(SPACE space, int operand, V index, INDEX first, INDEX count, INDEX outer_stride) { \
        V sum = 0;                                                                                   \
        UNROLL_ON_GPU for (INDEX axis = first; axis < first + count; axis++) {                       \
            const V outer = DIVIDE(width, index, space->inner_axes[axis]);                           \
            const V along = index - outer * space->inner_axes[axis].size;                            \
            sum += along * space->operands[operand].inner_strides[axis];                             \
            index = outer;                                                                           \
        }                                                                                            \
        return sum + index * outer_stride;                                                           \
    }
DEFINE_DISTANCE(distance_to, 1, INDEX)
DEFINE_DISTANCE(distances_to, WIDTH, WIDE(INDEX))

INLINE INDEX row_start(SPACE space, int operand, INDEX row) {
    const INDEX stride = space->operands[operand].row_stride;
    return space->operands[operand].offset +
           distance_to(space, operand, row, INNER_COLUMN_AXES, INNER_ROW_AXES, stride);
}

// Where one row starts in each operand.
typedef struct {
    INDEX starts[OPERANDS];
#if CACHED
    // The cache of each cached input, and the current vector's slot in it.
    WIDE(ulong) (*cache)[CACHED_VECTORS];
    uint slot;
    // Whether that slot is still to be filled.
    uint is_new;
    // How far the earlier periods have gone along the outermost axis of the columns.
    INDEX period_start;
#endif
} Row;

INLINE void find_row(SPACE space, INDEX row, Row* found) {
    UNROLL_ON_GPU for (int operand = 0; operand < OPERANDS; operand++)
        found->starts[operand] = row_start(space, operand, row);
}

INLINE INDEX column_distance(SPACE space, int operand, INDEX column) {
    return distance_to(space, operand, column, 0, INNER_COLUMN_AXES, space->operands[operand].column_stride);
}

INLINE INDEX position_of(SPACE space, int operand, INDEX row, INDEX column) {
    return row_start(space, operand, row) + column_distance(space, operand, column);
}

// LANES is the vector (0, 1, 2, ...).
#define LANES_1 0
#define LANES_2 0, 1
#define LANES_4 LANES_2, 2, 3
#define LANES_8 LANES_4, 4, 5, 6, 7
#define LANES_16 LANES_8, 8, 9, 10, 11, 12, 13, 14, 15
#define LANES ((WIDE(INDEX))(PASTE(LANES_, WIDTH)))

// The distances from a row's start to `count` columns. Further lanes repeat the last, so that they can be read too.
INLINE_ON_GPU WIDE(INDEX) column_distances(SPACE space, int operand, INDEX column, INDEX count) {
    const WIDE(INDEX) columns = column + (LANES < count ? LANES : (WIDE(INDEX))(count - 1));
    return distances_to(space, operand, columns, 0, INNER_COLUMN_AXES, space->operands[operand].column_stride);
}

// The part of the space that this work-group takes, and its place among the tiles.
typedef struct {
    INDEX row;
    INDEX end_row;
    INDEX column;
    INDEX end_column;
    INDEX down;
    INDEX across;
} Tile;

INLINE Tile own_tile(SPACE space) {
    const INDEX group = GROUP_ID;
    const INDEX tile_columns = space->tile_vectors * WIDTH;
    Tile tile;
    tile.down = DIVIDE(1, group, space->tiles_across);
    tile.across = group - tile.down * space->tiles_across.size;
    tile.row = tile.down * space->tile_rows;
    tile.end_row = min(tile.row + space->tile_rows, space->rows);
    tile.column = tile.across * tile_columns;
    tile.end_column = min(tile.column + tile_columns, space->columns);
    return tile;
}

// A work-item's place in its group.
#define ITEMS_ACROSS ((INDEX)1 << space->across_log2)
#define ITEM_ACROSS ((INDEX)get_local_id(0) & (ITEMS_ACROSS - 1))
#define ITEM_DOWN ((INDEX)get_local_id(0) >> space->across_log2)
