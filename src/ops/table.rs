//! The elementwise operations. One row gives a `Tensor` method, its kernel code and its plain-Rust code, and enrols
//! the operation in `from_expr`, the self-test and the accuracy test.
//!
//! ```text
//! /// The square root.
//! Sqrt pub sqrt: Float 8 Division(3.0), float(vector |x| x.sqrt(), "sqrt(x)") vjp(G / (R * 2.0));
//! ```
//!
//! | Column | Meaning |
//! |---|---|
//! | `Sqrt pub sqrt` | The enum's variant, and the method's visibility and name. |
//! | `Float` | The [`DTypeRule`]. |
//! | `8` | The cost, in simple instructions. |
//! | `Division(3.0)` | The [`Bound`](super::row::Bound) on the error. |
//! | `float(..)` | For floats: a kind of loop, a Rust function and an OpenCL expression. |
//! | `vjp(..)` | A [`Formula`] for the gradient of each operand, up to the last that has one. |
//! | `int(..)` | The same as `float`, for integers and bools. |
//!
//! In both languages `T` is the type computed in, and the result is rounded to the dtype afterwards. In OpenCL `T` may
//! be a vector; `kernels/fused/elementwise.cl` and `float_functions.cl` define the macros in capitals and the `TYPED`
//! functions, with `special_functions.cl`. In Rust the extra methods come from [`math`](super::math) and
//! [`activations`](super::activations).
//!
//! The kind of loop changes no result. It saves compiling code that would be no faster:
//!
//! - `vector`: the Rust function has no call or loop, so it is also compiled for the widest registers. A long one
//!   needs `#[inline(always)]`, or the loop calls it for each element.
//! - `single`: the same, for f32 alone.
//! - `wrapping`: a `vector` function whose bits do not depend on the sign, so the unsigned types serve for all.
//! - `scalar`: any other.

use std::convert::identity;
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};
use std::sync::LazyLock;

use super::activations::{Activations, CUBIC, LINEAR};
use super::derivatives::{
    atan2_vjp, extremum_vjp, gelu_tanh_derivative, logaddexp_vjp, normal_pdf, silu_derivative, trigamma,
};
use super::formula::{Formula, G, R, X, Y};
use super::math::{Angle, FloorDivision, Integer, Libm, VectorMath};
use super::row::Bound::{Cancelling, Division, Exact, Ulps};
use super::row::{DTypeRule, Row, Runner, operations};
use super::special::{digamma, erfinv, logaddexp};
use crate::DType;

/// Rows that name one function share its loops.
fn never<T>(_: T) -> bool {
    false
}

operations! {
    Unary, run by map, listed by unary_methods;

    /// The absolute value.
    #[doc(alias("absolute", "fabs"))]
    Abs pub abs: Keep 1 Exact,
        float(vector |x| x.abs(), "fabs(x)") vjp(G * X.sign())
        int(vector |x| x.magnitude(), "x < (T)0 ? WRAP((T)0, -, x) : x");
    /// -1, 0 or 1, by the sign. NaN gives 0.
    #[doc(alias = "sgn")]
    Sign pub sign: Keep 1 Exact,
        // Through integers, since Mesa turns a choice between -1 and 0 into a negation, which gives -0.
        float(vector |x| T::from(i8::from(x > 0.0) - i8::from(x < 0.0)),
            "CONVERT(TYPE, WIDTH, TRUTH(x > 0) - TRUTH(x < 0))")
        vjp() int(vector |x| x.sign(), "x < (T)0 ? (T)(-1) : min(x, (T)1)");
    /// `x * x`.
    Square pub square: Numeric 1 Exact,
        float(vector |x| x * x, "x * x") vjp(G * (X * 2.0)) int(wrapping |x| x.wrapping_mul(x), "WRAP(x, *, x)");
    /// `1 / x`.
    Reciprocal pub reciprocal: Float 8 Division(2.5), float(vector |x| 1.0 / x, "1 / x") vjp(-G * R * R);
    /// The square root.
    Sqrt pub sqrt: Float 8 Division(3.0), float(vector |x| x.sqrt(), "sqrt(x)") vjp(G / (R * 2.0));
    /// `1 / sqrt(x)`.
    Rsqrt pub rsqrt: Float 16 Ulps(9.0),
        float(vector |x| 1.0 / x.sqrt(), "1 / sqrt(x)") vjp(G * -0.5 * R * R * R);
    /// `e` to the power `x`.
    Exp pub exp: Float 16 Ulps(3.0), float(single |x| x.vector_exp(), "TYPED(exp)(x)") vjp(G * R);
    /// 2 to the power `x`.
    Exp2 pub exp2: Float 16 Ulps(3.0), float(scalar |x| x.exp2(), "exp2(x)") vjp(G * R * LN_2);
    /// `exp(x) - 1`, accurate near zero.
    Expm1 pub expm1: Float 16 Ulps(3.0), float(scalar |x| x.exp_m1(), "copysign(expm1(x), x)") vjp(G * (R + 1.0));
    /// The natural logarithm.
    Log pub log: Float 16 Ulps(3.0), float(scalar |x| x.ln(), "log(x)") vjp(G / X);
    /// The logarithm to base 2.
    Log2 pub log2: Float 16 Ulps(3.0), float(scalar |x| x.log2(), "log2(x)") vjp(G / (X * LN_2));
    /// The logarithm to base 10.
    Log10 pub log10: Float 16 Ulps(3.0), float(scalar |x| x.log10(), "log10(x)") vjp(G / (X * LN_10));
    /// `log(1 + x)`, accurate near zero.
    Log1p pub log1p: Float 16 Ulps(2.0), float(scalar |x| x.ln_1p(), "copysign(log1p(x), x)") vjp(G / (X + 1.0));
    /// The sine of an angle in radians.
    Sin pub sin: Float 32 Ulps(4.0),
        float(scalar |x| x.of_angle(T::sin, Libm::<T>::sin), "TYPED(sin)(x)") vjp(G * X.cos());
    /// The cosine of an angle in radians.
    Cos pub cos: Float 32 Ulps(4.0),
        float(scalar |x| x.of_angle(T::cos, Libm::<T>::cos), "TYPED(cos)(x)") vjp(-G * X.sin());
    /// The tangent of an angle in radians.
    Tan pub tan: Float 32 Ulps(6.0),
        float(scalar |x| x.of_angle(T::tan, Libm::<T>::tan), "TYPED(tan)(x)") vjp(G * (1.0 + R.square()));
    /// The inverse sine, in radians.
    #[doc(alias = "arcsin")]
    Asin pub asin: Float 32 Ulps(4.0), float(scalar |x| x.asin(), "asin(x)") vjp(G * ((1.0 - X) * (1.0 + X)).rsqrt());
    /// The inverse cosine, in radians.
    #[doc(alias = "arccos")]
    Acos pub acos: Float 32 Ulps(4.0),
        float(scalar |x| x.acos(), "acos(x)") vjp(-G * ((1.0 - X) * (1.0 + X)).rsqrt());
    /// The inverse tangent, in radians.
    #[doc(alias = "arctan")]
    Atan pub atan: Float 32 Ulps(5.0), float(scalar |x| x.atan(), "atan(x)") vjp(G / (1.0 + X.square()));
    /// The hyperbolic sine.
    Sinh pub sinh: Float 32 Ulps(4.0), float(scalar |x| x.sinh(), "TYPED(sinh)(x)") vjp(G * X.cosh());
    /// The hyperbolic cosine.
    Cosh pub cosh: Float 32 Ulps(4.0), float(scalar |x| x.cosh(), "TYPED(cosh)(x)") vjp(G * X.sinh());
    /// The hyperbolic tangent.
    Tanh pub tanh: Float 32 Ulps(5.0),
        float(single |x| x.vector_tanh(), "TYPED(tanh)(x)") vjp(G * (1.0 - R.square()));
    /// The inverse hyperbolic sine.
    #[doc(alias = "arcsinh")]
    Asinh pub asinh: Float 32 Ulps(4.0),
        float(scalar Libm::<T>::asinh, "asinh(x)") vjp(G / X.hypot(1.0));
    /// The inverse hyperbolic cosine.
    #[doc(alias = "arccosh")]
    Acosh pub acosh: Float 32 Ulps(4.0),
        float(scalar |x| if x < 1.0 { T::NAN } else { Libm::<T>::acosh(x) }, "acosh(x)")
        vjp(G * (X.abs() - 1.0).rsqrt() * (X.abs() + 1.0).rsqrt());
    /// The inverse hyperbolic tangent.
    #[doc(alias = "arctanh")]
    Atanh pub atanh: Float 32 Ulps(5.0), float(scalar Libm::<T>::atanh, "atanh(x)") vjp(G / ((1.0 - X) * (1.0 + X)));
    /// The error function.
    Erf pub erf: Float 32 Ulps(16.0),
        float(scalar Libm::<T>::erf, "erf(x)") vjp(G * FRAC_2_SQRT_PI * (-X.square()).exp());
    /// `1 - erf(x)`, accurate for large `x`.
    Erfc pub erfc: Float 32 Ulps(16.0),
        float(scalar Libm::<T>::erfc, "erfc(x)") vjp(G * -FRAC_2_SQRT_PI * (-X.square()).exp());
    /// The inverse of [`erf`](Self::erf).
    Erfinv pub erfinv: Float 64 Ulps(32.0),
        float(scalar |x| erfinv(x as f64) as T, "TYPED(erfinv)(x)") vjp(G * R.square().exp() / FRAC_2_SQRT_PI);
    /// The logarithm of the absolute value of the gamma function.
    #[doc(alias = "gammaln")]
    Lgamma pub lgamma: Float 96 Cancelling(32.0),
        float(scalar |x| libm::lgamma(x as f64) as T, "TYPED(lgamma)(x)") vjp(G * X.digamma());
    /// The derivative of [`lgamma`](Self::lgamma). A zero gives an infinity of the other sign, and a negative integer
    /// NaN.
    #[doc(alias = "psi")]
    Digamma pub digamma: Float 96 Cancelling(32.0),
        float(scalar |x| digamma(x as f64) as T, "TYPED(digamma)(x)") vjp(G * trigamma(X));
    /// The distribution function of the standard normal, accurate far into its lower tail.
    Ndtr pub ndtr: Float 32 Ulps(32.0),
        float(single #[inline(always)] |x| x.ndtr(), "TYPED(ndtr)(x)") vjp(G * normal_pdf(X));
    /// Rounds down.
    Floor pub floor: Keep 1 Exact, float(vector |x| x.floor(), "floor(x)") vjp() int(wrapping identity, "x");
    /// Rounds up.
    Ceil pub ceil: Keep 1 Exact, float(vector |x| x.ceil(), "ceil(x)") vjp() int(wrapping identity, "x");
    /// Rounds to the nearest integer, and halves to the even one.
    #[doc(alias("rint", "around"))]
    Round pub round: Keep 1 Exact, float(vector |x| x.round_ties_even(), "rint(x)") vjp() int(wrapping identity, "x");
    /// Rounds towards zero.
    #[doc(alias = "fix")]
    Trunc pub trunc: Keep 1 Exact, float(vector |x| x.trunc(), "trunc(x)") vjp() int(wrapping identity, "x");
    /// `x - trunc(x)`.
    Frac pub frac: Keep 2 Exact, float(vector |x| x - x.trunc(), "x - trunc(x)") vjp(G) int(wrapping |_| 0, "(T)0");
    /// `1 / (1 + exp(-x))`.
    #[doc(alias("expit", "logistic"))]
    Sigmoid pub sigmoid: Float 32 Ulps(10.0), float(single T::sigmoid, "TYPED(sigmoid)(x)") vjp(G * (1.0 - R) * R);
    /// `maximum(x, 0)`.
    #[doc(alias = "ReLU")]
    Relu pub relu: Keep 1 Exact,
        float(vector |x| if x < 0.0 { 0.0 } else { x }, "TYPED(relu)(x)") vjp(R.le(0.0).where_cond(0.0, G))
        int(vector |x| Ord::max(x, 0), "max(x, (T)0)");
    /// The Gaussian error linear unit, in its exact form.
    #[doc(alias = "GELU")]
    Gelu pub gelu: Float 32 Ulps(32.0),
        float(single #[inline(always)] |x| x.gelu(), "TYPED(gelu)(x)") vjp(G * (X.ndtr() + X * normal_pdf(X)));
    /// The `tanh` approximation of [`gelu`](Self::gelu), as in GPT-2.
    #[doc(alias("gelu_new", "gelu_pytorch_tanh"))]
    GeluTanh pub gelu_tanh: Float 32 Ulps(20.0),
        float(single #[inline(always)] |x| x.gelu_tanh(), "TYPED(gelu_tanh)(x)")
        vjp(G * gelu_tanh_derivative(LINEAR.0, CUBIC.0));
    /// `x * sigmoid(x)`.
    #[doc(alias("SiLU", "swish"))]
    Silu pub silu: Float 32 Ulps(20.0), float(single T::silu, "TYPED(silu)(x)") vjp(G * silu_derivative());
    /// `log(1 + exp(x))`, without overflow.
    Softplus pub softplus: Float 32 Ulps(8.0),
        float(scalar |x| if x > 40.0 { x } else { x.exp().ln_1p() }, "x > 40 ? x : log1p(exp(x))")
        vjp(G * X.sigmoid());
    /// Whether each element is NaN.
    IsNan pub isnan: Test 1 Exact, float(vector |x| x.is_nan(), "x != x") vjp() int(wrapping never, "x != x");
    /// Whether each element is an infinity.
    IsInf pub isinf: Test 1 Exact,
        float(vector |x| x.is_infinite(), "fabs(x) == (T)INFINITY") vjp() int(wrapping never, "x != x");
    /// Whether each element is neither NaN nor an infinity.
    IsFinite pub isfinite: Test 1 Exact,
        float(vector |x| x.is_finite(), "fabs(x) < (T)INFINITY") vjp() int(wrapping |_| true, "x == x");
    /// Whether each element has its sign bit set, as -0 has.
    Signbit pub signbit: Test 1 Exact,
        float(vector |x| x.is_sign_negative(), "AS(MASK(TYPE), WIDTH, x) < 0") vjp()
        int(vector |x| x.negative(), "x < (T)0");
    /// Whether each element is zero.
    LogicalNot pub logical_not: Test 1 Exact,
        float(vector |x| x == 0.0, "x == 0") vjp() int(wrapping |x| x == 0, "x == (T)0");
    /// `-x`, for `try_neg`.
    Neg pub(crate) negate: Keep 1 Exact,
        float(vector |x| -x, "-x") vjp(-G) int(wrapping |x| x.wrapping_neg(), "WRAP((T)0, -, x)");
    /// `!x` on integers, for `try_not`.
    Not pub(crate) invert_bits: Bits 1 Exact, int(wrapping |x| !x, "~x");
}

operations! {
    Binary, run by zip, listed by binary_methods;

    /// `self + other`, with an error where the operator panics.
    #[doc(alias("add", "addcmul", "addcdiv"))]
    Add pub try_add: Keep 1 Exact,
        float(vector |x, y| x + y, "x + y") vjp(G, G) int(wrapping |x, y| x.wrapping_add(y), "WRAP(x, +, y)");
    /// `self - other`, with an error where the operator panics. Bools cannot be subtracted.
    #[doc(alias("sub", "subtract", "csub"))]
    Sub pub try_sub: NoBool 1 Exact,
        float(vector |x, y| x - y, "x - y") vjp(G, -G) int(wrapping |x, y| x.wrapping_sub(y), "WRAP(x, -, y)");
    /// `self * other`, with an error where the operator panics.
    #[doc(alias("mul", "multiply", "cmul"))]
    Mul pub try_mul: Keep 1 Exact,
        float(vector |x, y| x * y, "x * y") vjp(G * Y, G * X) int(wrapping |x, y| x.wrapping_mul(y), "WRAP(x, *, y)");
    /// `self / other`, with an error where the operator panics. This is true division: integers give f32.
    #[doc(alias("div", "divide", "true_divide", "cdiv"))]
    Div pub try_div: Float 8 Division(2.5), float(vector |x, y| x / y, "x / y") vjp(G / Y, -G * (X / Y / Y));
    /// `self & other`, with an error where the operator panics.
    #[doc(alias("bitwise_and", "logical_and"))]
    BitAnd pub try_bitand: Bits 1 Exact, int(wrapping |x, y| x & y, "x & y");
    /// `self | other`, with an error where the operator panics.
    #[doc(alias("bitwise_or", "logical_or"))]
    BitOr pub try_bitor: Bits 1 Exact, int(wrapping |x, y| x | y, "x | y");
    /// `self ^ other`, with an error where the operator panics.
    #[doc(alias("bitwise_xor", "logical_xor"))]
    BitXor pub try_bitxor: Bits 1 Exact, int(wrapping |x, y| x ^ y, "x ^ y");
    /// `self << other`, with an error where the operator panics. A count that is negative, or not below the dtype's
    /// width, gives 0.
    #[doc(alias("left_shift", "try_shl"))]
    Shl pub bitwise_left_shift: Integer 2 Exact,
        int(wrapping |x, y| if y < T::BITS as T { x << y } else { 0 }, "TYPED(shift_left)(x, y)");
    /// `self >> other`, with an error where the operator panics. It keeps the sign, which is all that is left by a
    /// count that is negative, or not below the dtype's width.
    #[doc(alias("right_shift", "try_shr"))]
    Shr pub bitwise_right_shift: Integer 2 Exact,
        int(vector |x, y| if (y as u64) < T::BITS.into() { x >> y } else { x >> (T::BITS - 1) >> 1 },
            "TYPED(shift_right)(x, y)");
    /// The general case of `pow`.
    Pow pub(crate) general_pow: Numeric 32 Ulps(16.0),
        float(scalar |x, y| x.powf(y), "TYPED(pow)(x, y)")
        vjp(
            Y.eq(0.0).where_cond(0.0, G * (Y * X.general_pow(Y - 1.0))),
            G * (R * X.eq(0.0).try_bitand(Y.ge(0.0)).where_cond(1.0, X).log())
        ) int(scalar |x, y| x.power(y), "TYPED(power)(x, y)");
    /// The remainder that has the divisor's sign, as in Python. An integer divisor of zero gives 0.
    #[doc(alias = "mod")]
    Remainder pub remainder: Numeric 32 Exact,
        float(scalar |x, y| x.floor_remainder(y), "TYPED(floor_remainder)(x, y)") vjp(G, -G * X.floor_divide(Y))
        int(scalar |x, y| x.floor_remainder(y), "TYPED(floor_remainder)(x, y)");
    /// The remainder that has the dividend's sign, as in C. An integer divisor of zero gives 0.
    Fmod pub fmod: Numeric 32 Exact,
        float(scalar |x, y| x % y, "TYPED(fmod)(x, y)") vjp(G, -G * (X / Y).trunc())
        int(scalar |x, y| x.checked_rem(y).unwrap_or(0), "x % TYPED(safe_divisor)(y)");
    /// The quotient, rounded down. An integer divisor of zero gives 0.
    FloorDivide pub floor_divide: Numeric 32 Ulps(8.0),
        float(scalar |x, y| x.floor_divide(y), "TYPED(floor_divide)(x, y)") vjp()
        int(scalar |x, y| x.floor_divide(y), "TYPED(floor_divide)(x, y)");
    /// The angle of the point (`other`, `self`), in radians.
    #[doc(alias = "arctan2")]
    Atan2 pub atan2: Float 32 Ulps(6.0),
        float(scalar |x, y| x.atan2(y), "atan2(x, y)") vjp(atan2_vjp(Y), atan2_vjp(-X));
    /// `sqrt(x * x + y * y)`, without overflow.
    Hypot pub hypot: Float 32 Ulps(4.0), float(scalar |x, y| x.hypot(y), "hypot(x, y)") vjp(G * (X / R), G * (Y / R));
    /// `log(exp(x) + exp(y))`, without overflow.
    LogAddExp pub logaddexp: Float 32 Cancelling(48.0),
        float(scalar |x, y| logaddexp(x as f64, y as f64) as T, "TYPED(logaddexp)(x, y)")
        vjp(logaddexp_vjp(X, Y), logaddexp_vjp(Y, X));
    /// The magnitude of `self` with the sign of `other`.
    CopySign pub copysign: Float 1 Exact,
        float(vector |x, y| x.copysign(y), "copysign(x, y)") vjp(G * (X.sign() * R.sign()));
    /// `nextafter` among the values of `T`, which f16 and bf16 do not all have.
    NextAfter pub(crate) general_nextafter: Float 8 Exact,
        float(scalar Libm::<T>::nextafter, "TYPED(nextafter)(x, y)") vjp(X.eq(Y).where_cond(0.0, G));
    /// The larger of each pair, or NaN if either is.
    #[doc(alias("clamp_min", "cmax"))]
    Maximum pub maximum: Keep 1 Exact,
        float(vector |x, y| if x >= y || x.is_nan() { x } else { y }, "x >= y || x != x ? x : y")
        vjp(extremum_vjp(X.lt(Y)), extremum_vjp(X.gt(Y))) int(vector Ord::max, "max(x, y)");
    /// The smaller of each pair, or NaN if either is.
    #[doc(alias("clamp_max", "cmin"))]
    Minimum pub minimum: Keep 1 Exact,
        float(vector |x, y| if x <= y || x.is_nan() { x } else { y }, "x <= y || x != x ? x : y")
        vjp(extremum_vjp(X.gt(Y)), extremum_vjp(X.lt(Y))) int(vector Ord::min, "min(x, y)");
    /// `self == other`, as bools.
    #[doc(alias = "equal")]
    Eq pub eq: Test 1 Exact, float(vector |x, y| x == y, "x == y") vjp() int(wrapping |x, y| x == y, "x == y");
    /// `self != other`, as bools.
    #[doc(alias = "not_equal")]
    Ne pub ne: Test 1 Exact, float(vector |x, y| x != y, "x != y") vjp() int(wrapping |x, y| x != y, "x != y");
    /// `self < other`, as bools.
    #[doc(alias = "less")]
    Lt pub lt: Test 1 Exact, float(vector |x, y| x < y, "x < y") vjp() int(vector |x, y| x < y, "x < y");
    /// `self <= other`, as bools.
    #[doc(alias = "less_equal")]
    Le pub le: Test 1 Exact, float(vector |x, y| x <= y, "x <= y") vjp() int(vector |x, y| x <= y, "x <= y");
    /// `self > other`, as bools.
    #[doc(alias = "greater")]
    Gt pub gt: Test 1 Exact, float(vector |x, y| x > y, "x > y") vjp() int(vector |x, y| x > y, "x > y");
    /// `self >= other`, as bools.
    #[doc(alias = "greater_equal")]
    Ge pub ge: Test 1 Exact, float(vector |x, y| x >= y, "x >= y") vjp() int(vector |x, y| x >= y, "x >= y");
    /// The upper half of the full product in `T`.
    MulHigh pub(crate) mul_high: Bits 4 Exact, int(scalar |x, y| x.mul_high(y), "mul_hi(x, y)");
}
