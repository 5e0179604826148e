// What the multiplies on matrix units share: streamed tiles of f16 or bf16 that are read ahead into registers, and
// weights that are rounded to those. ../flash_gpu/lines.cl says what a multiply gives. PIECE is 8.
//
// A load is the same eight columns of two neighbouring lines. Two slots take turns, so a tile costs one barrier.

#define SLOTS 2
#define EXCHANGE_WORDS (SPARE_BYTES / 4)
#define LOADS_IN(width) (TILE / 2 * (width) / 8)
#define LOADS ((LOADS_IN(DIM) + ITEMS - 1) / ITEMS)
// A statement for each of this work-item's loads `i` in a tile.
#define EACH_LOAD(width)                   \
    UNROLL for (int i = 0; i < LOADS; i++) \
        if ((i + 1) * ITEMS <= LOADS_IN(width) || (i * ITEMS < LOADS_IN(width) && ITEM + i * ITEMS < LOADS_IN(width)))
#define LINE_OF_LOAD ((int)((ITEM + i * ITEMS) / 4 % (TILE / 2) * 2))
#define COLUMN_OF_LOAD ((int)((ITEM + i * ITEMS) / (2 * TILE) * 32 + ITEM % 4 * 8))

typedef struct {
    uint4 pieces[LOADS][2];
    int length;
} Fetched;

INLINE local uint* next_slot_of(local uint* slots, uint* turn, const int slot_words) {
    *turn = slot_words - *turn;
    return slots + *turn;
}
#define next_slot(slots, turn) next_slot_of(slots, turn, SLOT_WORDS)
#define slot_after_lanes next_slot

INLINE void fetch(Fetched* fetched, const Lines* lines, const int width) {
    fetched->length = lines->length;
    EACH_LOAD(width)
        UNROLL for (int j = 0; j < 2; j++)
            fetched->pieces[i][j] = *(global const uint4*)in_lines(lines, LINE_OF_LOAD + j, COLUMN_OF_LOAD);
}

// Line `j` of load `i`.
INLINE uint4 piece_of(const Fetched* fetched, const int i, const int j) {
    return COLUMN_OF_LOAD < fetched->length ? fetched->pieces[i][j] : (uint4)0;
}

// The eight columns of load `i`, each with its two lines in one word.
INLINE uint8 columns_of(const Fetched* fetched, const int i) {
    const uint4 even = (fetched->pieces[i][0] & 0xFFFFu) | fetched->pieces[i][1] << 16;
    const uint4 odd = fetched->pieces[i][0] >> 16 | (fetched->pieces[i][1] & 0xFFFF0000u);
    return (uint8)(even.x, odd.x, even.y, odd.y, even.z, odd.z, even.w, odd.w);
}

// The top bit of each half that is not finite. Adding 1 to an exponent of all ones carries into it.
#define EXPONENTS_f16 0x7C007C00u
#define EXPONENTS_bf16 0x7F807F80u
INLINE uint4 flaws_of(uint4 piece) {
    const uint exponents = PASTE(EXPONENTS_, DTYPE);
    return (piece & exponents) + (0x80008000u - exponents) & 0x80008000u;
}

// If it `cleans`, what is not finite becomes zero. It says whether this work-item met such an element.
INLINE bool clean(Fetched* fetched, bool cleans) {
    if (!cleans) return false;
    uint4 all_flaws = 0;
    EACH_LOAD(COLUMNS) {
        UNROLL for (int j = 0; j < 2; j++) {
            const uint4 flaws = flaws_of(fetched->pieces[i][j]);
            fetched->pieces[i][j] &= ~(flaws - (flaws >> 15));
            all_flaws |= flaws;
        }
    }
    return (all_flaws.x | all_flaws.y | all_flaws.z | all_flaws.w) != 0;
}

// Eight elements of a held line.
INLINE uint4 read_eight(const Lines* lines, int line, int column) {
    const uint4 piece = *(global const uint4*)in_lines(lines, line, column);
    return column < lines->length ? piece : (uint4)0;
}

// Four weights, as two pairs.
INLINE uint2 round_four(float4 weights) {
#ifdef ROUND_ACC
    return as_uint2(ROUND_ACC(weights));
#else
    return as_uint2(PACK(DTYPE, 4, weights));
#endif
}
