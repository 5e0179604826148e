// The multiply with integer dot products of four bytes (DP4A), for gemv_dots.cl and tiled_dots.cl. Needs
// ../../quantized/dequantize.cl, with no LEVELS.
//
// DOT_INSTRUCTION  whose dot product it uses: one of the five below.
// INPUT            the dtype of a: f32, f16 or bf16. Its rows are contiguous, and start at whole slices.
// ROWS             the rows that a work-item multiplies by each slice of weights.
// PLACES           the slices of a that local memory holds.
//
// It quantises each slice of a to 8 bits: whole multiples of 1/127 of the slice's largest magnitude. A "quad" is four
// such bytes, or four codes of the weights, in one word.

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
INLINE LANED(uint) quad_of(const Slice* slice, const int quad) {
    const uint mask = (1u << BITS) - 1u;
    if (BITS == 8) return slice->words[quad % BITS] ^ 0x80808080u;
    if (8 % BITS == 0) return slice->words[quad * BITS / 8] >> (uint)(quad * BITS % 8) & mask * 0x01010101u;
    const int word = 4 * quad * BITS / 32;
    const uint shift = 4 * quad * BITS % 32;
    LANED(uint) bits = slice->words[word] >> shift;
    if (shift + 4 * BITS > 32) bits |= slice->words[word + 1 < BITS ? word + 1 : word] << (32u - shift);
    const LANED(uint) pairs = (bits & 0xFFFFu) | bits >> 2u * BITS << 16u;
    return (pairs & mask * 0x00010001u) | (pairs << (8u - BITS) & mask * 0x01000100u);
}

// The position in its slice of one byte of a quad.
INLINE int position_of(const int quad, const int byte) {
    const int in_byte = 8 % BITS == 0 ? 8 / BITS : 1;
    return (quad / in_byte * 4 + byte) * in_byte + quad % in_byte;
}

// Slices of a, quantised. Each has its quads, and as factors its scale and then the sum of each span's bytes.
#if SPANS == 1
#define FACTORS 2
#else
#define FACTORS 4
#endif
typedef struct {
    uint4 quads[2][PLACES];
    VECTOR(float, FACTORS) factors[PLACES];
} Rounded;

INLINE void round_slice(local Rounded* rounded, uint place, global const STORED(INPUT)* from) {
    float values[SLICE];
    UNROLL for (int k = 0; k < SLICE; k += 8)
        TO_LANES(float, 8, UNPACK(INPUT, 8, READ_ALIGNED(STORED(INPUT), 8, from + k)), values + k)
    float factors[4] = {0.0f, 0.0f, 0.0f, 0.0f};

    // Find the scale. Compared as bits, a NaN is the largest of all. A NaN or an infinity makes the scale NaN.
    uint bits = 0;
    UNROLL for (int k = 0; k < SLICE; k++) bits = max(bits, as_uint(values[k]) & 0x7FFFFFFFu);
    const float largest = fmax(as_float(min(bits, 0x7F7FFFFFu)), 0x1p-118f);
    const float inverse = 127.0f / largest;
    factors[0] = bits < 0x7F800000u ? largest * (1.0f / 127.0f) : NAN;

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
        factors[1 + span] = (float)total;
    }
    rounded->quads[0][place] = FROM_LANES(uint, 4, quads);
    rounded->quads[1][place] = FROM_LANES(uint, 4, quads + 4);
    rounded->factors[place] = FROM_LANES(float, FACTORS, factors);
}

// Multiplies a slice of DECODED columns by ROWS rows. Their slices are `step` apart in `rounded`, from `place` on.
INLINE void add_slice(LANED(float) acc[ROWS], const Slice* slice, local const Rounded* rounded, uint place,
                      const uint step) {
    LANED(uint) codes[8];
    LANED(float) offsets[SPANS]; // the weight whose code is 0
    UNROLL for (int quad = 0; quad < 8; quad++) codes[quad] = quad_of(slice, quad);
    UNROLL for (int span = 0; span < SPANS; span++)
        offsets[span] = HAS_OFFSET ? slice->offsets[span] : slice->scales[span] * -(float)ZERO;

    UNROLL for (int row = 0; row < ROWS; row++, place += step) {
        uint quads[8];
        float factors[FACTORS];
        TO_LANES(uint, 4, rounded->quads[0][place], quads)
        TO_LANES(uint, 4, rounded->quads[1][place], quads + 4)
        TO_LANES(float, FACTORS, rounded->factors[place], factors)
        LANED(float) sum;
        UNROLL for (int span = 0; span < SPANS; span++) {
            int dots[DECODED];
            UNROLL for (int column = 0; column < DECODED; column++) {
                dots[column] = 0;
                UNROLL for (int quad = span * SPAN / 4, i = 0; i < SPAN / 4; i++)
                    dots[column] = add_dot(PART(DECODED, codes[quad + i], column), quads[quad + i], dots[column]);
            }
            const LANED(float) whole = CONVERT(float, DECODED, FROM_LANES(int, DECODED, dots));
            sum = span == 0 ? slice->scales[span] * whole : sum + slice->scales[span] * whole;
            if (BITS < 8) sum += offsets[span] * factors[1 + span];
        }
        acc[row] += sum * factors[0];
    }
}
