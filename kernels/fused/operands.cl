// The statements with which a fused expression reads and writes its operands, `buffer0`, `buffer1` and so on.
//
// They work where these are in scope: `space`, `row`, `column`, the `count` of columns to take, and `whole`, which
// promises that `count` is WIDTH and that the space is aligned. `access` is a constant, or the field of the Space.

#if GPU_STYLE
#define READ_UNALIGNED(type, pointer) VLOAD(WIDTH, pointer)
#define WRITE_UNALIGNED(type, value, pointer) VSTORE(WIDTH, value, pointer)
#define IN_PLACE(access) (access <= RUN)
#define ALONG(access, operand) (access == DENSE ? column : column_distance(space, operand, column))
#else
// PoCL's vloadn and vstoren move a vector in several pieces.
#define READ_UNALIGNED(type, pointer) (((const global PASTE(Unaligned_, type)*)(pointer))->lanes)
#define WRITE_UNALIGNED(type, value, pointer) ((global PASTE(Unaligned_, type)*)(pointer))->lanes = (value)
// The time to build grows with the branches and loops of each operand, so runs are left to the shared functions.
#define IN_PLACE(access) (access == DENSE)
#define ALONG(access, operand) column
#endif

// Gathering and scattering suit any access, and any count.
#define DEFINE_ACCESS(type)                                                                                        \
    typedef struct __attribute__((packed)) { WIDE(type) lanes; } Unaligned_##type;                                 \
    SHARED WIDE(type) gather_##type(SPACE space, int operand, const global type* buffer, INDEX start,              \
                                    INDEX column, INDEX count) {                                                   \
        INDEX at[WIDTH];                                                                                           \
        type lanes[WIDTH];                                                                                         \
        const bool is_even = !GPU_STYLE && count == WIDTH && INNER_COLUMN_AXES == 0;                               \
        if (is_even) TO_LANES(INDEX, WIDTH, start + (column + LANES) * space->operands[operand].column_stride, at) \
        else TO_LANES(INDEX, WIDTH, start + column_distances(space, operand, column, count), at)                   \
        if (!GPU_STYLE && count == WIDTH && space->operands[operand].access == RUN)                                \
            return READ_UNALIGNED(type, buffer + at[0]);                                                           \
        UNROLL for (int lane = 0; lane < WIDTH; lane++) lanes[lane] = buffer[at[lane]];                            \
        return FROM_LANES(type, WIDTH, lanes);                                                                     \
    }                                                                                                              \
    SHARED void scatter_##type(SPACE space, int operand, global type* buffer, INDEX start, INDEX column,           \
                               INDEX count, WIDE(type) bits) {                                                     \
        INDEX at[WIDTH];                                                                                           \
        type lanes[WIDTH];                                                                                         \
        TO_LANES(INDEX, WIDTH, start + column_distances(space, operand, column, count), at)                        \
        TO_LANES(type, WIDTH, bits, lanes)                                                                         \
        SHORT_LOOP for (int lane = 0; lane < WIDTH; lane++) if (lane < count) buffer[at[lane]] = lanes[lane];      \
    }

#ifdef cl_khr_fp64
#define EACH_FLOAT_TYPE(DO) DO(float) DO(double)
#else
#define EACH_FLOAT_TYPE(DO) DO(float)
#endif
#define EACH_STORED_TYPE(DO) DO(uchar) DO(char) DO(ushort) DO(short) DO(uint) DO(int) DO(ulong) DO(long) EACH_FLOAT_TYPE(DO)
EACH_STORED_TYPE(DEFINE_ACCESS)

// The bytes that a CPU asks for in advance, since its own prefetcher stops at the end of each page.
#define AHEAD 2048

#define VECTOR_AT(access, operand) (buffer##operand + (INDEX)(start + ALONG(access, operand)))

#define LOAD(access, operand, dtype, result)                                                                           \
    WIDE(VALUE(dtype)) result;                                                                                         \
    {                                                                                                                  \
        const INDEX start = row->starts[operand];                                                                      \
        WIDE(STORED(dtype)) bits;                                                                                      \
        if (!GPU_STYLE) PREFETCH(VECTOR_AT(access, operand) + AHEAD / sizeof(STORED(dtype)));                          \
        if (whole && IN_PLACE(access)) bits = READ_ALIGNED(STORED(dtype), WIDTH, VECTOR_AT(access, operand));          \
        else if (IN_PLACE(access) && count == WIDTH) bits = READ_UNALIGNED(STORED(dtype), VECTOR_AT(access, operand)); \
        else if (access == UNIFORM) bits = (WIDE(STORED(dtype)))buffer##operand[start];                                \
        else bits = PASTE(gather_, STORED(dtype))(space, operand, buffer##operand, start, column, count);              \
        result = UNPACK(dtype, WIDTH, bits);                                                                           \
    }

// For an input that would be gathered again and again from the same places, such as the mean of each colour.
#define LOAD_KEPT(number, operand, dtype, result)                                                                      \
    WIDE(VALUE(dtype)) result;                                                                                         \
    {                                                                                                                  \
        WIDE(STORED(dtype))* const bits = (WIDE(STORED(dtype))*)row->kept[number] + row->slot;                         \
        if (row->is_new)                                                                                               \
            *bits = PASTE(gather_, STORED(dtype))(space, operand, buffer##operand, row->starts[operand], column, count); \
        result = UNPACK(dtype, WIDTH, *bits);                                                                          \
    }

// For one whose places repeat their pattern further on, such as the length of each point. The pattern is what is kept.
#define LOAD_BY_PATTERN(number, operand, dtype, result)                                                                \
    WIDE(VALUE(dtype)) result;                                                                                         \
    {                                                                                                                  \
        INDEX* const at = (INDEX*)row->kept[number] + row->slot * WIDTH;                                               \
        const INDEX start = row->starts[operand], lap = start + row->lap * space->operands[operand].column_stride;     \
        STORED(dtype) lanes[WIDTH];                                                                                    \
        if (row->is_new) TO_LANES(INDEX, WIDTH, column_distances(space, operand, column, count), at)                   \
        WIDE(STORED(dtype)) bits;                                                                                      \
        if (count == WIDTH) {                                                                                          \
            UNROLL for (int lane = 0; lane < WIDTH; lane++) lanes[lane] = buffer##operand[(INDEX)(lap + at[lane])];    \
            bits = FROM_LANES(STORED(dtype), WIDTH, lanes);                                                            \
        } else bits = PASTE(gather_, STORED(dtype))(space, operand, buffer##operand, start, column, count);            \
        result = UNPACK(dtype, WIDTH, bits);                                                                           \
    }

#define STORE(access, operand, dtype, value)                                                                           \
    {                                                                                                                  \
        const INDEX start = row->starts[operand];                                                                      \
        const WIDE(STORED(dtype)) bits = PACK(dtype, WIDTH, value);                                                    \
        if (whole && IN_PLACE(access)) WRITE_ALIGNED(STORED(dtype), WIDTH, bits, VECTOR_AT(access, operand));          \
        else if (IN_PLACE(access) && count == WIDTH) WRITE_UNALIGNED(STORED(dtype), bits, VECTOR_AT(access, operand)); \
        else PASTE(scatter_, STORED(dtype))(space, operand, buffer##operand, start, column, count, bits);              \
    }

// Under padding a position can be negative.
#define POSITION(operand, result)                  \
    const WIDE(long) result = CONVERT(long, WIDTH, \
        AS(SIGNED_INDEX, WIDTH, row->starts[operand] + column_distances(space, operand, column, count)));

#define SCALAR(index, dtype, result) \
    const WIDE(VALUE(dtype)) result = (WIDE(VALUE(dtype)))FROM_WORD(dtype, space->scalars[index]);
