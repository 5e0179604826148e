// How a fused kernel finds its operands. It sees its elements as rows by columns, and takes WIDTH neighbouring
// columns at a time. A row or a column is itself a position among several axes, each with a stride per operand.
//
// INDEX_BITS   32 if every count and position is below 2^31, and otherwise 64. Negative strides wrap around.
// ROW_AXES     The number of axes behind a row, at least 1.
// COLUMN_AXES  The same for a column.
// OPERANDS     The number of inputs and outputs.
// SCALARS      The number of scalars, at least 1.
// SPILLED      1 if the Space is too large for the device's kernel arguments, and comes in a buffer.

#if INDEX_BITS == 32
#define INDEX uint
#define MULTIPLY_HIGH(width, x, y) CONVERT(uint, width, CONVERT(ulong, width, x) * (ulong)(uint)(y) >> 32)
#else
#define INDEX ulong
#define MULTIPLY_HIGH(width, x, y) mul_hi(x, (VECTOR(ulong, width))(y))
#endif

// A size that the host has prepared, so that dividing by it is a multiplication and a shift.
typedef struct { ulong size, multiplier, shift; } Divisor;
#define DIVIDE(width, x, divisor) ((MULTIPLY_HIGH(width, x, (divisor).multiplier) + (x)) >> (uint)(divisor).shift)

typedef struct {
    ulong rows, columns;
    // Work-groups take tiles of rows by vectors, numbered across first. On a GPU the work-items of a group stand
    // 2^across_log2 abreast, along the columns.
    ulong tile_rows, tile_vectors, across_log2;
    Divisor tiles_across;
    // Whether every RUN of WIDTH elements starts at a multiple of WIDTH, or the kernel shape does not care.
    ulong aligned;
    // For reductions: how many tiles share a result, and what the result is divided by.
    ulong parts, divisor, count;
    ulong scalars[SCALARS];
    // Axes are listed innermost first: those of the columns, then those of the rows.
    Divisor axes[COLUMN_AXES + ROW_AXES];
    struct { ulong offset, strides[COLUMN_AXES + ROW_AXES]; } operands[OPERANDS];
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

// The distance in an operand's buffer to position `index` among `count` axes.
#define DEFINE_DISTANCE(name, width)                                                                          \
    INLINE VECTOR(INDEX, width) name(SPACE space, int operand, VECTOR(INDEX, width) index, int first, int count) { \
        VECTOR(INDEX, width) sum = 0;                                                                         \
        UNROLL for (int axis = first; axis < first + count - 1; axis++) {                                     \
            const VECTOR(INDEX, width) outer = DIVIDE(width, index, space->axes[axis]);                       \
            sum += (index - outer * (INDEX)space->axes[axis].size) * (INDEX)space->operands[operand].strides[axis]; \
            index = outer;                                                                                    \
        }                                                                                                     \
        return sum + index * (INDEX)space->operands[operand].strides[first + count - 1];                      \
    }
DEFINE_DISTANCE(distance_to, 1)
DEFINE_DISTANCE(distances_to, WIDTH)

INLINE INDEX row_start(SPACE space, int operand, INDEX row) {
    return (INDEX)space->operands[operand].offset + distance_to(space, operand, row, COLUMN_AXES, ROW_AXES);
}

INLINE INDEX position_of(SPACE space, int operand, INDEX row, INDEX column) {
    return row_start(space, operand, row) + distance_to(space, operand, column, 0, COLUMN_AXES);
}

#define LANES_1 0
#define LANES_2 0, 1
#define LANES_4 LANES_2, 2, 3
#define LANES_8 LANES_4, 4, 5, 6, 7
#define LANES_16 LANES_8, 8, 9, 10, 11, 12, 13, 14, 15
#define LANES ((WIDE(INDEX))(PASTE(LANES_, WIDTH)))

// Lanes past `count` repeat the last element, so that they can be read like the rest.
INLINE WIDE(INDEX) positions_of(SPACE space, int operand, INDEX row, INDEX column, INDEX count) {
    const WIDE(INDEX) columns = column + (LANES < count ? LANES : (WIDE(INDEX))(count - 1));
    return row_start(space, operand, row) + distances_to(space, operand, columns, 0, COLUMN_AXES);
}

// The macros below work where these are in scope: `space`, `row`, `column`, the `count` of columns to take, and
// `whole`, which promises that `count` is WIDTH and that the space is aligned. Along the columns, an operand is
//
//   DENSE     side by side throughout,
//   RUN       side by side within each vector,
//   UNIFORM   one element repeated,
//   GATHERED  anything else.

#define LOAD(access, operand, dtype, result) \
    WIDE(VALUE(dtype)) result;               \
    {                                        \
        WIDE(STORED(dtype)) bits;            \
        LOAD_##access(operand, dtype)        \
        result = UNPACK(dtype, WIDTH, bits); \
    }
#define LOAD_DENSE(operand, dtype) LOAD_AT(operand, dtype, row_start(space, operand, row) + column)
#define LOAD_RUN(operand, dtype) LOAD_AT(operand, dtype, position_of(space, operand, row, column))
#define LOAD_UNIFORM(operand, dtype) bits = (WIDE(STORED(dtype)))buffer##operand[row_start(space, operand, row)];
#define LOAD_AT(operand, dtype, position)                                                   \
    const global STORED(dtype)* from = buffer##operand + (INDEX)(position);                 \
    if (GPU_SHAPE && whole) bits = *(const global WIDE(STORED(dtype))*)from;                \
    else if (count == WIDTH) bits = VLOAD(WIDTH, from);                                     \
    else {                                                                                  \
        STORED(dtype) lanes[WIDTH];                                                         \
        UNROLL for (INDEX lane = 0; lane < WIDTH; lane++) lanes[lane] = from[lane < count ? lane : 0]; \
        bits = VLOAD(WIDTH, lanes);                                                         \
    }
#define LOAD_GATHERED(operand, dtype)                                                       \
    INDEX at[WIDTH];                                                                        \
    STORED(dtype) lanes[WIDTH];                                                             \
    VSTORE(WIDTH, positions_of(space, operand, row, column, count), at);                    \
    UNROLL for (int lane = 0; lane < WIDTH; lane++) lanes[lane] = buffer##operand[at[lane]]; \
    bits = VLOAD(WIDTH, lanes);

#define STORE(access, operand, dtype, value)                            \
    {                                                                   \
        const WIDE(STORED(dtype)) bits = PACK(dtype, WIDTH, value);     \
        STORE_##access(operand, dtype)                                  \
    }
#define STORE_DENSE(operand, dtype) STORE_AT(operand, dtype, row_start(space, operand, row) + column)
#define STORE_RUN(operand, dtype) STORE_AT(operand, dtype, position_of(space, operand, row, column))
#define STORE_AT(operand, dtype, position)                                                  \
    global STORED(dtype)* to = buffer##operand + (INDEX)(position);                         \
    if (GPU_SHAPE && whole) *(global WIDE(STORED(dtype))*)to = bits;                        \
    else if (count == WIDTH) VSTORE(WIDTH, bits, to);                                       \
    else {                                                                                  \
        STORED(dtype) lanes[WIDTH];                                                         \
        VSTORE(WIDTH, bits, lanes);                                                         \
        UNROLL for (INDEX lane = 0; lane < WIDTH; lane++) if (lane < count) to[lane] = lanes[lane]; \
    }
#define STORE_GATHERED(operand, dtype)                                                      \
    INDEX at[WIDTH];                                                                        \
    STORED(dtype) lanes[WIDTH];                                                             \
    VSTORE(WIDTH, positions_of(space, operand, row, column, count), at);                    \
    VSTORE(WIDTH, bits, lanes);                                                             \
    UNROLL for (INDEX lane = 0; lane < WIDTH; lane++) if (lane < count) buffer##operand[at[lane]] = lanes[lane];

#define POSITION(operand, result) \
    const WIDE(long) result = CONVERT(long, WIDTH, positions_of(space, operand, row, column, count));
#define SCALAR(index, dtype, result) \
    const WIDE(VALUE(dtype)) result = (WIDE(VALUE(dtype)))FROM_WORD(dtype, space->scalars[index]);

// The part of the space that this work-group takes, and its place among the tiles.
typedef struct { INDEX row, end_row, column, end_column, down, across; } Tile;

INLINE Tile own_tile(SPACE space) {
    const INDEX group = GROUP_ID, tile_columns = (INDEX)space->tile_vectors * WIDTH;
    Tile tile;
    tile.down = DIVIDE(1, group, space->tiles_across);
    tile.across = group - tile.down * (INDEX)space->tiles_across.size;
    tile.row = tile.down * (INDEX)space->tile_rows;
    tile.end_row = min(tile.row + (INDEX)space->tile_rows, (INDEX)space->rows);
    tile.column = tile.across * tile_columns;
    tile.end_column = min(tile.column + tile_columns, (INDEX)space->columns);
    return tile;
}

// A work-item's place in its group.
#define ITEMS_ACROSS ((INDEX)1 << (uint)space->across_log2)
#define ITEM_ACROSS ((INDEX)get_local_id(0) & (ITEMS_ACROSS - 1))
#define ITEM_DOWN ((INDEX)get_local_id(0) >> (uint)space->across_log2)
