//! Activations that keep their digits far into the tails. Those of f32 have no branch or call, so that they vectorise.
//!
//! In a tail, `exp` multiplies the error of its argument by the argument's size. So an argument comes in two parts:
//! its rounded value, and the `rest` that rounding dropped.

use std::f64::consts::FRAC_1_SQRT_2;

use super::math::{Libm, VectorMath};

/// `gelu_tanh(x)` is `x sigmoid(x (LINEAR + CUBIC x^2))`. `LINEAR` is `sqrt(8 / pi)`, with its last bits cleared so
/// that it can be taken exactly from the sum. `CUBIC` is 0.044715 times that root. Each comes with its rest.
pub(super) const LINEAR: (f64, f64) = (1.5957691216057341, -3.430362161966579e-15);
pub(super) const CUBIC: (f64, f64) = (0.07135481627260025, -6.175149918155315e-19);

pub(crate) trait Activations {
    fn sigmoid(self) -> Self;
    fn silu(self) -> Self;
    fn gelu_tanh(self) -> Self;
    fn gelu(self) -> Self;
    fn ndtr(self) -> Self;
}

macro_rules! activations {
    ($($T:ident: $gelu_tanh_argument:ident, $times_ndtr:ident;)*) => {$(
        impl Activations for $T {
            #[inline(always)]
            fn sigmoid(self) -> $T {
                let decay = (-self.abs()).vector_exp();
                (if self < 0.0 { decay } else { 1.0 }) / (1.0 + decay)
            }

            #[inline(always)]
            fn silu(self) -> $T {
                times_sigmoid!(self, (self.abs(), 0.0))
            }

            #[inline(always)]
            fn gelu_tanh(self) -> $T {
                times_sigmoid!(self, $gelu_tanh_argument(self.abs().min(30.0)))
            }

            #[inline(always)]
            fn gelu(self) -> $T {
                $times_ndtr(self, self)
            }

            #[inline(always)]
            fn ndtr(self) -> $T {
                if self.is_nan() { self } else { $times_ndtr(1.0, self) }
            }
        }
    )*};
}

/// `x sigmoid(z)`, where `z` has the sign of `x`, and this size and rest. Deep in the tail the exponential would be
/// denormal before the product is, so there it is applied in two halves.
macro_rules! times_sigmoid {
    ($x:expr, $size_and_rest:expr) => {{
        let (size, rest) = $size_and_rest;
        let part = (if size > 80.0 { size * -0.5 } else { -size }).vector_exp();
        let decay = part - part * rest;
        (if $x < 0.0 { $x * decay * if size > 80.0 { part } else { 1.0 } } else { $x }) / (1.0 + decay)
    }};
}

activations! {
    f32: single_gelu_tanh_argument, single_times_ndtr;
    f64: double_gelu_tanh_argument, double_times_ndtr;
}

#[inline(always)]
fn in_two_parts(value: f64) -> (f32, f32) {
    (value as f32, (value - f64::from(value as f32)) as f32)
}

#[inline(always)]
fn single_gelu_tanh_argument(x: f32) -> (f32, f32) {
    let x = f64::from(x);
    in_two_parts(x * (LINEAR.0 + CUBIC.0 * x * x))
}

fn double_gelu_tanh_argument(x: f64) -> (f64, f64) {
    let square = x * x;
    let sum = CUBIC.0.mul_add(square, LINEAR.0);
    let terms_rest = CUBIC.0 * x.mul_add(x, -square) + CUBIC.1 * square + LINEAR.1;
    let sum_rest = CUBIC.0.mul_add(square, LINEAR.0 - sum) + terms_rest;
    (x * sum, x.mul_add(sum, -(x * sum)) + x * sum_rest)
}

/// `factor * ndtr(x)`. `kernels/fused/float_functions.cl` explains the polynomial.
#[inline(always)]
fn single_times_ndtr(factor: f32, x: f32) -> f32 {
    const LEADING: f32 = 3.70406e-5;
    const OTHERS: [f32; 9] = [
        -2.2437287e-4,
        -9.3646004e-4,
        1.0367933e-3,
        6.935622e-3,
        -1.0468525e-2,
        -4.7258116e-2,
        0.23001833,
        -0.5093322,
        0.72908366,
    ];
    let size = x.abs().min(40.0);
    let inverse = 1.0 / (size + 3.0);
    let polynomial = OTHERS.iter().fold(LEADING, |sum, coefficient| sum * ((size - 3.0) * inverse) + coefficient);
    let (exponent, rest) = in_two_parts(f64::from(size) * f64::from(size) * -0.5);
    let ratio = polynomial * (inverse + inverse * rest);
    let decay = exponent.vector_exp();
    if x < 0.0 { factor * ratio * decay } else { factor * (1.0 - ratio * decay) }
}

fn double_times_ndtr(factor: f64, x: f64) -> f64 {
    const FRAC_1_SQRT_2_REST: f64 = -4.833646656726457e-17;
    let t = -x * FRAC_1_SQRT_2;
    let rest = (-x).mul_add(FRAC_1_SQRT_2, -t) - x * FRAC_1_SQRT_2_REST;
    // In the tail, the derivative of erfc is close to -2t times its value.
    let correction = if 0.0 < t && t < 30.0 { 1.0 - 2.0 * t * rest } else { 1.0 };
    0.5 * factor * correction * Libm::<f64>::erfc(t)
}
