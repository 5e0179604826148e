// The multiply of ../flash_gpu on Intel's XMX. Needs gemm/instruction.cl and halves.cl, and fragments.cl follows.
//
// Each lane holds a line, as a column of the instruction's b. It has the same column of the accumulators, whole, so no
// lane needs another's registers. Of a, each lane gives other positions of k of eight rows. So a tile lies with a row
// of words for each pair of those positions.

#define BLOCK 8
#define BLOCKS_IN_16 2
#define OWN 1
#define SCORE_RUN 4
#define RESULT_RUN 8
#define SCORES TILE
#define RESULTS COLUMNS
#define OWN_OF_SCORE(e) 0
#define OWN_OF_RESULT(e) 0
#define OWN_STREAMED 0
#define STREAMED_STEP(e) (e)
#define AT(blocks, e) (blocks)[(e) / BLOCK][(e) % BLOCK]
#define KERNEL_ATTRIBUTES LANES_ATTRIBUTE MORE_REGISTERS
// Unless the forward pass rescales its results in a branch after the barrier, Intel's compiler copies them and spills.
#define RESCALES_LATE
typedef float8 Block;
typedef int8 Fragment;

INLINE int held_line(int o) { return ITEM; }
INLINE int result_column(int e) { return e; }

#define LINES_PITCH (TILE + 4)
#define COLUMNS_PITCH (COLUMNS + 4)
#define SLOT_WORDS (DIM / 2 * LINES_PITCH)

INLINE void stash_lines(local uint* slot, const Fetched* fetched) {
    EACH_LOAD(DIM) {
        const uint4 first = piece_of(fetched, i, 0);
        const uint4 second = piece_of(fetched, i, 1);
        local uint* to = slot + COLUMN_OF_LOAD / 2 * LINES_PITCH + LINE_OF_LOAD;
        UNROLL for (int j = 0; j < 4; j++)
            *(local uint2*)(to + j * LINES_PITCH) = (uint2)(PART(4, first, j), PART(4, second, j));
    }
}

INLINE bool stash_columns(local uint* slot, Fetched* fetched, bool cleans) {
    const bool has_cleaned = clean(fetched, cleans);
    EACH_LOAD(COLUMNS) {
        const uint8 columns = columns_of(fetched, i);
        local uint4* to = (local uint4*)(slot + LINE_OF_LOAD / 2 * COLUMNS_PITCH + COLUMN_OF_LOAD);
        to[0] = columns.lo;
        to[1] = columns.hi;
    }
    return has_cleaned;
}

INLINE Fragment read_fragment(const Lines* lines, int column) {
    return as_int8((uint8)(read_eight(lines, ITEM, column), read_eight(lines, ITEM, column + 8)));
}

INLINE Fragment weights_fragment(const Block* scores, local uint* exchange) {
    return as_int8((uint8)(round_four(scores[0].lo), round_four(scores[0].hi), round_four(scores[1].lo),
                           round_four(scores[1].hi)));
}

// Adds the product with the 16 x 16 elements whose first word is at `corner`.
INLINE void add_square(Block* blocks, Fragment fragment, local const uint* corner, const int pitch,
                       local uint* exchange) {
    local const uint4* from = (local const uint4*)(corner + LANE / (LANES / 8) * pitch);
    UNROLL for (int i = 0; i < 2; i++) {
        const uint8 pairs = (uint8)(from[2 * i], from[2 * i + 1]);
#if LANES == 8
        blocks[i] = INSTRUCTION(as_int8(pairs), fragment, blocks[i]);
#else
        blocks[i] = INSTRUCTION(as_short8(convert_ushort8(pairs >> LANE % 2 * 16)), fragment, blocks[i]);
#endif
    }
}

INLINE void add_lines(Block* blocks, Fragment fragment, local uint* slot, int line, int column, local uint* exchange) {
    add_square(blocks, fragment, slot + column / 2 * LINES_PITCH + line, LINES_PITCH, exchange);
}

INLINE void add_columns(Block* blocks, Fragment fragment, local uint* slot, int line, int column,
                        local uint* exchange) {
    add_square(blocks, fragment, slot + line / 2 * COLUMNS_PITCH + column, COLUMNS_PITCH, exchange);
}

INLINE void across_lanes(ACC values[OWN], const bool is_max, local uint* exchange) {}
