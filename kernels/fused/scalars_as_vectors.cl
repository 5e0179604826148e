// A CPU's driver approximates these builtins in one way for one or two lanes, and in another for more. An expression
// must give the same bits in kernels of any width, so there the narrow forms are computed as part of four lanes.
//
// The GPU style has the scalar ones at any width, since some of its functions go a lane at a time.

#if (WIDTH <= 2 || GPU_STYLE) && defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define OVERLOAD INLINE __attribute__((overloadable))
#if WIDTH == 1
#define FOR_VECTORS(definition)
#else
#define FOR_VECTORS(definition) OVERLOAD definition
#endif
#if WIDTH == 2
#define AT_LEAST_FOUR(x) x.xyxy
#define OWN_LANES(result) result.lo
#else
#define AT_LEAST_FOUR(x) x
#define OWN_LANES(result) result
#endif
#define AS_LANE(name, function, type, V)                     \
    OVERLOAD type name(type x) { return function((V)x).s0; } \
    FOR_VECTORS(WIDE(type) name(WIDE(type) x) { return OWN_LANES(function(AT_LEAST_FOUR(x))); })
#define AS_LANE_OF_TWO(name, function, type, V)                            \
    OVERLOAD type name(type x, type y) { return function((V)x, (V)y).s0; } \
    FOR_VECTORS(WIDE(type) name(WIDE(type) x, WIDE(type) y) {              \
        return OWN_LANES(function(AT_LEAST_FOUR(x), AT_LEAST_FOUR(y)));    \
    })
#ifdef cl_khr_fp64
#define BOTH(DEFINE, name, function) DEFINE(name, function, float, float4) DEFINE(name, function, double, double4)
#else
#define BOTH(DEFINE, name, function) DEFINE(name, function, float, float4)
#endif

BOTH(AS_LANE, exp_as_lane, exp)
#undef exp
#define exp exp_as_lane
BOTH(AS_LANE, exp2_as_lane, exp2)
#undef exp2
#define exp2 exp2_as_lane
BOTH(AS_LANE, expm1_as_lane, expm1)
#undef expm1
#define expm1 expm1_as_lane
BOTH(AS_LANE, log_as_lane, log)
#undef log
#define log log_as_lane
BOTH(AS_LANE, log2_as_lane, log2)
#undef log2
#define log2 log2_as_lane
BOTH(AS_LANE, log10_as_lane, log10)
#undef log10
#define log10 log10_as_lane
BOTH(AS_LANE, log1p_as_lane, log1p)
#undef log1p
#define log1p log1p_as_lane
BOTH(AS_LANE, asin_as_lane, asin)
#undef asin
#define asin asin_as_lane
BOTH(AS_LANE, acos_as_lane, acos)
#undef acos
#define acos acos_as_lane
BOTH(AS_LANE, atan_as_lane, atan)
#undef atan
#define atan atan_as_lane
BOTH(AS_LANE, sinh_as_lane, sinh)
#undef sinh
#define sinh sinh_as_lane
BOTH(AS_LANE, cosh_as_lane, cosh)
#undef cosh
#define cosh cosh_as_lane
BOTH(AS_LANE, tanh_as_lane, tanh)
#undef tanh
#define tanh tanh_as_lane
BOTH(AS_LANE, asinh_as_lane, asinh)
#undef asinh
#define asinh asinh_as_lane
BOTH(AS_LANE, acosh_as_lane, acosh)
#undef acosh
#define acosh acosh_as_lane
BOTH(AS_LANE, atanh_as_lane, atanh)
#undef atanh
#define atanh atanh_as_lane
BOTH(AS_LANE, erf_as_lane, erf)
#undef erf
#define erf erf_as_lane
BOTH(AS_LANE, erfc_as_lane, erfc)
#undef erfc
#define erfc erfc_as_lane
BOTH(AS_LANE_OF_TWO, atan2_as_lane, atan2)
#undef atan2
#define atan2 atan2_as_lane
#endif
