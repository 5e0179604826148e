// The macros and the integer functions that the OpenCL expressions in src/ops/table.rs may use.
//
// WIDTH  The number of elements that a work-item handles at once: 1, 2, 4, 8 or 16.
// TYPE   The value type of the current step's operands. The fused expression redefines it as it goes.

// Every operation rounds on its own, so that fusing changes no result.
#pragma OPENCL FP_CONTRACT OFF

#define WIDE(type) VECTOR(type, WIDTH)

// T is the type of a step's operands, and REAL(0.5) is a constant of that precision. TYPED(sin) is `sin_of_float` or
// `sin_of_double`. WRAP(x, +, y) is signed arithmetic that wraps instead of being undefined.
#define T WIDE(TYPE)
#define TYPED(function) PASTE(function##_of_, TYPE)
#define REAL(number) PASTE(REAL_, TYPE)(number)
#define REAL_float(number) number##f
#define REAL_double(number) number
#define WRAP(x, operator, y) AS(TYPE, WIDTH, AS(UNSIGNED(TYPE), WIDTH, x) operator AS(UNSIGNED(TYPE), WIDTH, y))

// TRUTH turns a comparison into a bool, 1 or 0. WHERE turns a bool into the condition of a `?:` between values of
// `type`.
#define TRUTH(comparison) ONE_IF(int, WIDTH, comparison)
#define WHERE(type, truth) (CONVERT(MASK(type), WIDTH, truth) != 0)

// Float to integer as Rust's `as`. Not every driver's saturating conversion turns NaN into 0.
#define SATURATE(dtype, x) UNPACK(dtype, WIDTH, PASTE(WIDE(PASTE(convert_, STORED(dtype))), _sat)(x != x ? (T)0 : x))

#if WIDTH == 1
#define ANY(comparison) (comparison)
#else
#define ANY(comparison) any(comparison)
#endif

// Division by zero is unspecified and MIN / -1 may trap, so both divide by 1 and are put right afterwards.
#define DEFINE_INTEGER_FUNCTIONS(type, V, U, is_signed)                                     \
    INLINE V safe_divisor_of_##type(V y) {                                                  \
        const V divisor = y == (V)(-is_signed) ? (V)0 : y;                                  \
        return divisor | ONE_IF(type, WIDTH, divisor == (V)0);                              \
    }                                                                                       \
    INLINE V floor_remainder_of_##type(V x, V y) {                                          \
        const V rest = x % safe_divisor_of_##type(y);                                       \
        return rest + (rest != (V)0 && (rest ^ y) < (V)0 ? y : (V)0);                       \
    }                                                                                       \
    INLINE V floor_divide_of_##type(V x, V y) {                                             \
        const V divisor = safe_divisor_of_##type(y);                                        \
        const V quotient = x / divisor;                                                     \
        const V rest = x - quotient * divisor;                                              \
        const V floored = quotient - (rest != (V)0 && (rest ^ y) < (V)0 ? (V)1 : (V)0);     \
        const V negated = AS(type, WIDTH, (U)0 - AS(UNSIGNED(type), WIDTH, x));             \
        return y == (V)0 ? (V)0 : y != divisor ? negated : floored;                         \
    }                                                                                       \
    INLINE V shift_left_of_##type(V x, V y) {                                               \
        const U count = AS(UNSIGNED(type), WIDTH, y);                                       \
        const U shifted = AS(UNSIGNED(type), WIDTH, x) << count;                            \
        return AS(type, WIDTH, count < (U)(8 * sizeof(type)) ? shifted : (U)0);             \
    }                                                                                       \
    INLINE V shift_right_of_##type(V x, V y) {                                              \
        const V last = (type)(8 * sizeof(type) - 1);                                        \
        return (y & ~last) == (V)0 ? x >> y : x >> last >> (V)1;                            \
    }                                                                                       \
    /* Exponentiation by squaring. A negative power is 0, except of 1 and -1. */            \
    static inline V power_of_##type(V x, V y) {                                             \
        U result = 1;                                                                       \
        U base = AS(UNSIGNED(type), WIDTH, x);                                              \
        for (V rest = y < (V)0 ? y & (V)1 : y; ANY(rest != (V)0); rest >>= 1, base *= base) \
            result *= (rest & (V)1) != (V)0 ? base : (U)1;                                  \
        return y < (V)0 && x != (V)1 && x != (V)(-1) ? (V)0 : AS(type, WIDTH, result);      \
    }
DEFINE_INTEGER_FUNCTIONS(int, WIDE(int), WIDE(uint), 1)
DEFINE_INTEGER_FUNCTIONS(uint, WIDE(uint), WIDE(uint), 0)
DEFINE_INTEGER_FUNCTIONS(long, WIDE(long), WIDE(ulong), 1)
DEFINE_INTEGER_FUNCTIONS(ulong, WIDE(ulong), WIDE(ulong), 0)
