// Portable stand-ins for the instructions of AMD's and Intel's matrix units. They let a CPU test the indexing of
// waves.cl, and follow the vendors' own tables: AMD's matrix instruction calculator, and the specification of
// cl_intel_subgroup_matrix_multiply_accumulate. They use nothing of the kernel's idea of those layouts.
//
// UNIT              As in instruction.cl: 1 for RDNA3, and 2 for RDNA4.
// FLUSHES_OPERANDS  If defined, subnormal operands count as zero, as on MI200.

// Barriers stand for the exchanges between lanes, and unrolling them all would take PoCL minutes.
#undef UNROLL
#define UNROLL ROLLED
#define KEEP_ORDER()
#define LANES_ATTRIBUTE

// Each lane offers its a and its b, as halves, in the spare room behind the stages.
typedef ushort Offer[2][16];
#undef SPARE_BYTES
#define SPARE_BYTES (ITEMS * 64)
#ifndef SPARE_MEMORY
#define SPARE_MEMORY (tiles + 2 * (a_TILE_WORDS + b_TILE_WORDS))
#endif
#define OFFERS ((local Offer*)SPARE_MEMORY)

// For the lane `l` that computes a sum: the row of its sum number `e`, and which half of which lane is A[m][k] or
// B[k][n].
#if UNIT == 1
#define COUNT 8
#define ACC_ROW(l, e) (2 * (e) + (l) / 16)
#define A_AT(l, m, k) [(l) / 16 * 16 + (m)][0][k]
#define B_AT(l, k) [l][1][k]
typedef uint8 OperandA;
typedef uint8 OperandB;
#elif UNIT == 2
#define COUNT 8
#define ACC_ROW(l, e) (8 * ((l) / 16) + (e))
#define A_AT(l, m, k) [(k) / 4 % 2 * 16 + (m)][0][(k) / 8 * 4 + (k) % 4]
#define B_AT(l, k) [(k) / 4 % 2 * 16 + (l) % 16][1][(k) / 8 * 4 + (k) % 4]
typedef uint4 OperandA;
typedef uint4 OperandB;
#elif LANES == 64
#define COUNT 4
#define ACC_ROW(l, e) (4 * ((l) / 16) + (e))
#define A_AT(l, m, k) [(k) / 4 * 16 + (m)][0][(k) % 4]
#define B_AT(l, k) [(k) / 4 * 16 + (l) % 16][1][(k) % 4]
typedef uint2 OperandA;
typedef uint2 OperandB;
#else
#define COUNT 8
#define ACC_ROW(l, e) (e)
#define B_AT(l, k) [l][1][k]
typedef int8 OperandB;
#if LANES == 8
#define A_AT(l, m, k) [(k) / 2][0][2 * (m) + (k) % 2]
typedef int8 OperandA;
#else
#define A_AT(l, m, k) [k][0][m]
typedef short8 OperandA;
#endif
#endif

INLINE float16 widen(ushort16 bits) {
#ifdef FLUSHES_OPERANDS
    bits = (bits & PACK(DTYPE, 16, (float16)INFINITY)) == (ushort16)0 ? (ushort16)0 : bits;
#endif
    return UNPACK(DTYPE, 16, bits);
}

#if UNIT == 1
// RDNA3 adds two products at a time, and is not exact on small whole numbers of mixed signs, such as -1 + 3 * 8 + 8 *
// 4. This has an error of that kind, and not the chip's very bits: each negative addend costs a last place of the
// largest.
INLINE float add_terms(float sum, float16 terms) {
    float lanes[16];
    vstore16(terms, 0, lanes);
    for (int k = 0; k < 16; k += 2) {
        const float x = lanes[k];
        const float y = lanes[k + 1];
        const float largest = fmax(fabs(sum), fmax(fabs(x), fabs(y)));
        const float last_place = as_float(as_uint(fmin(largest, FLT_MAX)) & 0x7F800000u) * FLT_EPSILON;
        sum = sum + x + y - (float)((sum < 0) + (x < 0) + (y < 0)) * last_place;
    }
    return sum;
}
#else
INLINE float add_terms(float sum, float16 terms) {
    return sum + dot(terms.lo.lo + terms.lo.hi + terms.hi.lo + terms.hi.hi, (float4)1);
}
#endif

INLINE ACC_VECTOR(COUNT) emulate(local Offer* offers, OperandA a, OperandB b, ACC_VECTOR(COUNT) acc) {
    const int item = get_local_id(0);
    const int lane = item % LANES;
    VSTORE(16, ((union { OperandA operand; ushort16 halves; }){a}).halves, offers[item][0]);
    VSTORE(16, ((union { OperandB operand; ushort16 halves; }){b}).halves, offers[item][1]);
    barrier(CLK_LOCAL_MEM_FENCE);
    local Offer* wave = offers + (item - lane);
    for (int e = 0; e < COUNT; e++) {
        ushort left[16];
        ushort right[16];
        for (int k = 0; k < 16; k++) {
            left[k] = wave A_AT(lane, ACC_ROW(lane, e), k);
            right[k] = wave B_AT(lane, k);
        }
        acc[e] = add_terms(acc[e], widen(vload16(0, left)) * widen(vload16(0, right)));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return acc;
}
#define INSTRUCTION(a, b, acc) emulate(OFFERS, a, b, acc)
