// The statements with which a fused expression reads where the columns are pairs of neighbours, as in `rope`. They
// follow operands.cl, and have the same scope.
//
// The columns then have two axes, of which the inner has the size 2, and WIDTH is even. The operands here are GATHERED,
// but a whole vector of them is one contiguous read and a shuffle.

// Defines `result`, whose lane number `lane` is element `element` of the `elements` from `first` on.
#define LOAD_SHUFFLED(operand, dtype, result, first, elements, element)                                        \
    WIDE(VALUE(dtype)) result;                                                                                 \
    {                                                                                                          \
        const INDEX start = row->starts[operand];                                                              \
        WIDE(STORED(dtype)) bits;                                                                              \
        if (count == WIDTH) {                                                                                  \
            const global STORED(dtype)* const from = buffer##operand + (INDEX)(start + first);                 \
            STORED(dtype) stored[elements];                                                                    \
            STORED(dtype) lanes[WIDTH];                                                                        \
            TO_LANES(STORED(dtype), elements, READ_ELEMENTS(STORED(dtype), elements, from), stored)            \
            UNROLL for (int lane = 0; lane < WIDTH; lane++) lanes[lane] = stored[element];                     \
            bits = FROM_LANES(STORED(dtype), WIDTH, lanes);                                                    \
        } else {                                                                                               \
            bits = GATHER(dtype, operand, start);                                                              \
        }                                                                                                      \
        result = UNPACK(dtype, WIDTH, bits);                                                                   \
    }

#if GPU_STYLE
#define READ_ELEMENTS(type, elements, pointer) VLOAD(elements, pointer)
#else
// PoCL's vloadn moves a vector in several pieces.
#define READ_ELEMENTS(type, elements, pointer) \
    (((const global struct __attribute__((packed)) { VECTOR(type, elements) lanes; }*)(pointer))->lanes)
#endif

#define HALF_OF_2 1
#define HALF_OF_4 2
#define HALF_OF_8 4
#define HALF_OF_16 8

// Elements 1, 0, 3, 2 and so on. The row starts at element 1.
#define LOAD_SWAPPED(operand, dtype, result) LOAD_SHUFFLED(operand, dtype, result, column - 1, WIDTH, lane ^ 1)

// Elements 0, 0, 1, 1 and so on.
#define LOAD_DOUBLED(operand, dtype, result) \
    LOAD_SHUFFLED(operand, dtype, result, column / 2, PASTE(HALF_OF_, WIDTH), lane / 2)

// POSITION, with no division to find each lane's pair.
#define POSITION_IN_PAIRS(operand, result)                                                                \
    const WIDE(long) result = CONVERT(long, WIDTH, AS(SIGNED_INDEX, WIDTH,                                \
        row->starts[operand] + (LANES & (INDEX)1) * space->operands[operand].inner_strides[0] +           \
        (column / 2 + LANES / (INDEX)2) * space->operands[operand].column_stride));
