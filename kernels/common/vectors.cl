// Reads and writes a line of elements a vector at a time, for kernels that have no fused expression.
//
// GPU_STYLE  1 if work-items are many and small, and 0 if each takes a long stretch alone.
// WIDTH      The elements in a vector: 2, 4, 8 or 16.
//
// A line is the `length` elements from position `start` of a buffer. A vector starts at `column` of it, and may hang
// over either end. A GPU moves it in one access if it is whole and aligned.

#define WIDE(type) VECTOR(type, WIDTH)

// Whether the vector at `column` can move in one access.
#define IS_WHOLE(start, column, length) \
    ((column) >= 0 && (column) + WIDTH <= (length) && (!GPU_STYLE || ((uint)(start) + (column)) % WIDTH == 0))

// Defines `name`, which gives elements of `dtype` as `type`, with `padding` in the lanes outside the line.
#define DEFINE_LOAD(name, dtype, type)                                                                              \
    INLINE WIDE(type) name(const global STORED(dtype)* buffer, ulong start, int column, int length, type padding) { \
        const global STORED(dtype)* line = buffer + start;                                                          \
        if (IS_WHOLE(start, column, length)) {                                                                      \
            const WIDE(STORED(dtype)) bits =                                                                        \
                GPU_STYLE ? READ_ALIGNED(STORED(dtype), WIDTH, line + column) : VLOAD(WIDTH, line + column);        \
            return CONVERT(type, WIDTH, UNPACK(dtype, WIDTH, bits));                                                \
        }                                                                                                           \
        type lanes[WIDTH];                                                                                          \
        UNROLL for (int lane = 0; lane < WIDTH; lane++)                                                             \
            lanes[lane] =                                                                                           \
                (uint)(column + lane) < (uint)length ? (type)UNPACK(dtype, 1, line[column + lane]) : padding;       \
        return FROM_LANES(type, WIDTH, lanes);                                                                      \
    }

// Defines `name`, which rounds values to `dtype` and stores the lanes inside the line.
#define DEFINE_STORE(name, dtype)                                                                                    \
    INLINE void name(global STORED(dtype)* buffer, ulong start, int column, int length, WIDE(VALUE(dtype)) values) { \
        global STORED(dtype)* line = buffer + start;                                                                 \
        const WIDE(STORED(dtype)) bits = PACK(dtype, WIDTH, values);                                                 \
        if (!IS_WHOLE(start, column, length)) {                                                                      \
            STORED(dtype) lanes[WIDTH];                                                                              \
            TO_LANES(STORED(dtype), WIDTH, bits, lanes)                                                              \
            UNROLL for (int lane = 0; lane < WIDTH; lane++)                                                          \
                if ((uint)(column + lane) < (uint)length) line[column + lane] = lanes[lane];                         \
        } else if (GPU_STYLE) {                                                                                      \
            WRITE_ALIGNED(STORED(dtype), WIDTH, bits, line + column);                                                \
        } else {                                                                                                     \
            VSTORE(WIDTH, bits, line + column);                                                                      \
        }                                                                                                            \
    }

// One level of a tree reduction. NVIDIA's compiler would not unroll a loop over the levels, and would leave the lanes
// in memory.
#define COMBINE_HALVES(COMBINE, part)                      \
    UNROLL for (int lane = 0; lane < WIDTH / part; lane++) \
        lanes[lane] = COMBINE(lanes[lane], lanes[lane + WIDTH / part]);

// Defines `name`, a tree reduction of a vector's lanes with `COMBINE(x, y)`.
#define DEFINE_REDUCE_LANES(name, type, COMBINE) \
    INLINE type name(WIDE(type) values) {        \
        type lanes[WIDTH];                       \
        TO_LANES(type, WIDTH, values, lanes)     \
        COMBINE_HALVES(COMBINE, 2)               \
        COMBINE_HALVES(COMBINE, 4)               \
        COMBINE_HALVES(COMBINE, 8)               \
        COMBINE_HALVES(COMBINE, 16)              \
        return lanes[0];                         \
    }
