// Dequantises weights from their packed form, which src/quantization/packing.rs describes.
//
// A weight is scale * level + offset, and its level comes from a code of BITS bits. Along a row, a block of weights
// shares an f16 or bf16 scale and offset. A span is a part of a block, and may have small integers that multiply those
// two. A slice is 32 weights, whose codes fill BITS words. The rows of a panel of 16 are interleaved.
// An affine format has no offset and no such integers. Its scale may be an f32, and each block has its own zero point.
//
// DECODED      the neighbouring rows that are dequantised at once, one in each lane: a power of two, up to a panel.
// IS_ALIGNED   1 if the number of rows is a multiple of DECODED, so that a GPU reads those in one access.
// BITS         the bits in a code.
// ZERO         the code whose level is 0, unless SCALES is ZERO_POINTS.
// LEVELS       if defined, a code's level comes from this table: four words, with each level plus 128 in a byte.
// BLOCK, SPAN  the weights in a block, and in a span. A row's last block may be short.
// WHOLE_ROW    the BLOCK of a format that has one block in each row.
// FLOAT        the dtype of a block's scale and offset.
// HAS_OFFSET   1 if a block has an offset.
// SCALES       how a span's integers are stored: one of the five below.

#define NONE 0
#define SIGNED 1
#define PAIRS_OF_BYTES 2
#define NIBBLES 3
#define ZERO_POINTS 4

#define PANEL 16
#define SLICE 32
#define SPANS (SLICE / SPAN)
#define SPAN_BYTES (SCALES == NONE || SCALES == ZERO_POINTS ? 0 : SCALES == PAIRS_OF_BYTES ? 2 : 1)
#define LANED(type) VECTOR(type, DECODED)
#if IS_ALIGNED
#define READ_ROWS(type, from) READ_ALIGNED(type, DECODED, from)
#else
#define READ_ROWS(type, from) VLOAD(DECODED, from)
#endif

// A block's scale or offset, as it is stored.
typedef STORED(FLOAT) Float;
typedef LANED(STORED(FLOAT)) Floats;

// A buffer has three planes: the words of codes, the blocks' floats, and the spans' bytes or the zero points.
typedef struct {
    uint rows;
    // The items that one row has in each plane.
    uint words;
    uint floats;
    uint bytes;
    // Where the second and third planes start, each counted in its own items.
    uint first_float;
    uint first_byte;
} Planes;

INLINE void find_planes(Planes* planes, uint rows, uint columns) {
    planes->rows = rows;
    planes->words = columns / SLICE * BITS;
    const uint blocks = (columns + BLOCK - 1) / BLOCK;
    planes->floats = blocks * (1 + HAS_OFFSET);
    planes->bytes = SCALES == ZERO_POINTS ? blocks : columns / SPAN * SPAN_BYTES;
    planes->first_float = (uint)(sizeof(uint) / sizeof(Float)) * rows * planes->words;
    planes->first_byte = (uint)sizeof(Float) * (planes->first_float + rows * planes->floats);
}

// Where one row starts in each plane.
typedef struct {
    uint word;
    uint first_float;
    uint byte;
    uint step; // from one of its items to the next, which is the number of rows in its panel
} PackedRow;

INLINE void find_packed_row(PackedRow* packed_row, const Planes* planes, uint row) {
    const uint lane = row & (PANEL - 1);
    const uint first = row - lane;
    packed_row->word = first * planes->words + lane;
    packed_row->first_float = planes->first_float + first * planes->floats + lane;
    packed_row->byte = planes->first_byte + first * planes->bytes + lane;
    packed_row->step = min(planes->rows - first, (uint)PANEL);
}

// What gives a span its scale and offset, as it was read.
typedef struct {
    // The block's floats.
    Floats scale;
    Floats offset;
    LANED(uint) zero;
    // The span's bytes, or 1 where it has none.
    LANED(uint) first;
    LANED(uint) second;
} Factors;

INLINE LANED(uint) read_word(const global uint* packed, const PackedRow* packed_row, uint item) {
    return READ_ROWS(uint, packed + (packed_row->word + item * packed_row->step));
}

INLINE Floats read_float(const global uint* packed, const PackedRow* packed_row, uint item) {
    const global Float* from = (const global Float*)packed + (packed_row->first_float + item * packed_row->step);
    return READ_ROWS(STORED(FLOAT), from);
}

INLINE LANED(uint) read_byte(const global uint* packed, const PackedRow* packed_row, uint item) {
    const global uchar* from = (const global uchar*)packed + (packed_row->byte + item * packed_row->step);
    return CONVERT(uint, DECODED, READ_ROWS(uchar, from));
}

INLINE void read_factors(Factors* factors, const global uint* packed, const PackedRow* packed_row, uint block,
                         uint span) {
    factors->offset = read_float(packed, packed_row, block * (1 + HAS_OFFSET));
    factors->scale = factors->offset;
    if (HAS_OFFSET) factors->offset = read_float(packed, packed_row, block * 2 + 1);
    factors->zero = (uint)ZERO;
    if (SCALES == ZERO_POINTS) factors->zero = read_byte(packed, packed_row, block);
    factors->second = 1u;
    factors->first = 1u;
    if (SPAN_BYTES > 0) factors->first = read_byte(packed, packed_row, span * SPAN_BYTES);
    if (SPAN_BYTES > 1) factors->second = read_byte(packed, packed_row, span * 2 + 1);
}

INLINE LANED(float) float_times(Floats bits, LANED(int) factor) {
    return UNPACK(FLOAT, DECODED, bits) * CONVERT(float, DECODED, factor);
}

INLINE LANED(float) scale_of(const Factors* factors) {
    const LANED(int) byte = AS(int, DECODED, factors->first);
    return float_times(factors->scale, SCALES == SIGNED ? (byte ^ 128) - 128 : SCALES == NIBBLES ? byte & 15 : byte);
}

INLINE LANED(float) offset_of(const Factors* factors) {
    return float_times(factors->offset, AS(int, DECODED, SCALES == NIBBLES ? factors->first >> 4u : factors->second));
}

typedef struct {
    LANED(uint) words[BITS];
    LANED(float) scales[SPANS];
    LANED(float) offsets[SPANS];
    LANED(float) zeros[SPANS];
} Slice;

INLINE void set_span(Slice* slice, const int span, const Factors* factors) {
    slice->zeros[span] = CONVERT(float, DECODED, factors->zero);
    slice->scales[span] = scale_of(factors);
    slice->offsets[span] = offset_of(factors);
}

INLINE void read_slice(Slice* slice, const global uint* packed, const PackedRow* packed_row, uint number) {
    UNROLL for (int word = 0; word < BITS; word++)
        slice->words[word] = read_word(packed, packed_row, number * BITS + word);
    UNROLL for (int span = 0; span < SPANS; span++) {
        Factors factors;
        // Where the spans of a slice share a block, the compiler must see that they do.
        const uint first = number * SPANS + (BLOCK % SLICE == 0 ? 0 : span);
        read_factors(&factors, packed, packed_row, first / (BLOCK / SPAN), number * SPANS + span);
        set_span(slice, span, &factors);
    }
}

// The unsigned field at bit `place` of the low 23 bits, minus `zero`. The field becomes the mantissa of a float, whose
// exponent makes bit `place` worth 1. That takes no shift, and no conversion, which GPUs do at a fraction of their
// speed.
INLINE LANED(float) field_minus(LANED(uint) bits, int place, uint mask, LANED(float) zero) {
    const uint power = (uint)(150 - place) << 23;
    return AS(float, DECODED, (bits & (mask << place)) | power) - (as_float(power) + zero);
}

#ifdef LEVELS
INLINE LANED(uint) word_of_levels(LANED(uint) code, uint first, uint second, uint third, uint fourth) {
    const LANED(uint) low = (code & 4u) != 0u ? (LANED(uint))second : (LANED(uint))first;
    const LANED(uint) high = (code & 4u) != 0u ? (LANED(uint))fourth : (LANED(uint))third;
    return (code & 8u) != 0u ? high : low;
}
#endif

// So many codes fit a mantissa, and share a shift.
#define CODES_PER_SHIFT (BITS == 2 ? 8 : BITS < 6 ? 4 : 2)

// The level of the code at bit `place`, which is a constant.
INLINE LANED(float) level_at(LANED(uint) bits, int place, LANED(float) zero) {
#ifdef LEVELS
    bits >>= (uint)place;
    return field_minus(word_of_levels(bits, LEVELS) >> ((bits & 3u) << 3u), 0, 255u, (LANED(float))128.0f);
#else
    return field_minus(bits, place, (1u << BITS) - 1u, zero);
#endif
}

// The level of weight `k` of a slice. `k` must be a constant.
INLINE LANED(float) level(const Slice* slice, int k) {
    const int place = k % CODES_PER_SHIFT * BITS;
    const int start = k * BITS - place;
    const int word = start / 32;
    const int shift = start % 32;
    LANED(uint) bits = slice->words[word] >> (uint)shift;
    if (shift + CODES_PER_SHIFT * BITS > 32)
        bits |= slice->words[word + 1 < BITS ? word + 1 : word] << (uint)(32 - shift);
    return level_at(bits, place, slice->zeros[k / SPAN]);
}

// Weight `k` of a slice. With an offset the product is exact, so the sum may be fused with it.
INLINE LANED(float) weight(const Slice* slice, int k) {
    const LANED(float) factor = level(slice, k);
    if (HAS_OFFSET) return slice->scales[k / SPAN] * factor + slice->offsets[k / SPAN];
    return slice->scales[k / SPAN] * factor;
}

// The words in which the codes of four weights start and end, from any multiple of four on.
INLINE void read_four_codes(LANED(uint) words[2], const global uint* packed, const PackedRow* packed_row, uint k) {
    words[0] = read_word(packed, packed_row, k * BITS / 32);
    words[1] = 8 % BITS == 0 ? words[0] : read_word(packed, packed_row, ((k + 4) * BITS - 1) / 32);
}

// The four weights that have those words. They lie in span 0 of `slice`, whose own words are not used.
INLINE void decode_four(LANED(float) weights[4], const LANED(uint) words[2], const Slice* slice, uint k) {
    const uint shift = k * BITS % 32;
    LANED(uint) bits = words[0] >> shift;
    if (8 % BITS != 0) bits |= words[1] << 1u << (31 - shift);
    UNROLL for (int i = 0; i < 4; i++) {
        const int place = i % CODES_PER_SHIFT * BITS;
        const LANED(float) factor = level_at(bits >> (uint)(i * BITS - place), place, slice->zeros[0]);
        weights[i] = HAS_OFFSET ? slice->scales[0] * factor + slice->offsets[0] : slice->scales[0] * factor;
    }
}
