// lgamma, digamma, erfinv, nextafter and logaddexp. It follows `float_functions.cl` in the programs that use one.
//
// OpenCL has no digamma or erfinv, and sets no limit on the error of its lgamma. Rusticl's nextafter passes over the
// denormals. Each list below has the coefficients of a polynomial P, highest first, as Chebyshev interpolation gives
// them.

// lgamma(1 + t) is t (t - 1) P(t - 1/2), for t from 0 to 1.
#define LGAMMA_float                                                                                      \
    0.0023883113f, -0.0039721336f, 0.0053551164f, -0.009276536f, 0.016803566f, -0.03131904f, 0.06291128f, \
    -0.14595969f, 0.48312896f
#define LGAMMA_double                                                                                             \
    -1.804276273750087e-05, 2.8340547351058232e-05, -2.2062867871136606e-05, 3.4988964640274815e-05,              \
    -6.765020809380933e-05, 0.00010771545393886628, -0.00016865016226225166, 0.0002708950296280356,               \
    -0.0004380224528708151, 0.0007115650250304279, -0.0011644126224041502, 0.0019229132430031888,                 \
    -0.003212074148968353, 0.005446457956850198, -0.009425622447061077, 0.01679709862898276, -0.0313084875010217, \
    0.06291140107458168, -0.14595989591430608, 0.4831289505409809

// From 8 on, lgamma(x) is (x - 1/2) (log(x) - 1) + STIRLING_CONSTANT + P(1 / x^2) / x.
#define STIRLING_float 0.0007800347f, -0.0027776984f, 0.083333336f
#define STIRLING_double                                                                           \
    -0.0016526004455595122, 0.0008372834512071336, -0.0005952025951802712, 0.0007936506649488252, \
    -0.002777777777606244, 0.0833333333333333
#define STIRLING_CONSTANT_float 0.41893853f
#define STIRLING_CONSTANT_double 0.4189385332046727

// digamma(1 + t) is (1 + t - ROOT - ROOT_REST) P(t - 1/2) / (1 + t), for t from 0 to 1.
#define DIGAMMA_float \
    -0.00083368877f, 0.002241939f, -0.005915139f, 0.017917803f, -0.06281391f, 0.3156153f, 1.4265838f
#define DIGAMMA_double                                                                               \
    2.0651639995273118e-07, -5.1758163215571e-07, 1.092012498099367e-06, -2.745020735209861e-06,     \
    7.000115165772718e-06, -1.7694365857968033e-05, 4.4925108689132856e-05, -0.00011492336176934886, \
    0.0002971386992203237, -0.0007808824168024009, 0.0021055245446859176, -0.005921836372897031,     \
    0.017935099659918786, -0.06281369492029978, 0.31561474410964213, 1.4265838140477494
#define ROOT_float 1.4616321f
#define ROOT_REST_float 1.243815e-08f
#define ROOT_double 1.4616321449683622
#define ROOT_REST_double 9.549995429965697e-17

// From 8 on, digamma(x) is log(x) - 1 / (2 x) - P(1 / x^2) / x^2.
#define DIGAMMA_TAIL_float 0.0038735883f, -0.008332783f, 0.083333336f
#define DIGAMMA_TAIL_double                                                                   \
    -0.017711160415846534, 0.007519088230747095, -0.004166217650696842, 0.003968252342841619, \
    -0.008333333331168558, 0.08333333333333287

// sin(pi x) / pi is x P(x^2), for x up to 1/2.
#define SINC_float 0.024718644f, -0.19044176f, 0.8117148f, -1.6449332f, 1.0f
#define SINC_double                                                                                \
    2.4502943624559793e-07, -6.972099660851199e-06, 0.0001484278414189103, -0.0023460808954639607, \
    0.02614784780555096, -0.19075182412149616, 0.8117424252833393, -1.6449340668482264, 1.0
#define PI_float M_PI_F
#define PI_double M_PI

// erfinv(x) is x v P(3.5 / v - 1), where v is sqrt(6 - log(1 - x^2)), up to the last x below 1.
#define ERFINV_float                                                                                               \
    -237.04497f, 450.73193f, -185.7215f, -118.46494f, 79.335144f, 24.336517f, -16.043673f, -6.7304025f, 1.792556f, \
    1.8667188f, 0.40402135f, -0.41870487f, -0.70776886f, 0.667413f
#define ERFINV_double                                                                                     \
    -62265566.52338004, -7404577.648443224, 143835326.1884651, 22895593.671303824, -154689478.23381424,   \
    -31430249.40400581, 103448173.19930023, 26550757.771212436, -48468454.326777466, -15876676.160063978, \
    16975255.270288426, 7271772.780906621, -4602648.882545245, -2680054.3389615337, 963732.1864003281,    \
    819972.3657133038, -137544.61757797818, -212024.77755504046, 289.29585401832674, 46612.331538924525,  \
    9045.69929470745, -8603.449946022942, -4308.840499618387, 1241.340957120317, 1430.1201170062602,      \
    -87.13790611527847, -386.48847469902347, -28.4238764682105, 87.5955124475397, 17.831714229447467,     \
    -16.03434638614818, -6.503289850298315, 1.7847414415868676, 1.8629867957121904, 0.4041635598334252,   \
    -0.4186813344346046, -0.7077694340669411, 0.6674129610887977

// Defines `NAME_of_TYPE`, which evaluates one of the polynomials above by Horner's rule.
#define DEFINE_POLYNOMIAL(name, type, V)                                              \
    INLINE V name##_of_##type(V x) {                                                  \
        const type coefficients[] = {name##_##type};                                  \
        V sum = coefficients[0];                                                      \
        UNROLL for (int term = 1; term < sizeof(coefficients) / sizeof(type); term++) \
            sum = fma(sum, x, (V)coefficients[term]);                                 \
        return sum;                                                                   \
    }

// A GPU takes the lanes one at a time, since these functions of a whole vector overflow Intel's registers.
#if GPU_STYLE
#define AT_ONCE 1
#else
#define AT_ONCE WIDTH
#endif

// A comparison as the mask that `select` takes. Oclgrind miscomputes two vector `?:` that share a comparison.
#define IS(type, comparison) CONVERT(MASK(type), AT_ONCE, comparison)

// Below 8, the recurrence gamma(x + 1) = x gamma(x) leads to 1 + t, where t is the fraction of x. Its factors make a
// `product`, and digamma needs the `slope` of that. A negative x is reflected to 1 - x, which takes one more factor:
//
//   lgamma(x) = -log|sin(pi x) / pi| - lgamma(1 - x)        digamma(x) = digamma(1 - x) - pi cot(pi x)
#define DEFINE_SPECIAL_FUNCTIONS(type, V)                                                                         \
    DEFINE_POLYNOMIAL(LGAMMA, type, V)                                                                            \
    DEFINE_POLYNOMIAL(STIRLING, type, V)                                                                          \
    DEFINE_POLYNOMIAL(SINC, type, V)                                                                              \
    DEFINE_POLYNOMIAL(DIGAMMA, type, V)                                                                           \
    DEFINE_POLYNOMIAL(DIGAMMA_TAIL, type, V)                                                                      \
    DEFINE_POLYNOMIAL(ERFINV, type, V)                                                                            \
    INLINE V sine_over_pi_of_##type(V x) { return x * SINC_of_##type(x * x); }                                    \
    INLINE V lgamma_in_##type(V x, V unused) {                                                                    \
        const VECTOR(MASK(type), AT_ONCE) reflects = IS(type, x < 0);                                             \
        const VECTOR(MASK(type), AT_ONCE) is_near = IS(type, fabs(x) < 8);                                        \
        const VECTOR(MASK(type), AT_ONCE) is_small = IS(type, x >= 0 && x < 1);                                   \
        const V size = fabs(x);                                                                                   \
        const V t = size - floor(size);                                                                           \
        const V inverse = 1 / size;                                                                               \
        /* Below 8: the recurrence. */                                                                            \
        V product = select((V)1, size, IS(type, x <= -1));                                                        \
        UNROLL for (int step = 1; step < 7; step++) product *= fmax(size - (type)step, (V)1);                     \
        const V logarithm = log(select(size, product, is_near & ~is_small));                                      \
        const V close = t * (t - 1) * LGAMMA_of_##type(t - 0.5f) + select(logarithm, -logarithm, is_small);       \
        /* From 8 on: Stirling's series. */                                                                       \
        const V series = inverse * STIRLING_of_##type(inverse * inverse) + STIRLING_CONSTANT_##type;              \
        const V distant = (size - 0.5f) * (logarithm - 1) + (series + select((V)0, logarithm, reflects));         \
        const V value = select(distant, close, is_near);                                                          \
        /* Below 0: the reflection formula. */                                                                    \
        const V rest = fabs(size - rint(size));                                                                   \
        const V reflected = select((V)INFINITY, -log(sine_over_pi_of_##type(rest)) - value, IS(type, rest > 0));  \
        return select(value, reflected, reflects);                                                                \
    }                                                                                                             \
    INLINE V digamma_in_##type(V x, V unused) {                                                                   \
        const V size = fabs(x);                                                                                   \
        const V t = size - floor(size);                                                                           \
        const V inverse = 1 / size;                                                                               \
        /* Below 8: the recurrence. */                                                                            \
        V product = 1;                                                                                            \
        V slope = 0;                                                                                              \
        UNROLL for (int step = 1; step < 7; step++) {                                                             \
            const V factor = fmax(size - (type)step, (V)1);                                                       \
            slope = slope * factor + select((V)0, product, IS(type, size >= (type)(step + 1)));                   \
            product *= factor;                                                                                    \
        }                                                                                                         \
        const V from_root = t - (ROOT_##type - 1) - ROOT_REST_##type;                                             \
        const V close = from_root * DIGAMMA_of_##type(t - 0.5f) / (t + 1) + slope / product;                      \
        /* From 8 on: the asymptotic series. */                                                                   \
        const V distant = log(size) - inverse * (0.5f + inverse * DIGAMMA_TAIL_of_##type(inverse * inverse));     \
        const V value = select(distant, close, IS(type, size < 8));                                               \
        /* Below 0: the reflection formula. */                                                                    \
        const V rest = size - rint(size);                                                                         \
        const V cotangent = PI_##type * sine_over_pi_of_##type(0.5f - fabs(rest)) / sine_over_pi_of_##type(rest); \
        const V reflected = value + select((V)0, inverse, IS(type, size >= 1)) + cotangent;                       \
        const V positive = value - select((V)0, copysign(inverse, x), IS(type, size < 1));                        \
        return select(positive, select((V)NAN, reflected, IS(type, rest != 0)), IS(type, x < 0));                 \
    }                                                                                                             \
    INLINE V erfinv_in_##type(V x, V unused) {                                                                    \
        const V v = sqrt(6 - log((1 - x) * (1 + x)));                                                             \
        const V value = x * (v * ERFINV_of_##type((3.5f - v) / v));                                               \
        return select(value, copysign((V)INFINITY, x), IS(type, fabs(x) == 1));                                   \
    }                                                                                                             \
    INLINE V nextafter_in_##type(V x, V y) {                                                                      \
        typedef VECTOR(UNSIGNED(type), AT_ONCE) U;                                                                \
        const U bits = AS(UNSIGNED(type), AT_ONCE, x);                                                            \
        const U first = AS(UNSIGNED(type), AT_ONCE, copysign((V)0, y)) | (U)1;                                    \
        const U moved = select(bits - (U)1, bits + (U)1, IS(type, (x < y) == (x > 0)));                           \
        const U next = select(moved, first, IS(type, x == 0));                                                    \
        return select(select(AS(type, AT_ONCE, next), y, IS(type, x == y || y != y)), x, IS(type, x != x));       \
    }                                                                                                             \
    INLINE V logaddexp_in_##type(V x, V y) {                                                                      \
        return fmax(x, y) + log1p(exp(select(-fabs(x - y), (V)0, IS(type, x == y))));                             \
    }

#if AT_ONCE == WIDTH
#define OVER_LANES(type, function, x, y) return function(x, y);
#else
// A rolled loop keeps one copy of the function. It always takes lane 0 and then shifts the lanes down, so that every
// index is a constant and the arrays stay in registers.
#define OVER_LANES(type, function, x, y)                           \
    type xs[WIDTH];                                                \
    type ys[WIDTH];                                                \
    TO_LANES(type, WIDTH, x, xs)                                   \
    TO_LANES(type, WIDTH, y, ys)                                   \
    _Pragma("nounroll") for (int turn = 0; turn < WIDTH; turn++) { \
        const type result = function(xs[0], ys[0]);                \
        UNROLL for (int lane = 1; lane < WIDTH; lane++) {          \
            xs[lane - 1] = xs[lane];                               \
            ys[lane - 1] = ys[lane];                               \
        }                                                          \
        xs[WIDTH - 1] = result;                                    \
    }                                                              \
    return FROM_LANES(type, WIDTH, xs);
#endif

#define DEFINE_OVER_LANES(type, W)                                                         \
    DEFINE_SPECIAL_FUNCTIONS(type, VECTOR(type, AT_ONCE))                                  \
    INLINE W lgamma_of_##type(W x) { OVER_LANES(type, lgamma_in_##type, x, x) }            \
    INLINE W digamma_of_##type(W x) { OVER_LANES(type, digamma_in_##type, x, x) }          \
    INLINE W erfinv_of_##type(W x) { OVER_LANES(type, erfinv_in_##type, x, x) }            \
    INLINE W nextafter_of_##type(W x, W y) { OVER_LANES(type, nextafter_in_##type, x, y) } \
    INLINE W logaddexp_of_##type(W x, W y) { OVER_LANES(type, logaddexp_in_##type, x, y) }
FOR_BOTH_FLOATS(DEFINE_OVER_LANES)
