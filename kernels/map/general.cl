// The general map: an interpreter that takes a fused expression as data, so that one program serves them all. It gives
// the bits that the expression's own program would, since each operation is the same text. It follows fused/padding.cl.
//
// The host compiles the expression into instructions for a register machine. A register holds WIDTH lanes of 32 or 64
// bits. An element of a narrower dtype is loaded and stored as its bits, and an operation unpacks or packs those.
//
// GPU_STYLE      1: each work-item takes one element, and its registers are in local memory, since a private array
//                with a varying index would spill. 0: a group is one work-item, which loops.
// MAX_REGISTERS  The most that an expression can need.
// OPCODE_...     The number of each instruction that is not an operation.

typedef struct {
    // A scalar's word, or the size of a padded axis.
    ulong word;
    ushort opcode;
    // Registers.
    uchar result;
    uchar x;
    uchar y;
    uchar z;
    // A place among the Space's operands.
    ushort operand;
    // For a load or a store: a place among the kernel's buffers, and the size of an element.
    uint buffer;
    uint bytes;
} Instruction;

typedef union {
    WIDE(uint) narrow;
    WIDE(ulong) wide;
} Register;

#if GPU_STYLE
#define REGISTERS local Register*
#define REGISTER(number) (registers + (number) * get_local_size(0))
#else
#define REGISTERS Register*
#define REGISTER(number) (registers + (number))
#endif

// Read and write a register as a value type.
#define GET(type, from) AS(type, WIDTH, (from)->PASTE(PART_OF_, UNSIGNED(type)))
#define PUT(type, to, value) (to)->PASTE(PART_OF_, UNSIGNED(type)) = AS(UNSIGNED(type), WIDTH, value)
#define PART_OF_uint narrow
#define PART_OF_ulong wide

// The operations between the bits of a narrow dtype and its values.
#define UNPACK_REGISTER(dtype) \
    PUT(VALUE(dtype), result, UNPACK(dtype, WIDTH, CONVERT(STORED(dtype), WIDTH, first->narrow)))
#define PACK_REGISTER(dtype) result->narrow = CONVERT(uint, WIDTH, PACK(dtype, WIDTH, GET(VALUE(dtype), first)))

// The host defines this at the end of the program, with a case for each operation.
INLINE void operate(uint opcode, REGISTERS result, REGISTERS first, REGISTERS second, REGISTERS third);

// Runs `statement` with `Bits` as the unsigned type of so many bytes, and `part` as the part of a register for those.
#define BY_SIZE(bytes, STATEMENT)               \
    if (bytes == 4) STATEMENT(uint, uint);      \
    else if (bytes == 2) STATEMENT(ushort, uint); \
    else if (bytes == 1) STATEMENT(uchar, uint);  \
    else STATEMENT(ulong, ulong)

#define READ_LANE(Bits, Lane) ((LANE_SPACE Lane*)held)[lane] = ((const global Bits*)buffer)[at[lane]]
#define WRITE_LANE(Bits, Lane) ((global Bits*)buffer)[at[lane]] = ((LANE_SPACE Lane*)held)[lane]
#define READ_VECTOR(Bits, Lane) \
    held->PART_OF_##Lane = CONVERT(Lane, WIDTH, READ_UNALIGNED(Bits, (const global Bits*)buffer + first))
#define WRITE_VECTOR(Bits, Lane) \
    WRITE_UNALIGNED(Bits, CONVERT(Bits, WIDTH, held->PART_OF_##Lane), (global Bits*)buffer + first)
#define READ_ONE(Bits, Lane) held->PART_OF_##Lane = (WIDE(Lane))(((const global Bits*)buffer)[first])

// Loads `count` columns of an operand into the register `held`, or stores them from it. Each lane of a load under
// padding is `moved` by its own distance.
INLINE void transfer(SPACE space, int operand, global uchar* buffer, uint bytes, INDEX start, INDEX column, INDEX count,
                     WIDE(INDEX) moved, bool is_moved, bool stores, REGISTERS held) {
#if GPU_STYLE
    const INDEX first = start + column_distance(space, operand, column) + moved;
    if (stores) {
        BY_SIZE(bytes, WRITE_VECTOR);
    } else {
        BY_SIZE(bytes, READ_ONE);
    }
#else
#define LANE_SPACE private
    const INDEX access = space->operands[operand].access;
    if (!is_moved && access != GATHERED && count == WIDTH) {
        const INDEX first = start + (access == DENSE ? column : column_distance(space, operand, column));
        if (stores) {
            BY_SIZE(bytes, WRITE_VECTOR);
        } else if (access == UNIFORM) {
            BY_SIZE(bytes, READ_ONE);
        } else {
            BY_SIZE(bytes, READ_VECTOR);
        }
        return;
    }
    INDEX at[WIDTH];
    *(private Unaligned_uint*)at = (Unaligned_uint){start + column_distances(space, operand, column, count) + moved};
    _Pragma("nounroll") for (int lane = 0; lane < (stores ? count : WIDTH); lane++) {
        if (stores) {
            BY_SIZE(bytes, WRITE_LANE);
        } else {
            BY_SIZE(bytes, READ_LANE);
        }
    }
#endif
}

#define EACH_BUFFER(DO)                                                                     \
    DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9) DO(10) DO(11) DO(12) DO(13) \
    DO(14) DO(15) DO(16) DO(17) DO(18) DO(19) DO(20) DO(21) DO(22) DO(23)
#define BUFFER_PARAMETER(number) , global uchar* buffer##number
#define BUFFER_ELEMENT(number) buffer##number,
#define PICK_BUFFER(number) instruction.buffer == number ? buffer##number:

// The instructions follow the Space in its buffer.
kernel TILED_KERNEL void general_map(SPACE space, uint space_bytes, uint instruction_count
#if GPU_STYLE
                                     , local Register* of_group
#endif
                                     EACH_BUFFER(BUFFER_PARAMETER)) {
    OPEN_TILED
    const global Instruction* const instructions = (const global Instruction*)((const global uchar*)space + space_bytes);
    const Tile tile = own_tile(space);
#if GPU_STYLE
    local Register* const registers = of_group + get_local_id(0);
    const INDEX row = tile.row + ITEM_DOWN;
    const INDEX column = tile.column + ITEM_ACROSS;
    const INDEX count = 1;
    if (row >= tile.end_row || column >= tile.end_column) return;
#define BUFFER (EACH_BUFFER(PICK_BUFFER) buffer0)
#else
    Register registers[MAX_REGISTERS];
    global uchar* const buffers[] = {EACH_BUFFER(BUFFER_ELEMENT)};
#define BUFFER buffers[instruction.buffer]
    for (INDEX row = tile.row; row < tile.end_row; row++)
    for (INDEX column = tile.column, count; count = min(tile.end_column - column, (INDEX)WIDTH), column < tile.end_column;
         column += WIDTH)
#endif
    _Pragma("nounroll") for (uint next = 0; next < instruction_count; next++) {
#define instruction instructions[next]
        const uint opcode = instruction.opcode;
        REGISTERS const result = REGISTER(instruction.result);
        REGISTERS const x = REGISTER(instruction.x);
        if (opcode >= OPCODE_OF_FIRST_OPERATION) {
            operate(opcode, result, x, REGISTER(instruction.y), REGISTER(instruction.z));
        } else if (opcode == OPCODE_NARROW_SCALAR) {
            result->narrow = (uint)instruction.word;
        } else if (opcode == OPCODE_WIDE_SCALAR) {
            result->wide = instruction.word;
        } else {
            const int operand = instruction.operand;
            const INDEX start = row_start(space, operand, row);
            if (opcode == OPCODE_POSITION) {
                result->narrow = start + column_distances(space, operand, column, count);
            } else if (opcode == OPCODE_OVERHANG) {
                const int last = (int)instruction.word - 1;
                PUT(int, result, overhangs(space, operand, start, column, count, last, instruction.buffer));
            } else {
                const bool is_moved = opcode == OPCODE_LOAD_MOVED;
                const bool stores = opcode == OPCODE_STORE;
                const WIDE(INDEX) moved = is_moved ? x->narrow : (WIDE(INDEX))0;
                transfer(space, operand, BUFFER, instruction.bytes, start, column, count, moved, is_moved, stores,
                         stores ? x : result);
            }
        }
    }
}
