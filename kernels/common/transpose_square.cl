// Transposes a square of vectors in a CPU's registers.
//
// SQUARE          its side. A vector has at least 16 bytes.
// SQUARE_ELEMENT  the type of an element, which has SQUARE_BYTES bytes.

typedef VECTOR(SQUARE_ELEMENT, SQUARE) SquareLine;

// The lanes in 16 bytes. The cheapest shuffles either stay within such blocks, or move them whole.
#define BLOCK_LANES (16 / SQUARE_BYTES)

// UNZIP works on each `span` lanes alone, and cuts them into units of `unit` lanes. It gives the even or the odd units
// of a, and then those of b. SOURCE is where a lane comes from, with the lanes of b numbered from SQUARE on.
#define SOURCE(lane, span, unit, is_odd)                         \
    ((lane) / span * span + (lane) % span / (span / 2) * SQUARE + \
     ((lane) % (span / 2) / unit * 2 + is_odd) * unit + (lane) % unit)
#define SOURCES_2(at, span, unit, is_odd) SOURCE(at, span, unit, is_odd), SOURCE(at + 1, span, unit, is_odd)
#define SOURCES_4(at, span, unit, is_odd) SOURCES_2(at, span, unit, is_odd), SOURCES_2(at + 2, span, unit, is_odd)
#define SOURCES_8(at, span, unit, is_odd) SOURCES_4(at, span, unit, is_odd), SOURCES_4(at + 4, span, unit, is_odd)
#define SOURCES_16(at, span, unit, is_odd) SOURCES_8(at, span, unit, is_odd), SOURCES_8(at + 8, span, unit, is_odd)
#define SOURCES(span, unit, is_odd) PASTE(SOURCES_, SQUARE)(0, span, unit, is_odd)

// From `shuffle2` or from swizzles, LLVM makes three times the instructions, and spills.
#ifdef __clang__
#define UNZIP(a, b, span, unit, is_odd) __builtin_shufflevector(a, b, SOURCES(span, unit, is_odd))
#else
#define SELECTOR_1 uchar
#define SELECTOR_2 ushort
#define SELECTOR_4 uint
#define SELECTOR_8 ulong
#define SELECTORS VECTOR(PASTE(SELECTOR_, SQUARE_BYTES), SQUARE)
#define UNZIP(a, b, span, unit, is_odd) shuffle2(a, b, (SELECTORS)(SOURCES(span, unit, is_odd)))
#endif

// Each round gathers the even units in the first half of the rows, and log2(span / unit) rounds transpose the units.
#define UNZIP_ROWS(rows, span, unit)                                                   \
    UNROLL for (int round = unit; round < span; round *= 2) {                          \
        SquareLine next[SQUARE];                                                       \
        UNROLL for (int i = 0; i < SQUARE / 2; i++) {                                  \
            next[i] = UNZIP(rows[2 * i], rows[2 * i + 1], span, unit, 0);              \
            next[i + SQUARE / 2] = UNZIP(rows[2 * i], rows[2 * i + 1], span, unit, 1); \
        }                                                                              \
        UNROLL for (int i = 0; i < SQUARE; i++) rows[i] = next[i];                     \
    }

INLINE void transpose_square(SquareLine rows[SQUARE]) {
    UNZIP_ROWS(rows, BLOCK_LANES, 1)
#if SQUARE > BLOCK_LANES
    UNZIP_ROWS(rows, SQUARE, BLOCK_LANES)
#endif
}
