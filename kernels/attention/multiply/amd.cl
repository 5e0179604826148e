// The multiply of ../flash_gpu on AMD's matrix units. Needs gemm/instruction.cl and halves.cl, and fragments.cl
// follows.
//
// A wave holds 16 lines, as the columns of the instruction's b. Its accumulators have the same columns, so the scores
// of one product are the b of the next. The 16 rows of a Block are shared among the wave's halves or quarters.

#define BLOCK_OF_32 8
#define BLOCK_OF_64 4
#define BLOCK PASTE(BLOCK_OF_, LANES)
#define BLOCKS_IN_16 1
#define OWN 1
#define SCORE_RUN 4
#define RESULT_RUN BLOCK
#define SCORES (TILE / 16 * BLOCK)
#define RESULTS (COLUMNS / 16 * BLOCK)
#define OWN_OF_SCORE(e) 0
#define OWN_OF_RESULT(e) 0
#define OWN_STREAMED ((int)(LANE / 16) * BLOCK)
#define STREAMED_STEP(e) ((e) / BLOCK * 16 + (e) % BLOCK)
#define AT(blocks, e) (blocks)[(e) / BLOCK][(e) % BLOCK]
#define KERNEL_ATTRIBUTES
typedef ACC_VECTOR(BLOCK) Block;

INLINE int held_line(int o) { return ITEM / LANES * 16 + LANE % 16; }
INLINE int result_column(int e) { return OWN_STREAMED + STREAMED_STEP(e); }

// The row of 16 that a lane gives the instruction as a. RDNA3 deals the rows of its accumulators to the two halves in
// turn. Giving it the rows in this order leaves each lane eight neighbours, as the others do.
#define ROW_OF_LANE (UNIT == RDNA3 ? LANE % 2 * 8 + LANE % 16 / 2 : LANE % 16)

// The first word of a row of a tile: a line for `dots`, and a column for `add_weighted`. The padding puts the rows that
// are read together in different banks.
#define ROW_START(row, length) ((row) * ((length) / 2 + 4) + (row) / 8 * 16)
#define SLOT_WORDS (ROW_START(TILE, DIM) > ROW_START(COLUMNS, TILE) ? ROW_START(TILE, DIM) : ROW_START(COLUMNS, TILE))

#ifndef shuffle_xor
// The value that another lane of the wave gives: the one whose number differs in the bits of `mask`.
INLINE uint shuffle_xor(uint value, const int mask) {
#if UNIT == CDNA
    return __builtin_amdgcn_ds_bpermute((LANE ^ mask) * 4, value);
#else
    return __builtin_amdgcn_permlanex16(value, value, 0x76543210u, 0xFEDCBA98u, false, false);
#endif
}
#endif

INLINE void stash_lines(local uint* slot, const Fetched* fetched) {
    EACH_LOAD(DIM)
        UNROLL for (int j = 0; j < 2; j++)
            *(local uint4*)(slot + ROW_START(LINE_OF_LOAD + j, DIM) + COLUMN_OF_LOAD / 2) = piece_of(fetched, i, j);
}

INLINE bool stash_columns(local uint* slot, Fetched* fetched, bool cleans) {
    const bool has_cleaned = clean(fetched, cleans);
    EACH_LOAD(COLUMNS) {
        const uint8 columns = columns_of(fetched, i);
        local uint* to = slot + ROW_START(COLUMN_OF_LOAD, TILE) + LINE_OF_LOAD / 2;
        UNROLL for (int j = 0; j < 8; j++) to[ROW_START(j, TILE)] = PART(8, columns, j);
    }
    return has_cleaned;
}

#if UNIT == RDNA3

// Both halves of the wave have all 16 positions.
typedef uint8 Fragment;
#define READ_TILE(from) (Fragment)(((local const uint4*)(from))[0], ((local const uint4*)(from))[1])

INLINE Fragment read_fragment(const Lines* lines, int column) {
    return (Fragment)(read_eight(lines, held_line(0), column), read_eight(lines, held_line(0), column + 8));
}

INLINE Fragment weights_fragment(const Block* scores, local uint* exchange) {
    const uint4 own = (uint4)(round_four(scores->lo), round_four(scores->hi));
    uint words[4];
    UNROLL for (int i = 0; i < 4; i++) words[i] = shuffle_xor(PART(4, own, i), 16);
    const uint4 other = FROM_LANES(uint, 4, words);
    return LANE < 16 ? (Fragment)(own, other) : (Fragment)(other, own);
}

#elif UNIT == RDNA4

typedef uint4 Fragment;
#define READ_TILE(from) ((local const Fragment*)(from))[LANE / 16]

INLINE Fragment read_fragment(const Lines* lines, int column) {
    return read_eight(lines, held_line(0), column + LANE / 16 * 8);
}

INLINE Fragment weights_fragment(const Block* scores, local uint* exchange) {
    return (Fragment)(round_four(scores->lo), round_four(scores->hi));
}

#else

typedef uint2 Fragment;
#define READ_TILE(from) ((local const Fragment*)(from))[LANE / 16]

INLINE Fragment read_fragment(const Lines* lines, int column) {
    column += LANE / 16 * 4;
    const Fragment fragment = *(global const Fragment*)in_lines(lines, held_line(0), column);
    return column < lines->length ? fragment : (Fragment)0;
}

INLINE Fragment weights_fragment(const Block* scores, local uint* exchange) { return round_four(*scores); }

#endif

INLINE void add_lines(Block* blocks, Fragment fragment, local uint* slot, int line, int column, local uint* exchange) {
    const Fragment rows = READ_TILE(slot + ROW_START(ROW_OF_LANE, DIM) + ROW_START(line, DIM) + column / 2);
    *blocks = INSTRUCTION(rows, fragment, *blocks);
}

INLINE void add_columns(Block* blocks, Fragment fragment, local uint* slot, int line, int column,
                        local uint* exchange) {
    const Fragment rows = READ_TILE(slot + ROW_START(ROW_OF_LANE, TILE) + ROW_START(column, TILE) + line / 2);
    *blocks = INSTRUCTION(rows, fragment, *blocks);
}

INLINE void across_lanes(ACC values[OWN], const bool is_max, local uint* exchange) {
    UNROLL for (int mask = 16; mask < LANES; mask *= 2) {
        const ACC other = as_float(shuffle_xor(as_uint(values[0]), mask));
        values[0] = COMBINE(is_max, values[0], other);
    }
}
