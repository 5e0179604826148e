// The statements with which a fused expression reads under padding. They follow operands.cl, and have the same scope.
//
// Say that an axis of 5 is padded by reflection. Its coordinate -2 then stands for 2, which is 4 further on. OVERHANG
// gives such distances, and LOAD_MOVED loads from that much further on. Away from the edges the distances are zero, and
// both find with one test that there is nothing to do.
//
// Each padded axis is an operand with no buffer, whose position is the coordinate in the tensor before padding.

// Which element stands in for a coordinate outside the axis.
#define NEAREST 0
#define REFLECT 1
#define CIRCULAR 2

#define COORDINATES WIDE(SIGNED_INDEX)

// The distance from each lane's coordinate to the one from 0 to `last` that stands in for it.
INLINE_ON_GPU COORDINATES overhangs(SPACE space, int operand, INDEX start, INDEX column, INDEX count,
                                    SIGNED_INDEX last, int wrap) {
    const COORDINATES at = AS(SIGNED_INDEX, WIDTH, start + column_distances(space, operand, column, count));
    const COORDINATES below = min(at, (COORDINATES)0);
    const COORDINATES above = max(at - last, (COORDINATES)0);
    if (wrap == CIRCULAR) return -(max(below, (COORDINATES)(-1)) + min(above, (COORDINATES)1)) * (last + 1);
    return (below + above) * (SIGNED_INDEX)(wrap == REFLECT ? -2 : -1);
}

// The size of the axis is scalar number `scalar`.
#define OVERHANG(operand, scalar, wrap, dtype, result)                                                              \
    WIDE(VALUE(dtype)) result = 0;                                                                                  \
    {                                                                                                               \
        const INDEX size = space->scalars[scalar];                                                                  \
        const INDEX stride = space->operands[operand].column_stride;                                                \
        const INDEX start = row->starts[operand];                                                                   \
        const INDEX first = start + column * stride;                                                                \
        if (INNER_COLUMN_AXES != 0 || first >= size || first + (count - 1) * stride >= size)                        \
            result = CONVERT(VALUE(dtype), WIDTH, overhangs(space, operand, start, column, count, size - 1, wrap)); \
    }

// Defines `gather_moved_TYPE`, a gather in which each lane has a start of its own.
#define DEFINE_MOVED(type)                                                                            \
    INLINE_ON_GPU WIDE(type) gather_moved_##type(SPACE space, int operand, const global type* buffer, \
                                                 WIDE(INDEX) starts, INDEX column, INDEX count) {     \
        INDEX at[WIDTH];                                                                              \
        type lanes[WIDTH];                                                                            \
        TO_LANES(INDEX, WIDTH, starts + column_distances(space, operand, column, count), at)          \
        UNROLL for (int lane = 0; lane < WIDTH; lane++) lanes[lane] = buffer[at[lane]];               \
        return FROM_LANES(type, WIDTH, lanes);                                                        \
    }
EACH_STORED_TYPE(DEFINE_MOVED)

// Whether any distance is not zero. PoCL's `any` would branch on each lane.
INLINE bool moves_any(WIDE(INDEX) distances) {
    INDEX lanes[WIDTH];
    INDEX either = 0;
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
