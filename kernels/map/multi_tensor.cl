// Multi-tensor apply: one launch runs a fused expression for several small maps, its members. Each has its own length
// and its own buffers, and they share the scalars. An output may be an input. It follows fused/elementwise.cl.
//
// GPU_STYLE                 1: a group's work-items take the vectors of a tile in turn. 0: a group is one work-item.
// TILE                      The elements that one work-group takes. No tile lies in two members.
// MEMBERS                   The most members, as many as the device's kernel arguments have room for.
// OPERANDS                  The number of a member's inputs and outputs.
// SCALARS                   The number of scalars. At least 1.
// EACH_MEMBER(DO)           DO(member) for each.
// EACH_OPERAND(DO, member)  DO(member, operand, type) for each, with the type of its pointer.

// How a member's inputs lie. Those in neither set of bits are contiguous, as the outputs are.
typedef struct {
    uint broadcast; // a bit for each input that is one element, repeated
    uint permuted;  // a bit for each input that has the three axes below, innermost first
    uint inner_size;
    uint middle_size;
    uint inner_stride;
    uint middle_stride;
    uint outer_stride;
} Reading;

typedef struct {
    uint first_tile; // past every tile, if the member is not used
    uint length;
    Reading reading;
    uint offsets[OPERANDS];
} Member;

typedef struct {
    ulong scalars[SCALARS];
    Member members[MEMBERS];
} Table;

#if GPU_STYLE
#define ATTRIBUTES
#define UNROLL_ON_GPU UNROLL
#define READ_VECTOR(type, pointer) VLOAD(WIDTH, pointer)
#define WRITE_VECTOR(type, value, pointer) VSTORE(WIDTH, value, pointer)
#else
#define ATTRIBUTES __attribute__((reqd_work_group_size(1, 1, 1)))
#define UNROLL_ON_GPU _Pragma("nounroll")
// PoCL's vloadn and vstoren move a vector in several pieces.
#define UNALIGNED(type) struct __attribute__((packed)) { WIDE(type) lanes; }
#define READ_VECTOR(type, pointer) (((const global UNALIGNED(type)*)(pointer))->lanes)
#define WRITE_VECTOR(type, value, pointer) ((global UNALIGNED(type)*)(pointer))->lanes = (value)
#endif

// ---- What the host's `evaluate` is written with. It computes the `count` elements from `at` on. ----

#define POINTER_PARAMETER(member, operand, type) , type buffer##operand
#define POINTER_ARGUMENT(member, operand, type) , buffer##operand
#define EVALUATE_PARAMETERS const Table* table, Reading reading, uint at, uint count EACH_OPERAND(POINTER_PARAMETER, 0)
INLINE void evaluate(EVALUATE_PARAMETERS);

// Where element `at` of an input is.
INLINE uint place_of(Reading reading, int operand, uint at) {
    if (!(reading.permuted >> operand & 1)) return at;
    const uint line = at / reading.inner_size;
    const uint plane = line / reading.middle_size;
    const uint in_line = REST(at, reading.inner_size);
    const uint in_plane = REST(line, reading.middle_size);
    return in_line * reading.inner_stride + in_plane * reading.middle_stride + plane * reading.outer_stride;
}

// Declares `bits`, as they are stored. Lanes past the end repeat the last element.
#define LOAD(operand, dtype, bits)                                                                \
    WIDE(STORED(dtype)) bits;                                                                     \
    if (reading.broadcast >> operand & 1) {                                                       \
        bits = (WIDE(STORED(dtype)))buffer##operand[0];                                           \
    } else if (count == WIDTH && !(reading.permuted >> operand & 1)) {                            \
        bits = READ_VECTOR(STORED(dtype), buffer##operand + at);                                  \
    } else {                                                                                      \
        STORED(dtype) lanes[WIDTH];                                                               \
        UNROLL_ON_GPU for (uint lane = 0; lane < WIDTH; lane++)                                   \
            lanes[lane] = buffer##operand[place_of(reading, operand, at + min(lane, count - 1))]; \
        bits = FROM_LANES(STORED(dtype), WIDTH, lanes);                                           \
    }

#define STORE(operand, dtype, bits)                                             \
    if (count == WIDTH) {                                                       \
        WRITE_VECTOR(STORED(dtype), bits, buffer##operand + at);                \
    } else {                                                                    \
        STORED(dtype) lanes[WIDTH];                                             \
        TO_LANES(STORED(dtype), WIDTH, bits, lanes)                             \
        UNROLL_ON_GPU for (uint lane = 0; lane < WIDTH; lane++)                 \
            if (lane < count) buffer##operand[at + lane] = lanes[lane];         \
    }

// ---- The kernel. OpenCL C 1.2 has no table of pointers, so each is a parameter, such as `buffer2_of_5`. ----

#define MEMBER_PARAMETER(member, operand, type) , type buffer##operand##_of_##member
#define MEMBER_PARAMETERS(member) EACH_OPERAND(MEMBER_PARAMETER, member)
#define DECLARE_POINTER(member, operand, type) type buffer##operand = buffer##operand##_of_0;
#define TAKE_POINTER(member, operand, type) \
    buffer##operand = buffer##operand##_of_##member + table.members[member].offsets[operand];

// Every index into the table is a constant, since any other makes a GPU copy the table to private memory.
#define TAKE_IF_REACHED(member)                                   \
    if (tile >= table.members[member].first_tile) {               \
        first = (tile - table.members[member].first_tile) * TILE; \
        length = table.members[member].length;                    \
        reading = table.members[member].reading;                  \
        EACH_OPERAND(TAKE_POINTER, member)                        \
    }

kernel ATTRIBUTES void multi_tensor(const Table table EACH_MEMBER(MEMBER_PARAMETERS)) {
#if !GPU_STYLE
    ALONE;
#endif
    // 1. Find this tile's member: the last that does not start after it.
    const uint tile = GROUP_ID;
    uint first = 0;
    uint length = 0;
    Reading reading = table.members[0].reading;
    EACH_OPERAND(DECLARE_POINTER, 0)
    EACH_MEMBER(TAKE_IF_REACHED)

    // 2. Compute the tile.
    const uint end = min(first + TILE, length);
    for (uint at = first + get_local_id(0) * WIDTH; at < end; at += get_local_size(0) * WIDTH)
        evaluate(&table, reading, at, min(end - at, (uint)WIDTH) EACH_OPERAND(POINTER_ARGUMENT, 0));
}
