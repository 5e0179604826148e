// The multiply of gemv_quantized.cl with integer dot products of four bytes (DP4A), for a lone row. Needs
// ../../quantized/dequantize.cl, with a DECODED of 1 and no LEVELS.
//
// DOT_INSTRUCTION  whose dot product it uses: one of the five below.
//
// It quantises each slice of the row to 8 bits: whole multiples of 1/127 of the slice's largest magnitude. A "quad" is
// four such bytes, or four codes of the weights, in one word.

#define PORTABLE 0
#define KHRONOS 1
#define ARM 2
#define NVIDIA 3
#define AMD 4

#if DOT_INSTRUCTION == ARM
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#endif

// `sum`, plus the dot product of the signed bytes of two words.
INLINE int add_dot(uint x, uint y, int sum) {
#if DOT_INSTRUCTION == KHRONOS
    return sum + dot_4x8packed_ss_int(x, y);
#elif DOT_INSTRUCTION == ARM
    return sum + arm_dot(as_char4(x), as_char4(y));
#elif DOT_INSTRUCTION == NVIDIA
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(y));
    return sum;
#elif DOT_INSTRUCTION == AMD && (defined(__GFX11__) || defined(__GFX12__))
    return __builtin_amdgcn_sudot4(true, x, true, y, sum, false);
#elif DOT_INSTRUCTION == AMD
    return __builtin_amdgcn_sdot4(x, y, sum, false);
#else
    UNROLL for (int shift = 0; shift < 32; shift += 8) sum += (as_int(x << shift) >> 24) * (as_int(y << shift) >> 24);
    return sum;
#endif
}

// Four codes of one span, in the bytes of a word. A code of 8 bits has ZERO subtracted, since the bytes are signed.
INLINE uint quad_of(const Slice* slice, const int quad) {
    const uint mask = (1u << BITS) - 1u;
    if (BITS == 8) return slice->words[quad % BITS] ^ 0x80808080u;
    if (8 % BITS == 0) return slice->words[quad * BITS / 8] >> (quad * BITS % 8) & mask * 0x01010101u;
    const int start = 4 * quad * BITS;
    const int word = start / 32;
    const int shift = start % 32;
    uint bits = slice->words[word] >> shift;
    if (shift + 4 * BITS > 32) bits |= slice->words[word + 1 < BITS ? word + 1 : word] << (32 - shift);
    const uint pairs = (bits & 0xFFFFu) | bits >> 2 * BITS << 16;
    return (pairs & mask * 0x00010001u) | (pairs << (8 - BITS) & mask * 0x01000100u);
}

// The position in its slice of one byte of a quad.
INLINE int position_of(const int quad, const int byte) {
    const int in_byte = 8 % BITS == 0 ? 8 / BITS : 1;
    return (quad / in_byte * 4 + byte) * in_byte + quad % in_byte;
}

// A stretch of the row, quantised. Each slice has its quads, its scale, and the sum of each span's bytes.
#define ROUNDED_SLICES 128
typedef struct {
    uint4 quads[ROUNDED_SLICES][2];
    float scales[ROUNDED_SLICES];
    float totals[ROUNDED_SLICES][SPANS];
} Rounded;

INLINE void round_slice(local Rounded* rounded, uint place, global const float* from) {
    float values[SLICE];
    UNROLL for (int k = 0; k < SLICE; k += 4) TO_LANES(float, 4, READ_ALIGNED(float, 4, from + k), values + k)
    // Find the scale. Compared as bits, a NaN is the largest of all. A NaN or an infinity makes the scale NaN.
    uint bits = 0;
    UNROLL for (int k = 0; k < SLICE; k++) bits = max(bits, as_uint(values[k]) & 0x7FFFFFFFu);
    const float largest = fmax(as_float(min(bits, 0x7F7FFFFFu)), 0x1p-118f);
    const float inverse = 127.0f / largest;
    rounded->scales[place] = bits < 0x7F800000u ? largest * (1.0f / 127.0f) : NAN;

    // Round to bytes, in the order that `quad_of` gives the weights' codes.
    uint quads[8];
    UNROLL for (int quad = 0; quad < 8; quad++) {
        quads[quad] = 0;
        // Adding 1.5 * 2^23 leaves no bits below the point, so the lowest byte is the nearest whole number.
        UNROLL for (int byte = 0; byte < 4; byte++)
            quads[quad] |= (as_uint(values[position_of(quad, byte)] * inverse + 0x1.8p23f) & 255u) << 8 * byte;
    }

    // Sum each span's bytes, which ZERO and the span's offset are multiplied by.
    UNROLL for (int span = 0; span < SPANS; span++) {
        int total = 0;
        UNROLL for (int quad = 0; quad < SPAN / 4; quad++)
            total = add_dot(quads[span * SPAN / 4 + quad], 0x01010101u, total);
        rounded->totals[place][span] = (float)total;
    }
    rounded->quads[place][0] = FROM_LANES(uint, 4, quads);
    rounded->quads[place][1] = FROM_LANES(uint, 4, quads + 4);
}

INLINE float dot_slice(const Slice* slice, local const Rounded* rounded, uint place) {
    uint quads[8];
    TO_LANES(uint, 4, rounded->quads[place][0], quads)
    TO_LANES(uint, 4, rounded->quads[place][1], quads + 4)
    float sum = 0.0f;
    UNROLL for (int span = 0; span < SPANS; span++) {
        int dots = 0;
        UNROLL for (int quad = 0; quad < SPAN / 4; quad++)
            dots = add_dot(quad_of(slice, span * SPAN / 4 + quad), quads[span * SPAN / 4 + quad], dots);
        const float total = rounded->totals[place][span];
        sum += slice->scales[span] * (BITS == 8 || ZERO == 0 ? (float)dots : (float)dots - (float)ZERO * total);
        if (HAS_OFFSET) sum += slice->offsets[span] * total;
    }
    return sum * rounded->scales[place];
}
