// The multiply of ../flash_gpu on a GPU's ordinary units. ../flash_gpu/lines.cl says what it gives.
//
// LANES  the work-items that share four held lines. It is TILE over 1, 2 or 4, and divides COLUMNS / 4.
// PIECE  1 or 4.
//
// Portable OpenCL cannot read another work-item's registers. So the maxima and the weights pass through local memory.
// The held lines would fill the registers, and are read from the cache for each tile.

#define OWN 4
#if TILE == 4 * LANES
#define SCORE_RUN 4
#elif TILE == 2 * LANES
#define SCORE_RUN 2
#else
#define SCORE_RUN 1
#endif
#define RESULT_RUN 4
#define COLUMNS_PER_LANE (COLUMNS / LANES)
#define SCORES (OWN * SCORE_RUN)
#define RESULTS (OWN * COLUMNS_PER_LANE)
#define OWN_OF_SCORE(e) ((e) / SCORE_RUN)
#define OWN_OF_RESULT(e) ((e) / COLUMNS_PER_LANE)
#define OWN_STREAMED ((int)LANE * SCORE_RUN)
#define STREAMED_STEP(e) ((e) % SCORE_RUN)
#define BLOCK 1
#define AT(blocks, e) (blocks)[e]
typedef ACC Block;
typedef ACC_VECTOR(4) Four;

INLINE int held_line(int o) { return ITEM / LANES * OWN + o; }
INLINE int result_column(int e) { return e % COLUMNS_PER_LANE / 4 * 4 * LANES + LANE * 4 + e % 4; }

// `dots` reads a tile transposed. The padding spreads the stores over the banks.
#define LINES_PITCH (TILE + 4)
#define WEIGHTS_PITCH (HELD / OWN + 1)
#define SLOTS 1
#define SLOT_WORDS (DIM * LINES_PITCH * ACC_BYTES / 4)
#define EXCHANGE_WORDS ((TILE + LANES) * WEIGHTS_PITCH * ACC_BYTES)
#define KERNEL_ATTRIBUTES
#define KEEP_ORDER()

INLINE local uint* next_slot(local uint* slots, uint* turn) {
    barrier(CLK_LOCAL_MEM_FENCE);
    return slots;
}
#define slot_after_lanes(slots, turn) (slots)

INLINE Four read_four(const Lines* lines, int line, int column) {
    Element bits[4];
#if PIECE == 4
    TO_LANES(STORED(DTYPE), 4, READ_PIECE(STORED(DTYPE), 4, in_lines(lines, line, column)), bits)
#else
    UNROLL for (int i = 0; i < 4; i++) bits[i] = column + i < lines->length ? *in_lines(lines, line, column + i) : 0;
#endif
    return TO_ACC(DTYPE, 4, FROM_LANES(STORED(DTYPE), 4, bits));
}

// Other work-groups hide the wait for memory, so nothing is read ahead.
typedef Lines Held;
typedef Lines Fetched;

INLINE void fetch(Fetched* fetched, const Lines* lines, const int width) {
    fetched->first = lines->first;
    fetched->stride = lines->stride;
    fetched->count = lines->count;
    fetched->length = lines->length;
}

INLINE void hold(Held* held, const Lines* lines, const bool keeps) { fetch(held, lines, DIM); }

INLINE void stash_lines(local uint* slot, const Fetched* fetched) {
    _Pragma("unroll 4") for (uint load = ITEM; load < TILE * DIM / 4; load += ITEMS) {
        const int line = load / 4 % TILE;
        const int column = load / (4 * TILE) * 16 + load % 4 * 4;
        const Four four = read_four(fetched, line, column);
        UNROLL for (int i = 0; i < 4; i++) ((local ACC*)slot)[(column + i) * LINES_PITCH + line] = PART(4, four, i);
    }
}

// If it `cleans`, what is not finite becomes zero. It says whether this work-item met such an element.
INLINE bool stash_columns(local uint* slot, const Fetched* fetched, bool cleans) {
    bool has_cleaned = false;
    _Pragma("unroll 4") for (uint load = ITEM; load < TILE * COLUMNS / 4; load += ITEMS) {
        ACC elements[4];
        TO_LANES(ACC, 4, read_four(fetched, load / (COLUMNS / 4), load % (COLUMNS / 4) * 4), elements)
        UNROLL for (int i = 0; i < 4; i++) {
            const bool is_flawed = cleans & !isfinite(elements[i]);
            has_cleaned |= is_flawed;
            elements[i] = is_flawed ? 0 : elements[i];
        }
        ((local Four*)slot)[load] = FROM_LANES(ACC, 4, elements);
    }
    return has_cleaned;
}

INLINE void dots(Block* scores, const Held* held, const bool keeps, local uint* slot, local uint* exchange) {
    local const ACC* tile = (local const ACC*)slot + OWN_STREAMED;
    EACH_SCORE scores[e] = 0;
    ROLLED for (int column = 0; column < held->length; column += 4, tile += 4 * LINES_PITCH) {
        ACC streamed[4][SCORE_RUN];
        UNROLL for (int i = 0; i < 4; i++)
            TO_LANES(ACC, SCORE_RUN, *(local const ACC_VECTOR(SCORE_RUN)*)(tile + i * LINES_PITCH), streamed[i])
        EACH_OWN {
            const Four own = read_four(held, held_line(o), column);
            UNROLL for (int i = 0; i < 4; i++)
                UNROLL for (int j = 0; j < SCORE_RUN; j++)
                    scores[o * SCORE_RUN + j] += PART(4, own, i) * streamed[i][j];
        }
    }
}

// A Four has one streamed line's weights for a team's four held lines.
typedef int Weights;
INLINE local Four* weights_of(local uint* exchange, int lane, const int j) {
    return (local Four*)exchange + (j * LANES + lane) * WEIGHTS_PITCH + ITEM / LANES;
}

INLINE void put_weights(Weights* weights, const Block* scores, local uint* exchange) {
    UNROLL for (int j = 0; j < SCORE_RUN; j++)
        *weights_of(exchange, LANE, j) =
            (Four)(scores[j], scores[SCORE_RUN + j], scores[2 * SCORE_RUN + j], scores[3 * SCORE_RUN + j]);
}

INLINE void add_weighted(Block* results, const Weights* weights, local uint* slot, local uint* exchange) {
    local const Four* tile = (local const Four*)slot + LANE;
    ROLLED for (int lane = 0; lane < LANES; lane++) {
        UNROLL for (int j = 0; j < SCORE_RUN; j++, tile += COLUMNS / 4) {
            const Four factors = *weights_of(exchange, lane, j);
            UNROLL for (int column = 0; column < COLUMNS_PER_LANE; column += 4) {
                const Four elements = tile[column / 4 * LANES];
                EACH_OWN UNROLL for (int i = 0; i < 4; i++)
                    results[o * COLUMNS_PER_LANE + column + i] += PART(4, factors, o) * PART(4, elements, i);
            }
        }
    }
}

// The values lie after the weights.
INLINE void across_lanes(ACC values[OWN], const bool is_max, local uint* exchange) {
    *weights_of(exchange, LANE, SCORE_RUN) = FROM_LANES(ACC, 4, values);
    barrier(CLK_LOCAL_MEM_FENCE);
    Four all = *weights_of(exchange, 0, SCORE_RUN);
    _Pragma("unroll 4") for (int lane = 1; lane < LANES; lane++)
        all = COMBINE(is_max, all, *weights_of(exchange, lane, SCORE_RUN));
    TO_LANES(ACC, 4, all, values)
}
