// A CPU's integer dot product, for an a of i16 and affine weights that have one scale in each row. Needs
// ../../quantized/dequantize.cl.
//
// A "pair" is two i16 in one word: those of neighbouring positions of k. x86's pmaddwd multiplies two vectors of pairs
// and adds each lane's two products, which is twice the work of an FMA. Where there is such an instruction, this file
// defines PAIR_DOT. load/panels.cl then packs pairs in place of floats, and micro_kernel.cl multiplies those.
//
// A packed panel of b has DEPTH / 2 rows of pairs, and then a row of scales.

#if BLOCK == WHOLE_ROW && WIDTH == 16 && defined(__AVX512BW__)
#define PAIR_DOT __builtin_ia32_pmaddwd512
#elif BLOCK == WHOLE_ROW && WIDTH == 8 && defined(__AVX2__)
#define PAIR_DOT __builtin_ia32_pmaddwd256
#endif

#ifdef PAIR_DOT

#if DEPTH > 256
#error "an int holds the sum of at most 256 products of an i16 and a level"
#endif

#define ROW_OF_SCALES (DEPTH / 2)

typedef VECTOR(int, WIDTH) IntVec;
// OpenCL C has no vector of 32 lanes.
typedef short ShortVec __attribute__((vector_size(4 * WIDTH)));

// The pairs lie in the workspace as the bits of floats.
INLINE IntVec pair_dot(AccVec x, AccVec y) {
    return __builtin_astype(PAIR_DOT(__builtin_astype(x, ShortVec), __builtin_astype(y, ShortVec)), IntVec);
}

// The levels of weights `k` and `k + 1` of a slice, as a pair. `k` must be a constant.
INLINE AccVec pair_of_levels(const Slice* slice, int k) {
    const uint mask = (1u << BITS) - 1u;
    const LANED(uint) zero = CONVERT(uint, WIDTH, slice->zeros[0]);
    const LANED(uint) codes = slice->words[k * BITS / 32] >> (uint)(k * BITS % 32);
    const LANED(uint) first = (codes & mask) - zero;
    const LANED(uint) second = (codes >> (uint)BITS & mask) - zero;
    return AS(float, WIDTH, (first & 0xFFFFu) | second << 16u);
}

#endif
