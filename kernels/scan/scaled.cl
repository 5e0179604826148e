// Products that neither overflow nor underflow, for `group_scan.cl` and `scan_scaled.cl`.
//
// TOTAL  f32 or f64.

#define FACTOR VALUE(TOTAL)
#define FORMAT_f32(limit) FLT_##limit
#define FORMAT_f64(limit) DBL_##limit
#define SMALLEST PASTE(FORMAT_, TOTAL)(MIN)
#define MAX_EXPONENT PASTE(FORMAT_, TOTAL)(MAX_EXP)

// The bits of a factor, and those of the power of two that goes with it.
typedef VECTOR(UNSIGNED(FACTOR), 2) Scaled;

INLINE Scaled scaled(FACTOR factor, MASK(FACTOR) exponent) { return (Scaled)(AS(UNSIGNED(FACTOR), 1, factor), exponent); }
INLINE FACTOR factor_of(Scaled x) { return AS(FACTOR, 1, x.s0); }
INLINE MASK(FACTOR) exponent_of(Scaled x) { return AS(MASK(FACTOR), 1, x.s1); }

INLINE bool is_normal(FACTOR x) { return fabs(x) >= SMALLEST && fabs(x) < INFINITY; }

// Of zero, the infinities and NaN it is 0.
static inline int magnitude(FACTOR x) { return x != 0 && fabs(x) < INFINITY ? ilogb(x) : 0; }

static inline Scaled multiply_apart(FACTOR x, FACTOR y, MASK(FACTOR) exponent) {
    const int x_log2 = magnitude(x), y_log2 = magnitude(y);
    return scaled(ldexp(x, -x_log2) * ldexp(y, -y_log2), add_sat(exponent, (MASK(FACTOR))(x_log2 + y_log2)));
}

// Powers of two move to the exponent only when the plain product would leave the normal numbers.
INLINE Scaled multiply(Scaled first, Scaled second) {
    const FACTOR x = factor_of(first), y = factor_of(second), product = x * y;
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
#define JOIN multiply
#define IDENTITY scaled(1, 0)
