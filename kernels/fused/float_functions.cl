// The functions of floats that no builtin gives rightly on every driver. `TYPED(name)` picks one by the step's type.
//
// WIDTH      As in `elementwise.cl`, which comes first.
// GPU_STYLE  1 if a vector is computed a lane at a time in any case, and a call or an array could cost private memory.

#ifdef cl_khr_fp64
#define FOR_BOTH_FLOATS(DEFINE) DEFINE(float, WIDE(float)) DEFINE(double, WIDE(double))
#else
#define FOR_BOTH_FLOATS(DEFINE) DEFINE(float, WIDE(float))
#endif

// PoCL takes up to fourteen instructions to round to an integer, where the processor needs one.
#if defined(POCL_DEVICE_ADDRESS_BITS) && __clang_major__ >= 14 && defined(__SSE4_1__)
#undef floor
#undef ceil
#undef rint
#undef trunc
#define floor __builtin_elementwise_floor
#define ceil __builtin_elementwise_ceil
#define rint __builtin_elementwise_roundeven
#define trunc __builtin_elementwise_trunc
#endif

// ---- Builtins whose vector forms let one lane spoil another ----
//
// In PoCL 3.1 those are sin, cos and tan of floats, beside a lane that is 2^23 or more. With AVX-512 they are also pow
// and fmod of eight doubles or more, beside a lane that is zero, denormal or not finite; that fmod can run for seconds.

// IN_n lists the calls of `function` on each of n equal parts of two vectors. BY_LANES makes a vector of scalar calls.
#define IN_1(function, x, y) function(x, y)
#define IN_2(function, x, y) IN_1(function, x.lo, y.lo), IN_1(function, x.hi, y.hi)
#define IN_4(function, x, y) IN_2(function, x.lo, y.lo), IN_2(function, x.hi, y.hi)
#define IN_8(function, x, y) IN_4(function, x.lo, y.lo), IN_4(function, x.hi, y.hi)
#define IN_16(function, x, y) IN_8(function, x.lo, y.lo), IN_8(function, x.hi, y.hi)
#define BY_LANES(type, function, x, y) (WIDE(type))(PASTE(IN_, WIDTH)(function, x, y))

#define SINE(x, unused) sin(x)
// Intel's compiler merges the sine and the cosine of one value into a function that rounds both differently. The `fabs`
// hides that the value is the same.
#define COSINE(x, unused) cos(fabs(x))
#define TANGENT(x, unused) tan(x)

#if GPU_STYLE || WIDTH == 1

// The tests for NaN and zero change no value. Without them, Oclgrind reports the store of a vector that is made of
// lanes as uninitialised.
#define sin_of_float(x) (x != x ? x : BY_LANES(float, SINE, x, x))
#define cos_of_float(x) (x != x ? x : BY_LANES(float, COSINE, x, x))
#define tan_of_float(x) (x != x ? x : BY_LANES(float, TANGENT, x, x))
#define fmod_of_double(x, y) (x != x ? x : BY_LANES(double, fmod, x, y))
#define pow_of_double(x, y) (y == 0 ? (WIDE(double))1 : BY_LANES(double, pow, x, y))
// Intel's vector forms of these two can take private memory.
#define fmod_of_float(x, y) (x != x ? x : BY_LANES(float, fmod, x, y))
#define pow_of_float(x, y) (y == 0 ? (WIDE(float))1 : BY_LANES(float, pow, x, y))

#else

#define fmod_of_float fmod
#define pow_of_float pow

// Defines `name`, the slow path of a vector function. It calls the scalar builtin in the lanes that `hard` marks, and
// keeps the fast path's results, `easy`, in the others.
#define DEFINE_HARD_LANES(name, type, function)                                                         \
    static __attribute__((noinline)) WIDE(type) name(WIDE(type) x, WIDE(type) y, WIDE(MASK(type)) hard, \
                                                     WIDE(type) easy) {                                 \
        type xs[WIDTH];                                                                                 \
        type ys[WIDTH];                                                                                 \
        type results[WIDTH];                                                                            \
        MASK(type) is_hard[WIDTH];                                                                      \
        TO_LANES(type, WIDTH, x, xs)                                                                    \
        TO_LANES(type, WIDTH, y, ys)                                                                    \
        TO_LANES(type, WIDTH, easy, results)                                                            \
        TO_LANES(MASK(type), WIDTH, hard, is_hard)                                                      \
        _Pragma("nounroll") for (int lane = 0; lane < WIDTH; lane++)                                    \
            if (is_hard[lane]) results[lane] = function(xs[lane], ys[lane]);                            \
        return FROM_LANES(type, WIDTH, results);                                                        \
    }

// An angle as whole `quarters` of a turn, and the sine and the cosine of the rest, which is below 0.95.
typedef struct {
    WIDE(int) quarters;
    WIDE(float) sine;
    WIDE(float) cosine;
} Angle;

// Cody and Waite's range reduction, for angles below 2^22, and then a polynomial for each of the sine and the cosine.
INLINE Angle reduce_angle(WIDE(float) x) {
    typedef WIDE(float) V;
    const V rounder = 0x1.8p23f; // adding it leaves an integer in the low bits
    const V shifted = fma(x, (V)M_2_PI_F, rounder);
    const V back = rounder - shifted;
    // The three constants add up to pi / 2.
    const V rest = fma(back, (V)(-1.7151245e-15f), fma(back, (V)(-4.371139e-8f), fma(back, (V)1.5707964f, x)));
    const V square = rest * rest;
    const V odd = fma(fma(fma((V)2.710008e-6f, square, (V)(-1.9838648e-4f)), square, (V)8.333328e-3f), square,
                      (V)(-0.16666667f));
    const V even = fma(fma((V)2.4424262e-5f, square, (V)(-1.388759e-3f)), square, (V)4.166666e-2f);
    const Angle angle = {
        .quarters = AS(int, WIDTH, shifted),
        .sine = x == 0 ? x : fma(odd * square, rest, rest),
        .cosine = fma(fma(even, square, (V)(-0.5f)), square, (V)1),
    };
    return angle;
}

// The sine of an angle that is `more` quarters of a turn further on.
INLINE WIDE(float) sine_after(Angle angle, int more) {
    const WIDE(int) quarters = AS(int, WIDTH, AS(uint, WIDTH, angle.quarters) + (uint)more);
    const WIDE(float) value = (quarters & 1) != 0 ? angle.cosine : angle.sine;
    return (quarters & 2) != 0 ? -value : value;
}

#define DEFINE_OF_ANGLE(name, function, value)                   \
    DEFINE_HARD_LANES(hard_##name, float, function)              \
    INLINE WIDE(float) name(WIDE(float) x) {                     \
        const Angle angle = reduce_angle(x);                     \
        const WIDE(float) easy = value;                          \
        const WIDE(int) hard = fabs(x) >= 0x1p22f;               \
        return any(hard) ? hard_##name(x, x, hard, easy) : easy; \
    }
DEFINE_OF_ANGLE(sin_of_float, SINE, sine_after(angle, 0))
DEFINE_OF_ANGLE(cos_of_float, COSINE, sine_after(angle, 1))
DEFINE_OF_ANGLE(tan_of_float, TANGENT, sine_after(angle, 0) / sine_after(angle, 1))

#ifdef cl_khr_fp64
static __attribute__((noinline)) double4 pow_of_four(double4 x, double4 y) { return pow(x, y); }
#if WIDTH == 16
#define pow_of_double(x, y) (double16)(IN_4(pow_of_four, x, y))
#elif WIDTH == 8
#define pow_of_double(x, y) (double8)(IN_2(pow_of_four, x, y))
#else
#define pow_of_double pow
#endif

// Below 2^52, the rounded quotient is the floor of the true one, or one more. Either way the fma is exact.
DEFINE_HARD_LANES(hard_fmod, double, fmod)
INLINE WIDE(double) fmod_of_double(WIDE(double) x, WIDE(double) y) {
    const WIDE(double) divisor = fabs(y);
    const WIDE(double) quotient = fabs(x) / divisor;
    const WIDE(double) rest = fma(0x1p52 - (quotient + 0x1p52), divisor, fabs(x));
    const WIDE(double) easy = copysign(rest < 0 ? rest + divisor : rest, x);
    const WIDE(long) hard = quotient >= 0x1p52 || divisor == (double)INFINITY;
    return any(hard) ? hard_fmod(x, y, hard, easy) : easy;
}
#endif

#endif

#define sin_of_double sin
#define cos_of_double(x) COSINE(x, x)
#define tan_of_double tan

// ---- The edge of overflow ----

#define exp_of_float exp
#define sinh_of_float sinh
#define cosh_of_float cosh

#ifdef cl_khr_fp64
// `last` is the largest operand whose result is finite, and `peak` is that result. PoCL overflows up to 2e-6 before
// `last`. In that stretch the function is `peak` times exp(x - last), for which three terms of the series are enough.
INLINE WIDE(double) up_to_overflow(WIDE(double) x, WIDE(double) builtin, double last, double peak) {
    const WIDE(double) past = x - last;
    return past > -3e-6 && past <= 0 ? peak + peak * (past + 0.5 * past * past) : builtin;
}
#define exp_of_double(x) up_to_overflow(x, exp(x), 709.782712893384, 1.7976931348622732e308)
#define HYPERBOLIC(function, x) up_to_overflow(fabs(x), function(x), 710.4758600739439, 1.7976931348621744e308)
#define sinh_of_double(x) copysign(HYPERBOLIC(sinh, x), x)
#define cosh_of_double(x) HYPERBOLIC(cosh, x)
#endif

// ---- Division that rounds down ----

// Taking the remainder off first keeps a quotient from rounding up to the next integer.
#define DEFINE_FLOOR_DIVISION(type, V)                                                          \
    static inline V floor_remainder_of_##type(V x, V y) {                                       \
        const V rest = fmod_of_##type(x, y);                                                    \
        return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;                            \
    }                                                                                           \
    static inline V floor_divide_of_##type(V x, V y) {                                          \
        const V rest = fmod_of_##type(x, y);                                                    \
        const V quotient = (x - rest) / y - (rest != 0 && (rest < 0) != (y < 0) ? (V)1 : (V)0); \
        return y == 0 ? x / y : copysign(rint(quotient), x / y);                                \
    }
FOR_BOTH_FLOATS(DEFINE_FLOOR_DIVISION)

// ---- Activations, which keep their digits far into the tails ----
//
// In the tails, `exp` multiplies the error of its argument by the argument's size. So an argument comes in two parts:
// its rounded value, and the `rest` that rounding dropped.

// PoCL's tanh stops one unit short of 1, where `x * (1 + tanh(x))` needs it exact. Past this, it rounds to 1.
#define FLAT_float 9.011f
#define FLAT_double 19.062

// gelu_tanh(x) is x sigmoid(x (LINEAR + CUBIC x^2)), where LINEAR is sqrt(8 / pi), and CUBIC is 0.044715 times that.
// LINEAR's last bits are zero, so that it can be taken exactly from the sum in brackets.
#define LINEAR_float 1.5957689f
#define LINEAR_REST_float 1.930779e-7f
#define CUBIC_float 0.071354814f
#define CUBIC_REST_float 2.3988325e-9f
#define LINEAR_double 1.5957691216057341
#define LINEAR_REST_double -3.430362161966579e-15
#define CUBIC_double 0.07135481627260025
#define CUBIC_REST_double -6.175149918155315e-19

// The normal distribution's mass beyond `a` is exp(-a^2 / 2) P(t) / (a + 3), where t is (a - 3) / (a + 3). These are
// the coefficients of P, highest first, as Chebyshev interpolation gives them for `a` up to 14.5 and up to 38.7.
#define TAIL_float                                                                                            \
    3.70406e-5f, -2.2437287e-4f, -9.3646004e-4f, 1.0367933e-3f, 6.935622e-3f, -1.0468525e-2f, -4.7258116e-2f, \
    0.23001833f, -0.5093322f, 0.72908366f
#define TAIL_double                                                                               \
    -4.7805094973823025e-9, -1.312515188324033e-8, 1.6545811527335473e-8, 9.482684450220259e-8,   \
    5.6882794180483995e-8, -2.7320263722115143e-7, -6.075018084396279e-7, 8.350870741700547e-9,   \
    2.2657675005497195e-6, 3.6397161167568033e-6, -3.521614330490704e-6, -2.0689015183740165e-5,  \
    -1.3244942004928808e-5, 7.881264937999601e-5, 1.543942626480643e-4, -2.565753445208667e-4,    \
    -1.0458285991071126e-3, 1.0275922590885682e-3, 6.9726212388868695e-3, -1.0462867023314799e-2, \
    -4.7263025142921966e-2, 0.2300177199746038, -0.50933198191749, 0.729083690133373

#define DEFINE_ACTIVATIONS(type, V)                                                                                  \
    INLINE V tanh_of_##type(V x) { return fabs(x) > FLAT_##type ? copysign((V)1, x) : tanh(x); }                     \
    /* With a plain zero, LLVM 15 drops the sign of an f16 -0 if another step shares the comparison. */              \
    INLINE V relu_of_##type(V x) { return x < 0 ? copysign((V)0, -x) : x; }                                          \
    INLINE V sigmoid_of_##type(V x) {                                                                                \
        const V decay = exp(-fabs(x));                                                                               \
        return (x < 0 ? decay : (V)1) / (1 + decay);                                                                 \
    }                                                                                                                \
    /* x sigmoid(z), where z has the sign of x and the size `size + rest`. Deep in the tail the exponential would */ \
    /* be denormal before the product is, so there it is applied in two halves. */                                   \
    INLINE V times_sigmoid_of_##type(V x, V size, V rest) {                                                          \
        const V part = exp(size > 80 ? size * -0.5f : -size);                                                        \
        const V decay = part - part * rest;                                                                          \
        return (x < 0 ? x * decay * (size > 80 ? part : (V)1) : x) / (1 + decay);                                    \
    }                                                                                                                \
    INLINE V silu_of_##type(V x) { return times_sigmoid_of_##type(x, fabs(x), (V)0); }                               \
    INLINE V gelu_tanh_of_##type(V x) {                                                                              \
        const V size = fabs(x) < 30 ? fabs(x) : (V)30;                                                               \
        const V square = size * size;                                                                                \
        const V cubic = CUBIC_##type;                                                                                \
        const V sum = fma(cubic, square, (V)LINEAR_##type);                                                          \
        const V product = size * sum;                                                                                \
        const V constants_rest = fma((V)(CUBIC_REST_##type), square, (V)(LINEAR_REST_##type));                       \
        const V terms_rest = fma(cubic, fma(size, size, -square), constants_rest);                                   \
        const V sum_rest = fma(cubic, square, LINEAR_##type - sum) + terms_rest;                                     \
        return times_sigmoid_of_##type(x, product, fma(size, sum_rest, fma(size, sum, -product)));                   \
    }                                                                                                                \
    /* `factor` times the normal distribution's CDF at x. */                                                         \
    INLINE V times_ndtr_of_##type(V factor, V x) {                                                                   \
        const type coefficients[] = {TAIL_##type};                                                                   \
        const V size = fabs(x) < 40 ? fabs(x) : (V)40;                                                               \
        const V inverse = 1 / (size + 3);                                                                            \
        const V t = (size - 3) * inverse;                                                                            \
        V ratio = coefficients[0];                                                                                   \
        UNROLL for (int term = 1; term < sizeof(coefficients) / sizeof(type); term++)                                \
            ratio = fma(ratio, t, (V)coefficients[term]);                                                            \
        const V square = size * size;                                                                                \
        const V rest = fma(size, size, -square) * 0.5f;                                                              \
        const V decay = exp(square * -0.5f);                                                                         \
        ratio *= fma(-rest, inverse, inverse);                                                                       \
        return x < 0 ? factor * ratio * decay : factor * fma(-ratio, decay, (V)1);                                   \
    }                                                                                                                \
    INLINE V gelu_of_##type(V x) { return times_ndtr_of_##type(x, x); }                                              \
    INLINE V ndtr_of_##type(V x) { return times_ndtr_of_##type(x != x ? x : (V)1, x); }
FOR_BOTH_FLOATS(DEFINE_ACTIVATIONS)
