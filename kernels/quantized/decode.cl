// Decodes quantised weights from their packed form, which src/quantization/packing.rs describes.
//
// WIDTH        The neighbouring rows that are decoded at once: 1, or a whole panel.
// BITS         Those of a code.
// ZERO         The code whose level is 0.
// LEVELS       If defined, a code's level comes from these four words instead, which hold each plus 128 in a byte.
// BLOCK, SPAN  The weights that share floats, and those that share integers.
// FLOAT        The dtype of a block's floats.
// HAS_OFFSET   1 if a block has two.
// SCALES       What a span's integers are: one of the four below.

#define NONE 0
#define SIGNED 1
#define PAIRS_OF_BYTES 2
#define NIBBLES 3

#define PANEL 16
#define SLICE 32
#define SPANS (SLICE / SPAN)
#define WIDE(type) VECTOR(type, WIDTH)

// A buffer's rows, the items that one has in each plane, and where the planes start.
typedef struct { uint rows, words, floats, bytes, first_float, first_byte; } Planes;

// The first items of a row, and the distance to its next ones.
typedef struct { uint word, first_float, byte, step; } Line;

INLINE void find_line(Line* line, const Planes* planes, uint row) {
    const uint lane = row & (PANEL - 1), first = row - lane;
    line->word = first * planes->words + lane;
    line->first_float = planes->first_float + first * planes->floats + lane;
    line->byte = planes->first_byte + first * planes->bytes + lane;
    line->step = min(planes->rows - first, (uint)PANEL);
}

typedef struct { WIDE(uint) words[BITS]; WIDE(float) scales[SPANS], offsets[SPANS]; } Slice;

INLINE WIDE(float) read_float(const global uint* packed, const Line* line, uint item) {
    return UNPACK(FLOAT, WIDTH, VLOAD(WIDTH, (const global ushort*)packed + (line->first_float + item * line->step)));
}

INLINE WIDE(int) read_byte(const global uint* packed, const Line* line, uint item) {
    return CONVERT(int, WIDTH, VLOAD(WIDTH, (const global uchar*)packed + (line->byte + item * line->step)));
}

INLINE void read_slice(Slice* slice, const global uint* packed, const Line* line, uint number) {
    UNROLL for (int word = 0; word < BITS; word++)
        slice->words[word] = VLOAD(WIDTH, packed + (line->word + (number * BITS + word) * line->step));
    const uint item = number / (BLOCK / SLICE) * (1 + HAS_OFFSET);
    const WIDE(float) scale = read_float(packed, line, item);
    const WIDE(float) offset = HAS_OFFSET ? read_float(packed, line, item + 1) : scale;
    UNROLL for (int span = 0; span < SPANS; span++) {
        const uint place = number * SPANS + span;
#if SCALES == NONE
        const WIDE(int) of_scale = 1, of_offset = 1;
#elif SCALES == SIGNED
        const WIDE(int) of_scale = (read_byte(packed, line, place) ^ 128) - 128, of_offset = 1;
#elif SCALES == PAIRS_OF_BYTES
        const WIDE(int) of_scale = read_byte(packed, line, 2 * place), of_offset = read_byte(packed, line, 2 * place + 1);
#else
        const WIDE(int) both = read_byte(packed, line, place), of_scale = both & 15, of_offset = both >> 4;
#endif
        slice->scales[span] = scale * CONVERT(float, WIDTH, of_scale);
        slice->offsets[span] = offset * CONVERT(float, WIDTH, of_offset);
    }
}

// The unsigned field at `place` of the low 23 bits, less `zero`. It becomes the mantissa of a float whose exponent gives
// it its own value. That takes no shift, and no conversion, which GPUs do at a fraction of their speed.
INLINE WIDE(float) field_less(WIDE(uint) bits, int place, uint mask, int zero) {
    const uint power = (uint)(150 - place) << 23;
    return AS(float, WIDTH, (bits & (mask << place)) | power) - (as_float(power) + (float)zero);
}

#ifdef LEVELS
INLINE WIDE(uint) word_of_levels(WIDE(uint) code, uint first, uint second, uint third, uint fourth) {
    const WIDE(uint) low = (code & 4u) != 0u ? (WIDE(uint))second : (WIDE(uint))first;
    const WIDE(uint) high = (code & 4u) != 0u ? (WIDE(uint))fourth : (WIDE(uint))third;
    return (code & 8u) != 0u ? high : low;
}
#endif

// So many codes fit a mantissa, and share a shift.
#define TOGETHER (BITS == 2 ? 8 : BITS < 6 ? 4 : 2)

// `k` must be a constant.
INLINE WIDE(float) level(const Slice* slice, int k) {
    const int place = k % TOGETHER * BITS, start = k * BITS - place, word = start / 32, shift = start % 32;
    WIDE(uint) bits = slice->words[word] >> (uint)shift;
    if (shift + TOGETHER * BITS > 32) bits |= slice->words[word + 1 < BITS ? word + 1 : word] << (uint)(32 - shift);
#ifdef LEVELS
    bits >>= (uint)place;
    return field_less(word_of_levels(bits, LEVELS) >> ((bits & 3u) << 3u), 0, 255u, 128);
#else
    return field_less(bits, place, (1u << BITS) - 1u, ZERO);
#endif
}

// The product is exact, so it does not matter whether the sum is fused with it.
INLINE WIDE(float) weight(const Slice* slice, int k) {
    const WIDE(float) factor = level(slice, k);
    if (HAS_OFFSET) return slice->scales[k / SPAN] * factor + slice->offsets[k / SPAN];
    return slice->scales[k / SPAN] * factor;
}
