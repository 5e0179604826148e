//! The references that take more than a line.

use std::f64::consts::PI;

use cltensor::{DType, bf16, f16};

/// Counts in the bits of the dtype.
pub fn next_after(x: f64, y: f64, dtype: DType) -> f64 {
    if x.is_nan() || y.is_nan() || x == y {
        return if x.is_nan() { x } else { y };
    }
    let step = if x == 0.0 || (x < y) == (x > 0.0) { 1 } else { -1 };
    let size = match dtype {
        DType::F16 => f16::from_bits(f16::from_f64(x.abs()).to_bits().wrapping_add_signed(step)).into(),
        DType::BF16 => bf16::from_bits(bf16::from_f64(x.abs()).to_bits().wrapping_add_signed(step)).into(),
        DType::F32 => f32::from_bits((x.abs() as f32).to_bits().wrapping_add_signed(step.into())).into(),
        _ => f64::from_bits(x.abs().to_bits().wrapping_add_signed(step.into())),
    };
    size.copysign(if x == 0.0 { y } else { x })
}

pub fn logaddexp(x: f64, y: f64) -> f64 {
    let (low, high) = if x < y { (x, y) } else { (y, x) };
    if low == high { high + 2f64.ln() } else { high + (low - high).exp().ln_1p() }
}

/// By bisection among the bit patterns.
pub fn erfinv(x: f64) -> f64 {
    let size = x.abs();
    if !(0.0..1.0).contains(&size) {
        return if size == 1.0 { x * f64::INFINITY } else { f64::NAN };
    }
    let mut low = (size / 2.0).to_bits();
    let mut high = (size * 6.0).to_bits();
    while high - low > 1 {
        let middle = low.midpoint(high);
        let guess = f64::from_bits(middle);
        let is_short = if size < 0.5 { libm::erf(guess) < size } else { libm::erfc(guess) > 1.0 - size };
        *(if is_short { &mut low } else { &mut high }) = middle;
    }
    f64::from_bits(high).copysign(x)
}

pub fn digamma(x: f64) -> f64 {
    let from_root = x - 1.4616321449683622 - 9.549995429965697e-17;
    match x {
        _ if x.is_nan() || (x < 0.0 && x == x.floor()) => f64::NAN,
        ..0.0 => digamma(1.0 - x) - PI / (PI * (x - x.round())).tan(),
        // Taylor's series, where the recurrence would cancel.
        _ if from_root.abs() < 1e-4 => {
            from_root * (0.9676722454476212 + from_root * (0.258499760955651 * from_root - 0.4427631689835921))
        }
        ..40.0 => digamma(x + 1.0) - 1.0 / x,
        _ => x.ln() - 0.5 / x - x.powi(-2) / 12.0 + x.powi(-4) / 120.0 - x.powi(-6) / 252.0 + x.powi(-8) / 240.0,
    }
}
