// The statements with which a fused expression reads under padding. They follow operands.cl, and have the same scope.
//
// A padded axis is an operand with no buffer, whose position is the coordinate along the tensor that was padded.
// OVERHANG gives what brings that coordinate inside, and LOAD_MOVED loads from that much further on. Away from the edges
// both find with one test that there is nothing to do.

#define NEAREST 0
#define REFLECT 1
#define CIRCULAR 2

#define COORDINATES WIDE(SIGNED_INDEX)

SHARED COORDINATES overhangs(SPACE space, int operand, INDEX start, INDEX column, INDEX count, SIGNED_INDEX last, int wrap) {
    const COORDINATES at = AS(SIGNED_INDEX, WIDTH, start + column_distances(space, operand, column, count));
    const COORDINATES below = min(at, (COORDINATES)0), above = max(at - last, (COORDINATES)0);
    if (wrap == CIRCULAR) return -(max(below, (COORDINATES)(-1)) + min(above, (COORDINATES)1)) * (last + 1);
    return (below + above) * (SIGNED_INDEX)(wrap == REFLECT ? -2 : -1);
}

#define OVERHANG(operand, scalar, wrap, dtype, result)                                                              \
    WIDE(VALUE(dtype)) result = 0;                                                                                  \
    {                                                                                                               \
        const INDEX size = space->scalars[scalar], stride = space->operands[operand].column_stride;                 \
        const INDEX start = row->starts[operand], first = start + column * stride;                                  \
        if (INNER_COLUMN_AXES != 0 || first >= size || first + (count - 1) * stride >= size)                        \
            result = CONVERT(VALUE(dtype), WIDTH, overhangs(space, operand, start, column, count, size - 1, wrap)); \
    }

#define DEFINE_MOVED(type)                                                                                         \
    SHARED WIDE(type) gather_moved_##type(SPACE space, int operand, const global type* buffer, WIDE(INDEX) starts, \
                                          INDEX column, INDEX count) {                                             \
        INDEX at[WIDTH];                                                                                           \
        type lanes[WIDTH];                                                                                         \
        TO_LANES(INDEX, WIDTH, starts + column_distances(space, operand, column, count), at)                       \
        UNROLL for (int lane = 0; lane < WIDTH; lane++) lanes[lane] = buffer[at[lane]];                            \
        return FROM_LANES(type, WIDTH, lanes);                                                                     \
    }
EACH_STORED_TYPE(DEFINE_MOVED)

// PoCL's `any` branches on each lane.
INLINE bool moves_any(WIDE(INDEX) distances) {
    INDEX lanes[WIDTH], either = 0;
    TO_LANES(INDEX, WIDTH, distances, lanes)
    UNROLL for (int lane = 0; lane < WIDTH; lane++) either |= lanes[lane];
    return either != 0;
}

#define LOAD_MOVED(access, operand, dtype, by, result)                                                   \
    WIDE(VALUE(dtype)) result;                                                                           \
    if (moves_any(CONVERT(INDEX, WIDTH, by))) {                                                          \
        const WIDE(INDEX) starts = row->starts[operand] + CONVERT(INDEX, WIDTH, by);                     \
        const WIDE(STORED(dtype)) bits =                                                                 \
            PASTE(gather_moved_, STORED(dtype))(space, operand, buffer##operand, starts, column, count); \
        result = UNPACK(dtype, WIDTH, bits);                                                             \
    } else {                                                                                             \
        LOAD(access, operand, dtype, unmoved)                                                            \
        result = unmoved;                                                                                \
    }
