// A float with a separate exponent, whose products neither overflow nor underflow. It comes before
// common/group_scan.cl and float_product.cl.
//
// TOTAL  f32 or f64.

#define FACTOR VALUE(TOTAL)
#define FORMAT_f32(limit) FLT_##limit
#define FORMAT_f64(limit) DBL_##limit
#define SMALLEST PASTE(FORMAT_, TOTAL)(MIN)
#define MAX_EXPONENT PASTE(FORMAT_, TOTAL)(MAX_EXP)

// The number `factor * 2^exponent`, as the bits of those two.
typedef VECTOR(UNSIGNED(FACTOR), 2) Scaled;

INLINE Scaled scaled(FACTOR factor, MASK(FACTOR) exponent) {
    return (Scaled)(AS(UNSIGNED(FACTOR), 1, factor), exponent);
}
INLINE FACTOR factor_of(Scaled x) { return AS(FACTOR, 1, x.s0); }
INLINE MASK(FACTOR) exponent_of(Scaled x) { return AS(MASK(FACTOR), 1, x.s1); }

INLINE bool is_normal(FACTOR x) { return fabs(x) >= SMALLEST && fabs(x) < INFINITY; }

// The exponent of a float. For zero, the infinities and NaN it is 0.
static inline int log2_of(FACTOR x) { return x != 0 && fabs(x) < INFINITY ? ilogb(x) : 0; }

// The slow path, which first moves the exponents of both factors into the separate one.
static inline Scaled multiply_apart(FACTOR x, FACTOR y, MASK(FACTOR) exponent) {
    const int x_log2 = log2_of(x);
    const int y_log2 = log2_of(y);
    return scaled(ldexp(x, -x_log2) * ldexp(y, -y_log2), add_sat(exponent, (MASK(FACTOR))(x_log2 + y_log2)));
}

// Powers of two move to the exponent only when the plain product would leave the normal numbers.
INLINE Scaled multiply(Scaled first, Scaled second) {
    const FACTOR x = factor_of(first);
    const FACTOR y = factor_of(second);
    const FACTOR product = x * y;
    const MASK(FACTOR) exponent = add_sat(exponent_of(first), exponent_of(second));
    return is_normal(product) || x == 0 ? scaled(product, exponent) : multiply_apart(x, y, exponent);
}

INLINE FACTOR unscaled(Scaled x) {
    const FACTOR factor = factor_of(x);
    if (exponent_of(x) == 0 || !is_normal(factor)) return factor;
    // Most long products end far out of range, and need no `ldexp`.
    if (abs(exponent_of(x)) > 3 * MAX_EXPONENT) return factor * (exponent_of(x) < 0 ? 0 : INFINITY);
    return ldexp(factor, (int)exponent_of(x));
}

#define SCANNED Scaled
#define COMBINE multiply
#define IDENTITY scaled(1, 0)
