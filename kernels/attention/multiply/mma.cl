// The multiply of ../flash_gpu on NVIDIA's tensor cores. Needs gemm/ptx.cl and halves.cl, and fragments.cl follows.
//
// A warp holds 16 lines, as the rows of the instruction's a. Two of its 16 x 8 accumulators are laid out as one a is,
// so the scores of one product are the a of the next. Lane i has lines i / 4 and i / 4 + 8. `ldmatrix` can transpose,
// so both products read a tile in one layout.

#define BLOCK 1
#define BLOCKS_IN_16 8
#define OWN 2
#define SCORE_RUN 2
#define RESULT_RUN 2
#define SCORES (TILE / 2)
#define RESULTS (COLUMNS / 2)
#define OWN_OF_SCORE(e) ((e) % 4 / 2)
#define OWN_OF_RESULT OWN_OF_SCORE
#define OWN_STREAMED ((int)(LANE % 4) * 2)
#define STREAMED_STEP(e) ((e) / 4 * 8 + (e) % 2)
#define AT(blocks, e) (blocks)[e]
#define KERNEL_ATTRIBUTES
#define KEEP_ORDER()
typedef float Block;
typedef uint4 Fragment;

INLINE int held_line(int o) { return ITEM / LANES * 16 + LANE / 4 + 8 * o; }
INLINE int result_column(int e) { return OWN_STREAMED + STREAMED_STEP(e); }

// The padding puts eight neighbouring lines in different banks.
#define PITCH (DIM / 2 + 4)
#define SLOT_WORDS (TILE * PITCH)
#define STASH(width)                       \
    EACH_LOAD(width)                       \
        UNROLL for (int j = 0; j < 2; j++) \
            *(local uint4*)(slot + (LINE_OF_LOAD + j) * PITCH + COLUMN_OF_LOAD / 2) = piece_of(fetched, i, j)

INLINE void stash_lines(local uint* slot, const Fetched* fetched) { STASH(DIM); }

INLINE bool stash_columns(local uint* slot, Fetched* fetched, bool cleans) {
    const bool has_cleaned = clean(fetched, cleans);
    STASH(COLUMNS);
    return has_cleaned;
}

INLINE Fragment read_fragment(const Lines* lines, int column) {
    uint words[4];
    UNROLL for (int i = 0; i < 4; i++) {
        const int own_column = column + i / 2 * 8 + LANE % 4 * 2;
        const uint word = *(global const uint*)in_lines(lines, held_line(i % 2), own_column);
        words[i] = own_column < lines->length ? word : 0;
    }
    return FROM_LANES(uint, 4, words);
}

INLINE Fragment weights_fragment(const Block* scores, local uint* exchange) {
    return (Fragment)(round_four(FROM_LANES(float, 4, scores)), round_four(FROM_LANES(float, 4, scores + 4)));
}

INLINE void add_matrices(Block* blocks, Fragment fragment, const uint matrices[4], local uint* exchange) {
    uint words[4];
    TO_LANES(uint, 4, fragment, words)
    UNROLL for (int side = 0; side < 2; side++) {
        MMA((blocks + 4 * side), words, matrices, side);
    }
}

INLINE void add_lines(Block* blocks, Fragment fragment, local uint* slot, int line, int column, local uint* exchange) {
    uint matrices[4];
    const uint own = (LANE / 16 * 8 + LANE % 8) * PITCH + LANE / 8 % 2 * 4;
    LOAD_MATRICES(matrices, ADDRESS(slot + own) + 4 * (line * PITCH + column / 2));
    add_matrices(blocks, fragment, matrices, exchange);
}

INLINE void add_columns(Block* blocks, Fragment fragment, local uint* slot, int line, int column,
                        local uint* exchange) {
    uint matrices[4];
    const uint own = LANE % 16 * PITCH + LANE / 16 * 4;
    LOAD_MATRICES_TRANSPOSED(matrices, ADDRESS(slot + own) + 4 * (line * PITCH + column / 2));
    add_matrices(blocks, fragment, matrices, exchange);
}

INLINE void across_lanes(ACC values[OWN], const bool is_max, local uint* exchange) {
    UNROLL for (int mask = 1; mask < 4; mask *= 2) {
        EACH_OWN {
            const ACC other = as_float(shuffle_xor(as_uint(values[o]), mask));
            values[o] = COMBINE(is_max, values[o], other);
        }
    }
}
