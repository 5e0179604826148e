// How a fused kernel finds its operands. It sees its elements as rows by columns, and takes WIDTH neighbouring
// columns at a time. A row or a column is itself a position among one or more axes, each with a stride per operand.
//
// GPU_STYLE   1: the program is built for one class of layout. 0: it reads the class from the Space, because a CPU
//             predicts those branches, and its compiler may need a second for each program.
// INDEX_BITS  32 if every count and position is below 2^31, and otherwise 64. Negative strides wrap around.
// INNER_AXES  Room for the axes other than the outermost of the columns and of the rows. At least 1.
// INNER_COLUMN_AXES, INNER_ROW_AXES  How many of those there are: numbers, or the fields of the Space.
// OPERANDS    The number of inputs and outputs.
// SCALARS     The number of scalars, at least 1.
// SPILLED     1 if the Space is too large for the device's kernel arguments, and comes in a buffer.
// KEPT        For the CPU style of a map, how many inputs are gathered once and kept, KEPT_VECTORS of each.
// OPERAND_BUFFERS  The operands' pointers as parameters. PASS_OPERANDS is the same as arguments.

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
typedef struct { INDEX size, multiplier, shift; } Divisor;
#define DIVIDE(width, x, divisor) ((MULTIPLY_HIGH(width, x, (divisor).multiplier) + (x)) >> (divisor).shift)

// How an operand's elements lie along the columns.
#define DENSE 0    // side by side throughout
#define RUN 1      // side by side within each vector
#define UNIFORM 2  // one element, repeated
#define GATHERED 3 // any other way

typedef struct {
    ulong scalars[SCALARS];
    ulong divisor, count; // for reductions, as values
    INDEX rows, columns;
    // Work-groups take tiles of rows by vectors, numbered across first. On a GPU the work-items of a group stand
    // 2^across_log2 abreast, along the columns.
    INDEX tile_rows, tile_vectors, across_log2;
    Divisor tiles_across;
    INDEX parts;   // for reductions, how many tiles share a result
    INDEX period, lap; // for maps, the vectors after which what is kept starts again, and their steps along the outermost axis
    INDEX aligned; // whether each vector that lies side by side starts at a multiple of WIDTH
    INDEX inner_column_axes, inner_row_axes;
    Divisor inner_axes[INNER_AXES]; // innermost first: those of the columns, then those of the rows
    struct { INDEX access, offset, column_stride, row_stride, inner_strides[INNER_AXES]; } operands[OPERANDS];
} Space;

#if SPILLED
#define SPACE const global Space*
#define SPACE_ARGUMENT SPACE space
#define OPEN_SPACE
#else
#define SPACE const Space*
#define SPACE_ARGUMENT const Space space_argument
#define OPEN_SPACE SPACE space = &space_argument;
#endif

// A GPU keeps an array in registers only if its loops are unrolled and its functions inlined. On a CPU that would only
// lengthen the build.
#if GPU_STYLE
// From Xe2 on, which this extension marks, Intel's compiler would run 32 of the widest work-items together, and spill.
#if defined(cl_intel_subgroup_2d_block_io) && WIDTH == 16
#define SHAPED __attribute__((intel_reqd_sub_group_size(16)))
#else
#define SHAPED
#endif
#define OPEN_SHAPED OPEN_SPACE
#define SHORT_LOOP UNROLL
#define SHARED INLINE
#else
#define SHAPED __attribute__((reqd_work_group_size(1, 1, 1)))
#define OPEN_SHAPED ALONE; OPEN_SPACE
#define SHORT_LOOP _Pragma("nounroll")
#define SHARED static __attribute__((noinline))
#endif

// The distance in an operand's buffer to position `index` among `count` inner axes and an outermost one.
#define DEFINE_DISTANCE(name, width, V)                                                                \
    INLINE V name(SPACE space, int operand, V index, INDEX first, INDEX count, INDEX outer_stride) {   \
        V sum = 0;                                                                                     \
        SHORT_LOOP for (INDEX axis = first; axis < first + count; axis++) {                             \
            const V outer = DIVIDE(width, index, space->inner_axes[axis]);                             \
            const V along = index - outer * space->inner_axes[axis].size;                              \
            sum += along * space->operands[operand].inner_strides[axis];                               \
            index = outer;                                                                             \
        }                                                                                              \
        return sum + index * outer_stride;                                                             \
    }
DEFINE_DISTANCE(distance_to, 1, INDEX)
DEFINE_DISTANCE(distances_to, WIDTH, WIDE(INDEX))

INLINE INDEX row_start(SPACE space, int operand, INDEX row) {
    const INDEX stride = space->operands[operand].row_stride;
    return space->operands[operand].offset + distance_to(space, operand, row, INNER_COLUMN_AXES, INNER_ROW_AXES, stride);
}

// Where one row starts in each operand.
typedef struct {
    INDEX starts[OPERANDS];
#if KEPT
    // The inputs that are kept, the place of the current vector among them, and whether it is still to be gathered.
    WIDE(ulong) (*kept)[KEPT_VECTORS];
    uint slot, is_new;
    INDEX lap; // how far the periods so far have gone along the outermost axis of the columns
#endif
} Row;

INLINE void find_row(SPACE space, INDEX row, Row* found) {
    SHORT_LOOP for (int operand = 0; operand < OPERANDS; operand++) found->starts[operand] = row_start(space, operand, row);
}

INLINE INDEX column_distance(SPACE space, int operand, INDEX column) {
    return distance_to(space, operand, column, 0, INNER_COLUMN_AXES, space->operands[operand].column_stride);
}

INLINE INDEX position_of(SPACE space, int operand, INDEX row, INDEX column) {
    return row_start(space, operand, row) + column_distance(space, operand, column);
}

#define LANES_1 0
#define LANES_2 0, 1
#define LANES_4 LANES_2, 2, 3
#define LANES_8 LANES_4, 4, 5, 6, 7
#define LANES_16 LANES_8, 8, 9, 10, 11, 12, 13, 14, 15
#define LANES ((WIDE(INDEX))(PASTE(LANES_, WIDTH)))

// The distances from a row's start to `count` columns. Further lanes repeat the last, so that they can be read too.
SHARED WIDE(INDEX) column_distances(SPACE space, int operand, INDEX column, INDEX count) {
    const WIDE(INDEX) columns = column + (LANES < count ? LANES : (WIDE(INDEX))(count - 1));
    return distances_to(space, operand, columns, 0, INNER_COLUMN_AXES, space->operands[operand].column_stride);
}

// The part of the space that this work-group takes, and its place among the tiles.
typedef struct { INDEX row, end_row, column, end_column, down, across; } Tile;

INLINE Tile own_tile(SPACE space) {
    const INDEX group = GROUP_ID, tile_columns = space->tile_vectors * WIDTH;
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
