//! The special functions that `libm` lacks. They are computed in f64, by other methods than the kernels use.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, PI};

/// The Bernoulli numbers `B(2k)`, from `k = 1`.
pub(super) const BERNOULLI: [f64; 8] =
    [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0, -3617.0 / 510.0];

pub(super) fn logaddexp(x: f64, y: f64) -> f64 {
    if x == y { x + LN_2 } else { x.max(y) + (-(x - y).abs()).exp().ln_1p() }
}

/// The poles are as in PyTorch: an infinity at either zero, and NaN at the negative integers.
pub(super) fn digamma(x: f64) -> f64 {
    if x >= 0.0 || x.is_nan() {
        return digamma_from_zero(x);
    }
    let rest = x - x.round();
    if rest == 0.0 { f64::NAN } else { digamma_from_zero(1.0 - x) - PI / (PI * rest).tan() }
}

fn digamma_from_zero(x: f64) -> f64 {
    /// The positive zero, and what rounding it drops.
    const ROOT: (f64, f64) = (1.4616321449683622, 9.549995429965697e-17);
    /// From here on the asymptotic series has every digit.
    const FAR: f64 = 10.0;
    // `log(x) - digamma(x)` is `u / 2` plus these times the even powers of `u = 1 / x`, from the highest.
    let series = (1..=BERNOULLI.len()).rev().map(|k| BERNOULLI[k - 1] / (2 * k) as f64);
    if x >= FAR {
        let u = x.recip();
        return x.ln() - u / 2.0 - series.fold(0.0, |sum, coefficient| (sum + coefficient) * (u * u));
    }
    // This is `digamma(x) - digamma(ROOT)`. Every term has the distance between the two as a factor, so none cancels.
    let distance = x - ROOT.0 - ROOT.1;
    let u = (x + FAR).recip();
    let v = (ROOT.0 + FAR).recip();
    let divide = |(quotient, value), coefficient| (quotient * (u * u) + value, value * (v * v) + coefficient);
    let (quotient, _): (f64, f64) = series.chain([0.0]).fold((0.0, 0.0), divide);
    let steps: f64 = (1..FAR as u8).rev().map(f64::from).map(|k| ((x + k) * (ROOT.0 + k)).recip()).sum();
    (distance * v).ln_1p() + distance * (u * v * (0.5 + quotient * (u + v)) + steps) + distance / ROOT.0 / x
}

pub(super) fn erfinv(x: f64) -> f64 {
    let size = x.abs();
    if size < 1e-8 {
        return x / FRAC_2_SQRT_PI;
    }
    if size >= 1.0 {
        return if size == 1.0 { x * f64::INFINITY } else { f64::NAN };
    }
    // Winitzki's estimate has two or three digits, and each step of Halley's method triples them.
    let logarithm = ((-size).ln_1p() + size.ln_1p()) / 0.147;
    let middle = 2.0 / (0.147 * PI) + 0.147 / 2.0 * logarithm;
    let mut root = (-logarithm / (middle + (middle * middle - logarithm).sqrt())).sqrt();
    for _ in 0..3 {
        let excess = if size < 0.5 { libm::erf(root) - size } else { 1.0 - size - libm::erfc(root) };
        root -= excess / (FRAC_2_SQRT_PI * (-root * root).exp() + root * excess);
    }
    root.copysign(x)
}
