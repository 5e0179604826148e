// What the forward and the backward pass do alike with a work-item's scores and results. Needs a multiply, and
// ../dropout.cl with a PHILOX_WIDTH of 1.
//
// HOLDS_KEYS  1 if the held lines are keys and the streamed ones queries, and 0 if it is the other way round.

#define QUERY_OF(held, streamed) (HOLDS_KEYS ? (streamed) : (held))
#define KEY_OF(held, streamed) (HOLDS_KEYS ? (held) : (streamed))

#define DECLARE_LOCAL_MEMORY                                                            \
    local uint slots[SLOTS * SLOT_WORDS + EXCHANGE_WORDS] __attribute__((aligned(32))); \
    local uint* exchange = slots + SLOTS * SLOT_WORDS;                                  \
    uint turn = 0

// The held lines and one tile of streamed lines, for one query head.
typedef struct {
    int batch;
    int head;
    int first_held;
    int held_count;
    int first_streamed;
    int streamed_count;
} Square;

// Fills in the held lines of this work-group, and gives its first column of the results. The grid is
// [tile of held lines][batch][head][group of columns]. It starts with the tiles that take longest under a causal mask.
INLINE int place_work_group(Square* square, const Params* params, int heads, int lines, int columns) {
    const uint column_groups = (columns + COLUMNS - 1) / COLUMNS;
    const uint batch_heads = params->batches * heads;
    const uint tile_batch_head = (uint)GROUP_ID / column_groups;
    const uint tile = tile_batch_head / batch_heads;
    const uint batch_head = REST(tile_batch_head, batch_heads);
    square->batch = batch_head / heads;
    square->head = REST(batch_head, (uint)heads);
    square->first_held = (HOLDS_KEYS ? tile : (lines - 1) / HELD - tile) * HELD;
    square->held_count = min(lines - square->first_held, HELD);
    return REST((uint)GROUP_ID, column_groups) * COLUMNS;
}

// The streamed lines that any held line meets: the first in x, and the end in y. The first always exists, so that a
// work-group which meets none still passes one tile. With dropout, four keys share a block of random bits.
INLINE int2 streamed_range(const Square* square, const Params* params) {
    const int count = HOLDS_KEYS ? params->query_count : params->key_count;
    const int lower = HOLDS_KEYS ? -params->band_upper : params->band_lower;
    const int upper = HOLDS_KEYS ? -params->band_lower : params->band_upper;
    const int first = clamp(square->first_held + lower, 0, count - 1);
    return (int2)(DROPOUT ? first & ~3 : first, min(square->first_held + square->held_count + upper, count));
}

// Whether any score of the square is hidden, or lies past the last streamed line.
//
// This and `kept_scores` come before `dots`. After a branch between a product and its first use, LLVM moves the
// product down and leaves its loads where they were, and so spills.
INLINE bool needs_mask(const Square* square, const Params* params) {
    const int last_held = square->first_held + square->held_count - 1;
    const int last_streamed = square->first_streamed + TILE - 1;
    const int first_query = QUERY_OF(square->first_held, square->first_streamed);
    const int first_key = KEY_OF(square->first_held, square->first_streamed);
    return square->streamed_count < TILE |
           !is_unmasked(params, first_query, QUERY_OF(last_held, last_streamed), first_key,
                        KEY_OF(last_held, last_streamed));
}

// The lines of a score, where those past the edge repeat the last. The streamed one counts from OWN_STREAMED: a
// compiler would keep each sum of that and a step in a register of its own.
#define HELD_OF(square, e) min(held_line(OWN_OF_SCORE(e)), (square)->held_count - 1)
#define LAST_STEP(square) ((square)->streamed_count - 1 - OWN_STREAMED)
#define STEP_OF(square, e) min(STREAMED_STEP(e), LAST_STEP(square))

// Turns dot products into scores. A hidden key's is -inf.
INLINE void scale_and_mask(Block* scores, const Square* square, const Params* params, global const uchar* mask,
                           bool is_masked) {
    EACH_SCORE AT(scores, e) = SCORE(params, AT(scores, e));
    if (!is_masked) return;

    const int first_streamed = square->first_streamed + OWN_STREAMED;
    const int query = QUERY_OF(square->first_held, first_streamed);
    const int key = KEY_OF(square->first_held, first_streamed);
    const long corner = row_start(&params->mask, square->batch, square->head, query) + key * params->mask.column;
    const int held_stride = HOLDS_KEYS ? params->mask.column : params->mask.row;
    const int streamed_stride = HOLDS_KEYS ? params->mask.row : params->mask.column;
#define IN_MASK(type) \
    ((global const type*)mask + corner)[HELD_OF(square, e) * held_stride + STEP_OF(square, e) * streamed_stride]
#define ADD_BIAS(value)                                                  \
    EACH_SCORE {                                                         \
        const ACC bias = value;                                          \
        AT(scores, e) = bias == -INFINITY ? bias : AT(scores, e) + bias; \
    }
    if (params->mask_kind == BOOL_MASK) {
        EACH_SCORE AT(scores, e) = IN_MASK(uchar) ? AT(scores, e) : -INFINITY;
    } else if (sizeof(Element) != ACC_BYTES && params->mask_kind == ELEMENT_MASK) {
        ADD_BIAS(TO_ACC(DTYPE, 1, IN_MASK(Element)))
    } else if (params->mask_kind != NO_MASK) {
        ADD_BIAS(IN_MASK(ACC))
    }

    // Each held line meets one run of the tile's lines.
    const int lower = HOLDS_KEYS ? -params->band_upper : params->band_lower;
    const int upper = HOLDS_KEYS ? -params->band_lower : params->band_upper;
    EACH_SCORE {
        const int own = square->first_held + HELD_OF(square, e) - first_streamed;
        const bool is_seen = STREAMED_STEP(e) >= own + lower & STREAMED_STEP(e) <= min(own + upper, LAST_STEP(square));
        AT(scores, e) = is_seen ? AT(scores, e) : -INFINITY;
    }
}

// A bit for each score, which is set unless dropout drops its weight. The loop stays rolled, since Philox is long.
INLINE uint kept_scores(const Square* square, const Params* params) {
    uint kept = DROPOUT ? 0 : ~0u;
#if DROPOUT
    const int run = HOLDS_KEYS ? 1 : SCORE_RUN;
    ROLLED for (int e = 0; e < SCORES; e += run) {
        const int held = square->first_held + held_line(OWN_OF_SCORE(e));
        const int streamed = square->first_streamed + OWN_STREAMED + STREAMED_STEP(e);
        const uint key = KEY_OF(held, streamed);
        ACC factors[4];
        draw_mask(params, first_counter(params, square->batch, square->head, QUERY_OF(held, streamed)) + key / 4,
                  factors);
        uint block = 0;
        UNROLL for (int i = 0; i < 4; i++) block |= factors[i] != 0 ? 1u << i : 0;
        kept |= (block >> key % 4 & (1u << run) - 1) << e;
    }
#endif
    return kept;
}
#define IF_KEPT(kept, e, value) ((kept) >> (e) & 1 ? (value) : 0)

// Stores the results, each times its held line's factor. A factor of zero gives zeros. `out` is the first held line's
// first column, and `columns` exist from there on.
INLINE void store_results(global Element* out, long stride, const Square* square, int columns, const Block* results,
                          const ACC factors[OWN]) {
    UNROLL for (int first = 0; first < RESULTS; first += RESULT_RUN) {
        const int line = held_line(OWN_OF_RESULT(first));
        const int column = result_column(first);
        const ACC factor = factors[OWN_OF_RESULT(first)];
        ACC run[RESULT_RUN];
        UNROLL for (int i = 0; i < RESULT_RUN; i++) run[i] = factor == 0 ? 0 : AT(results, first + i) * factor;
        const VECTOR(STORED(DTYPE), RESULT_RUN) bits = PACK(DTYPE, RESULT_RUN, FROM_LANES(ACC, RESULT_RUN, run));
        global Element* to = out + line * stride + column;
#if PIECE > 1
        if (line < square->held_count && column < columns) WRITE_PIECE(STORED(DTYPE), RESULT_RUN, bits, to);
#else
        UNROLL for (int i = 0; i < RESULT_RUN; i++)
            if (line < square->held_count && column + i < columns) to[i] = PART(RESULT_RUN, bits, i);
#endif
    }
}
