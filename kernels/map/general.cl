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
    ushort buffer;
    ushort bytes;
    // For an overhang: which element stands in for those outside the axis.
    uint wrap;
} Instruction;

typedef union {
    WIDE(uint) narrow;
    WIDE(ulong) wide;
    uint uint_lanes[WIDTH];
    ulong ulong_lanes[WIDTH];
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

// Runs STATEMENT with the unsigned type of so many bytes, and the type of a lane that holds it.
#define BY_SIZE(bytes, STATEMENT)                     \
    {                                                 \
        if (bytes == 4) STATEMENT(uint, uint);        \
        else if (bytes == 2) STATEMENT(ushort, uint); \
        else if (bytes == 1) STATEMENT(uchar, uint);  \
        else STATEMENT(ulong, ulong);                 \
    }

// Statements that move elements between `buffer` and the register `held`: from position `first`, or one lane.
#define ELEMENTS(Bits) ((global Bits*)buffer)
#define READ_ONE(Bits, Lane) held->PART_OF_##Lane = (WIDE(Lane))(ELEMENTS(Bits)[first])
#define READ_VECTOR(Bits, Lane) held->PART_OF_##Lane = CONVERT(Lane, WIDTH, READ_UNALIGNED(Bits, ELEMENTS(Bits) + first))
#define WRITE_VECTOR(Bits, Lane) WRITE_UNALIGNED(Bits, CONVERT(Bits, WIDTH, held->PART_OF_##Lane), ELEMENTS(Bits) + first)
#define READ_LANE(Bits, Lane) held->Lane##_lanes[lane] = ELEMENTS(Bits)[at.uint_lanes[lane]]
#define WRITE_LANE(Bits, Lane) ELEMENTS(Bits)[at.uint_lanes[lane]] = held->Lane##_lanes[lane]

// Loads `count` columns of the instruction's operand, whose row is at `start`, or stores them.
INLINE void transfer(SPACE space, const global Instruction* instruction, global uchar* buffer, REGISTERS registers,
                     INDEX start, INDEX column, INDEX count) {
    const int operand = instruction->operand;
    const uint bytes = instruction->bytes;
    const bool stores = instruction->opcode == OPCODE_STORE;
    const bool is_moved = instruction->opcode == OPCODE_LOAD_MOVED;
    REGISTERS const held = REGISTER(stores ? instruction->x : instruction->result);
    // Under padding, each lane has a distance of its own to add.
    const WIDE(INDEX) moved = is_moved ? REGISTER(instruction->x)->narrow : (WIDE(INDEX))0;
#if GPU_STYLE
    const INDEX first = start + column_distance(space, operand, column) + moved;
    if (stores) BY_SIZE(bytes, WRITE_VECTOR)
    else BY_SIZE(bytes, READ_ONE)
#else
    const INDEX access = space->operands[operand].access;
    if (access < GATHERED && count == WIDTH && !is_moved) {
        const INDEX first = start + (access == DENSE ? column : column_distance(space, operand, column));
        if (stores) BY_SIZE(bytes, WRITE_VECTOR)
        else if (access == UNIFORM) BY_SIZE(bytes, READ_ONE)
        else BY_SIZE(bytes, READ_VECTOR)
        return;
    }
    const Register at = {.narrow = start + column_distances(space, operand, column, count) + moved};
    _Pragma("nounroll") for (int lane = 0; lane < (stores ? count : WIDTH); lane++) {
        if (stores) BY_SIZE(bytes, WRITE_LANE)
        else BY_SIZE(bytes, READ_LANE)
    }
#endif
}

// OpenCL C 1.2 has no table of pointers, so each buffer is a parameter. A GPU picks one without an array.
#define EACH_BUFFER(DO)                                                                     \
    DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9) DO(10) DO(11) DO(12) DO(13) \
    DO(14) DO(15) DO(16) DO(17) DO(18) DO(19) DO(20) DO(21) DO(22) DO(23)
#define BUFFER_PARAMETER(number) , global uchar* buffer##number
#define BUFFER_ARGUMENT(number) , buffer##number
#if GPU_STYLE
#define BUFFERS EACH_BUFFER(BUFFER_PARAMETER)
#define PICK(number) instruction->buffer == number ? buffer##number:
#define PICKED_BUFFER (EACH_BUFFER(PICK) buffer0)
#else
#define BUFFERS , global uchar* const* buffers
#define PICKED_BUFFER buffers[instruction->buffer]
#endif

// The instructions lie from `first` to `end`.
typedef struct {
    const global Instruction* first;
    const global Instruction* end;
} Code;

// Runs the code for `count` columns of a row.
INLINE void interpret(SPACE space, Code code, REGISTERS registers, INDEX row, INDEX column, INDEX count BUFFERS) {
    _Pragma("nounroll") for (const global Instruction* instruction = code.first; instruction < code.end; instruction++) {
        const uint opcode = instruction->opcode;
        REGISTERS const result = REGISTER(instruction->result);
        if (opcode >= OPCODE_OF_FIRST_OPERATION) {
            operate(opcode, result, REGISTER(instruction->x), REGISTER(instruction->y), REGISTER(instruction->z));
        } else if (opcode == OPCODE_NARROW_SCALAR) {
            result->narrow = (uint)instruction->word;
        } else if (opcode == OPCODE_WIDE_SCALAR) {
            result->wide = instruction->word;
        } else {
            const int operand = instruction->operand;
            const INDEX start = row_start(space, operand, row);
            if (opcode == OPCODE_POSITION) {
                result->narrow = start + column_distances(space, operand, column, count);
            } else if (opcode == OPCODE_OVERHANG) {
                const int last = (int)instruction->word - 1;
                PUT(int, result, overhangs(space, operand, start, column, count, last, instruction->wrap));
            } else {
                transfer(space, instruction, PICKED_BUFFER, registers, start, column, count);
            }
        }
    }
}

// The instructions follow the Space in its buffer.
INLINE Code code_after(SPACE space, uint space_bytes, uint instruction_count) {
    const global Instruction* const first = (const global Instruction*)((const global uchar*)space + space_bytes);
    const Code code = {first, first + instruction_count};
    return code;
}

#if GPU_STYLE

kernel void general_map(SPACE space, uint space_bytes, uint instruction_count, local Register* of_group BUFFERS) {
    const Tile tile = own_tile(space);
    const INDEX row = tile.row + ITEM_DOWN;
    const INDEX column = tile.column + ITEM_ACROSS;
    if (row >= tile.end_row || column >= tile.end_column) return;
    const Code code = code_after(space, space_bytes, instruction_count);
    interpret(space, code, of_group + get_local_id(0), row, column, 1 EACH_BUFFER(BUFFER_ARGUMENT));
}

#else

KERNEL_BODY interpret_tile(SPACE restrict space, Code code, const Tile tile BUFFERS) {
    Register registers[MAX_REGISTERS];
    for (INDEX row = tile.row; row < tile.end_row; row++)
        for (INDEX column = tile.column; column < tile.end_column; column += WIDTH)
            interpret(space, code, registers, row, column, min(tile.end_column - column, (INDEX)WIDTH), buffers);
}

#define BUFFER_ELEMENT(number) buffer##number,

kernel TILED_KERNEL void general_map(SPACE space, uint space_bytes, uint instruction_count
                                     EACH_BUFFER(BUFFER_PARAMETER)) {
    OPEN_TILED
    global uchar* const buffers[] = {EACH_BUFFER(BUFFER_ELEMENT)};
    interpret_tile(space, code_after(space, space_bytes, instruction_count), own_tile(space), buffers);
}

#endif
