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

typedef struct {
    uint first_tile; // past every tile, if the member is not used
    uint length;
    uint broadcast;  // a bit for each input that is one element, repeated; other operands are contiguous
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
#define EVALUATE_PARAMETERS const Table* table, uint broadcast, uint at, uint count EACH_OPERAND(POINTER_PARAMETER, 0)
INLINE void evaluate(EVALUATE_PARAMETERS);

// Declares `bits`, as they are stored. Lanes past the end repeat the last element.
#define LOAD(operand, dtype, bits)                                              \
    WIDE(STORED(dtype)) bits;                                                   \
    if (broadcast >> operand & 1) {                                             \
        bits = (WIDE(STORED(dtype)))buffer##operand[0];                         \
    } else if (count == WIDTH) {                                                \
        bits = READ_VECTOR(STORED(dtype), buffer##operand + at);                \
    } else {                                                                    \
        STORED(dtype) lanes[WIDTH];                                             \
        UNROLL_ON_GPU for (uint lane = 0; lane < WIDTH; lane++)                 \
            lanes[lane] = buffer##operand[at + min(lane, count - 1)];           \
        bits = FROM_LANES(STORED(dtype), WIDTH, lanes);                         \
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
        broadcast = table.members[member].broadcast;              \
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
    uint broadcast = 0;
    EACH_OPERAND(DECLARE_POINTER, 0)
    EACH_MEMBER(TAKE_IF_REACHED)

    // 2. Compute the tile.
    const uint end = min(first + TILE, length);
    for (uint at = first + get_local_id(0) * WIDTH; at < end; at += get_local_size(0) * WIDTH)
        evaluate(&table, broadcast, at, min(end - at, (uint)WIDTH) EACH_OPERAND(POINTER_ARGUMENT, 0));
}
