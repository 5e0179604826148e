// The statements with which a fused expression reads and writes its operands. It follows space.cl.
//
// The host writes them into `evaluate`, where these are in scope:
//
//   space, row  The Space, and the Row that is being computed.
//   column      The first column of the vector.
//   count       How many of its lanes are inside the row.
//   whole       A promise that `count` is WIDTH and that the space is aligned.
//   buffer0...  The operands' pointers.
//
// A statement with a `result` declares it. An `access` is one of DENSE, RUN, UNIFORM and GATHERED, as a constant or as
// the field of the Space.

// IS_CONTIGUOUS says whether a vector moves in one access, and ALONG gives its distance from the row's start.
#if GPU_STYLE
#define READ_UNALIGNED(type, pointer) VLOAD(WIDTH, pointer)
#define WRITE_UNALIGNED(type, value, pointer) VSTORE(WIDTH, value, pointer)
#define IS_CONTIGUOUS(access) (access <= RUN)
#define ALONG(access, operand) (access == DENSE ? column : column_distance(space, operand, column))
#else
// PoCL's vloadn and vstoren move a vector in several pieces.
#define READ_UNALIGNED(type, pointer) (((const global PASTE(Unaligned_, type)*)(pointer))->lanes)
#define WRITE_UNALIGNED(type, value, pointer) ((global PASTE(Unaligned_, type)*)(pointer))->lanes = (value)

// The time to build grows with the branches and loops of each operand, so a RUN is left to `gather` and `scatter`.
#define IS_CONTIGUOUS(access) (access == DENSE)
#define ALONG(access, operand) column
#endif

// Defines `gather_TYPE` and `scatter_TYPE`, which move a vector a lane at a time. They suit any access and any count.
#define DEFINE_ACCESS(type)                                                                                      \
    typedef struct __attribute__((packed)) { WIDE(type) lanes; } Unaligned_##type;                               \
    INLINE_ON_GPU WIDE(type) gather_##type(SPACE space, int operand, const global type* buffer, INDEX start,     \
                                           INDEX column, INDEX count) {                                          \
        INDEX at[WIDTH];                                                                                         \
        type lanes[WIDTH];                                                                                       \
        const bool is_strided = !GPU_STYLE && count == WIDTH && INNER_COLUMN_AXES == 0;                          \
        if (is_strided)                                                                                          \
            TO_LANES(INDEX, WIDTH, start + (column + LANES) * space->operands[operand].column_stride, at)        \
        else                                                                                                     \
            TO_LANES(INDEX, WIDTH, start + column_distances(space, operand, column, count), at)                  \
        if (!GPU_STYLE && count == WIDTH && space->operands[operand].access == RUN)                              \
            return READ_UNALIGNED(type, buffer + at[0]);                                                         \
        UNROLL for (int lane = 0; lane < WIDTH; lane++) lanes[lane] = buffer[at[lane]];                          \
        return FROM_LANES(type, WIDTH, lanes);                                                                   \
    }                                                                                                            \
    INLINE_ON_GPU void scatter_##type(SPACE space, int operand, global type* buffer, INDEX start, INDEX column,  \
                                      INDEX count, WIDE(type) bits) {                                            \
        INDEX at[WIDTH];                                                                                         \
        type lanes[WIDTH];                                                                                       \
        TO_LANES(INDEX, WIDTH, start + column_distances(space, operand, column, count), at)                      \
        TO_LANES(type, WIDTH, bits, lanes)                                                                       \
        UNROLL_ON_GPU for (int lane = 0; lane < WIDTH; lane++) if (lane < count) buffer[at[lane]] = lanes[lane]; \
    }

#ifdef cl_khr_fp64
#define EACH_FLOAT_TYPE(DO) DO(float) DO(double)
#else
#define EACH_FLOAT_TYPE(DO) DO(float)
#endif
#define EACH_STORED_TYPE(DO) \
    DO(uchar) DO(char) DO(ushort) DO(short) DO(uint) DO(int) DO(ulong) DO(long) EACH_FLOAT_TYPE(DO)
EACH_STORED_TYPE(DEFINE_ACCESS)

// How far ahead a CPU prefetches. Its own prefetcher stops at the end of each page.
#define PREFETCH_BYTES 2048

#define VECTOR_AT(access, operand) (buffer##operand + (INDEX)(start + ALONG(access, operand)))
#define GATHER(dtype, operand, start) \
    PASTE(gather_, STORED(dtype))(space, operand, buffer##operand, start, column, count)

#define LOAD(access, operand, dtype, result)                                                           \
    WIDE(VALUE(dtype)) result;                                                                         \
    {                                                                                                  \
        const INDEX start = row->starts[operand];                                                      \
        WIDE(STORED(dtype)) bits;                                                                      \
        if (!GPU_STYLE) PREFETCH(VECTOR_AT(access, operand) + PREFETCH_BYTES / sizeof(STORED(dtype))); \
        if (whole && IS_CONTIGUOUS(access))                                                            \
            bits = READ_ALIGNED(STORED(dtype), WIDTH, VECTOR_AT(access, operand));                     \
        else if (IS_CONTIGUOUS(access) && count == WIDTH)                                              \
            bits = READ_UNALIGNED(STORED(dtype), VECTOR_AT(access, operand));                          \
        else if (access == UNIFORM)                                                                    \
            bits = (WIDE(STORED(dtype)))buffer##operand[start];                                        \
        else                                                                                           \
            bits = GATHER(dtype, operand, start);                                                      \
        result = UNPACK(dtype, WIDTH, bits);                                                           \
    }

// In `image - means`, with a mean for each of three colours, the vectors of `means` repeat after every third one. For
// such an input the CPU style gathers one period of vectors, and keeps their values in cache number `number`.
#define LOAD_CACHED_VALUES(number, operand, dtype, result)                                      \
    WIDE(VALUE(dtype)) result;                                                                  \
    {                                                                                           \
        WIDE(STORED(dtype))* const bits = (WIDE(STORED(dtype))*)row->cache[number] + row->slot; \
        if (row->is_new) *bits = GATHER(dtype, operand, row->starts[operand]);                  \
        result = UNPACK(dtype, WIDTH, *bits);                                                   \
    }

// In `points / lengths`, with a length for each three coordinates, the lanes read lengths 0, 0, 0, 1, 1, 1 and so on.
// The values never repeat, but the offsets do, from a later start. For such an input the cache holds the offsets.
#define LOAD_CACHED_OFFSETS(number, operand, dtype, result)                                                          \
    WIDE(VALUE(dtype)) result;                                                                                       \
    {                                                                                                                \
        INDEX* const at = (INDEX*)row->cache[number] + row->slot * WIDTH;                                            \
        const INDEX start = row->starts[operand];                                                                    \
        const INDEX base = start + row->period_start * space->operands[operand].column_stride;                       \
        STORED(dtype) lanes[WIDTH];                                                                                  \
        if (row->is_new) TO_LANES(INDEX, WIDTH, column_distances(space, operand, column, count), at)                 \
        WIDE(STORED(dtype)) bits;                                                                                    \
        if (count == WIDTH) {                                                                                        \
            UNROLL for (int lane = 0; lane < WIDTH; lane++) lanes[lane] = buffer##operand[(INDEX)(base + at[lane])]; \
            bits = FROM_LANES(STORED(dtype), WIDTH, lanes);                                                          \
        } else {                                                                                                     \
            bits = GATHER(dtype, operand, start);                                                                    \
        }                                                                                                            \
        result = UNPACK(dtype, WIDTH, bits);                                                                         \
    }

#define STORE(access, operand, dtype, value)                                                             \
    {                                                                                                    \
        const INDEX start = row->starts[operand];                                                        \
        const WIDE(STORED(dtype)) bits = PACK(dtype, WIDTH, value);                                      \
        if (whole && IS_CONTIGUOUS(access))                                                              \
            WRITE_ALIGNED(STORED(dtype), WIDTH, bits, VECTOR_AT(access, operand));                       \
        else if (IS_CONTIGUOUS(access) && count == WIDTH)                                                \
            WRITE_UNALIGNED(STORED(dtype), bits, VECTOR_AT(access, operand));                            \
        else                                                                                             \
            PASTE(scatter_, STORED(dtype))(space, operand, buffer##operand, start, column, count, bits); \
    }

// The elements' positions in an operand that has no buffer, as `arange` needs. Under padding they can be negative.
#define POSITION(operand, result)                  \
    const WIDE(long) result = CONVERT(long, WIDTH, \
        AS(SIGNED_INDEX, WIDTH, row->starts[operand] + column_distances(space, operand, column, count)));

#define SCALAR(index, dtype, result) \
    const WIDE(VALUE(dtype)) result = (WIDE(VALUE(dtype)))FROM_WORD(dtype, space->scalars[index]);
