// Decodes quantised weights from their packed form, which src/quantization/packing.rs describes.
//
// DECODED      The neighbouring rows that are decoded at once: a power of two, up to a whole panel.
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
#define SPAN_BYTES (SCALES == NONE ? 0 : SCALES == PAIRS_OF_BYTES ? 2 : 1)
#define LANED(type) VECTOR(type, DECODED)

// A buffer's rows, the items that one has in each plane, and where the planes start.
typedef struct { uint rows, words, floats, bytes, first_float, first_byte; } Planes;

INLINE void find_planes(Planes* planes, uint rows, uint columns) {
    planes->rows = rows;
    planes->words = columns / SLICE * BITS;
    planes->floats = columns / BLOCK * (1 + HAS_OFFSET);
    planes->bytes = columns / SPAN * SPAN_BYTES;
    planes->first_float = 2 * rows * planes->words;
    planes->first_byte = 2 * (planes->first_float + rows * planes->floats);
}

// The first items of a row, and the distance to its next ones.
typedef struct { uint word, first_float, byte, step; } Line;

INLINE void find_line(Line* line, const Planes* planes, uint row) {
    const uint lane = row & (PANEL - 1), first = row - lane;
    line->word = first * planes->words + lane;
    line->first_float = planes->first_float + first * planes->floats + lane;
    line->byte = planes->first_byte + first * planes->bytes + lane;
    line->step = min(planes->rows - first, (uint)PANEL);
}

// What gives a span its scale and offset, as it was read: the bits of two floats, and one or two bytes.
typedef struct { LANED(uint) scale, offset, first, second; } Factors;

INLINE LANED(uint) read_float(const global uint* packed, const Line* line, uint item) {
    return CONVERT(uint, DECODED, VLOAD(DECODED, (const global ushort*)packed + (line->first_float + item * line->step)));
}

INLINE LANED(uint) read_byte(const global uint* packed, const Line* line, uint item) {
    return CONVERT(uint, DECODED, VLOAD(DECODED, (const global uchar*)packed + (line->byte + item * line->step)));
}

INLINE void read_factors(Factors* factors, const global uint* packed, const Line* line, uint block, uint span) {
    factors->scale = factors->offset = read_float(packed, line, block * (1 + HAS_OFFSET));
    if (HAS_OFFSET) factors->offset = read_float(packed, line, block * 2 + 1);
    factors->first = factors->second = 1u;
    if (SPAN_BYTES > 0) factors->first = read_byte(packed, line, span * SPAN_BYTES);
    if (SPAN_BYTES > 1) factors->second = read_byte(packed, line, span * 2 + 1);
}

INLINE LANED(float) float_times(LANED(uint) bits, LANED(int) factor) {
    return UNPACK(FLOAT, DECODED, CONVERT(ushort, DECODED, bits)) * CONVERT(float, DECODED, factor);
}

INLINE LANED(float) scale_of(const Factors* factors) {
    const LANED(int) byte = AS(int, DECODED, factors->first);
    return float_times(factors->scale, SCALES == SIGNED ? (byte ^ 128) - 128 : SCALES == NIBBLES ? byte & 15 : byte);
}

INLINE LANED(float) offset_of(const Factors* factors) {
    return float_times(factors->offset, AS(int, DECODED, SCALES == NIBBLES ? factors->first >> 4u : factors->second));
}

typedef struct { LANED(uint) words[BITS]; LANED(float) scales[SPANS], offsets[SPANS]; } Slice;

INLINE void read_slice(Slice* slice, const global uint* packed, const Line* line, uint number) {
    UNROLL for (int word = 0; word < BITS; word++)
        slice->words[word] = VLOAD(DECODED, packed + (line->word + (number * BITS + word) * line->step));
    UNROLL for (int span = 0; span < SPANS; span++) {
        Factors factors;
        read_factors(&factors, packed, line, number / (BLOCK / SLICE), number * SPANS + span);
        slice->scales[span] = scale_of(&factors);
        slice->offsets[span] = offset_of(&factors);
    }
}

// The unsigned field at `place` of the low 23 bits, less `zero`. It becomes the mantissa of a float whose exponent gives
// it its own value. That takes no shift, and no conversion, which GPUs do at a fraction of their speed.
INLINE LANED(float) field_less(LANED(uint) bits, int place, uint mask, int zero) {
    const uint power = (uint)(150 - place) << 23;
    return AS(float, DECODED, (bits & (mask << place)) | power) - (as_float(power) + (float)zero);
}

#ifdef LEVELS
INLINE LANED(uint) word_of_levels(LANED(uint) code, uint first, uint second, uint third, uint fourth) {
    const LANED(uint) low = (code & 4u) != 0u ? (LANED(uint))second : (LANED(uint))first;
    const LANED(uint) high = (code & 4u) != 0u ? (LANED(uint))fourth : (LANED(uint))third;
    return (code & 8u) != 0u ? high : low;
}
#endif

// So many codes fit a mantissa, and share a shift.
#define TOGETHER (BITS == 2 ? 8 : BITS < 6 ? 4 : 2)

// That of the code at `place`, which is a constant.
INLINE LANED(float) level_at(LANED(uint) bits, int place) {
#ifdef LEVELS
    bits >>= (uint)place;
    return field_less(word_of_levels(bits, LEVELS) >> ((bits & 3u) << 3u), 0, 255u, 128);
#else
    return field_less(bits, place, (1u << BITS) - 1u, ZERO);
#endif
}

// `k` must be a constant.
INLINE LANED(float) level(const Slice* slice, int k) {
    const int place = k % TOGETHER * BITS, start = k * BITS - place, word = start / 32, shift = start % 32;
    LANED(uint) bits = slice->words[word] >> (uint)shift;
    if (shift + TOGETHER * BITS > 32) bits |= slice->words[word + 1 < BITS ? word + 1 : word] << (uint)(32 - shift);
    return level_at(bits, place);
}

// The product is exact, so it does not matter whether the sum is fused with it.
INLINE LANED(float) weight(const Slice* slice, int k) {
    const LANED(float) factor = level(slice, k);
    if (HAS_OFFSET) return slice->scales[k / SPAN] * factor + slice->offsets[k / SPAN];
    return slice->scales[k / SPAN] * factor;
}

#if DECODED == 1

// Four weights from any multiple of four on, as they were read. Decoding them later lets other work hide the wait.
typedef struct { uint low, high; Factors factors; } Four;

INLINE void read_four(Four* four, const global uint* packed, const Line* line, uint k) {
    four->low = four->high = packed[line->word + k * BITS / 32 * line->step];
    if (8 % BITS != 0) four->high = packed[line->word + ((k + 4) * BITS - 1) / 32 * line->step];
    read_factors(&four->factors, packed, line, k / BLOCK, k / SPAN);
}

INLINE float4 four_weights(const Four* four, uint k) {
    const uint shift = k * BITS % 32;
    const uint bits = four->low >> shift | (8 % BITS != 0 ? four->high << 1 << (31 - shift) : 0), upper = bits >> 2 * BITS;
    const float4 levels = (float4)(level_at(bits, 0), level_at(bits, BITS), level_at(upper, 0), level_at(upper, BITS));
    if (HAS_OFFSET) return scale_of(&four->factors) * levels + offset_of(&four->factors);
    return scale_of(&four->factors) * levels;
}

#endif
