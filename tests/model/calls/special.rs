//! Elementwise methods that tell the zeros apart or have poles, and so take new operands only.

use std::f64::consts::PI;

use super::array::{Array, Cell, about, broadcast, exactly, or_f32, round};
use super::{Script, Value};
use cltensor::DType::{self, BF16, Bool, F16, F32};
use cltensor::{Result, bf16, f16};

/// The dtype's value whose bits are `step` more than those of `size`.
fn stepped(size: f64, step: i16, dtype: DType) -> f64 {
    match dtype {
        F16 => f16::from_bits(f16::from_f64(size).to_bits().wrapping_add_signed(step)).into(),
        BF16 => bf16::from_bits(bf16::from_f64(size).to_bits().wrapping_add_signed(step)).into(),
        F32 => f32::from_bits((size as f32).to_bits().wrapping_add_signed(step.into())).into(),
        _ => f64::from_bits(size.to_bits().wrapping_add_signed(step.into())),
    }
}

fn digamma(x: f64) -> f64 {
    match x {
        _ if x < 0.0 && x == x.floor() => f64::NAN,
        ..0.0 => digamma(1.0 - x) - PI / (PI * (x - x.round())).tan(),
        ..60.0 => digamma(x + 1.0) - 1.0 / x,
        _ => x.ln() - 0.5 / x - x.powi(-2) / 12.0 + x.powi(-4) / 120.0 - x.powi(-6) / 252.0,
    }
}

/// The operands are multiples of a quarter, so Newton's method has no far tail to cross.
fn erfinv(x: f64) -> f64 {
    let improve = |root: f64, _| root - (libm::erf(root) - x) * PI.sqrt() / 2.0 * (root * root).exp();
    if x.abs() < 1.0 { (0..9).fold(0.0, improve) } else { x.atanh() }
}

pub fn function(script: &mut Script<'_>) -> Result<Value> {
    let shape = script.shape(0);
    let dtype = script.dtype(|_| true);
    let x = script.fresh(&shape, dtype)?;
    let float = or_f32(dtype);
    let which = script.random.below(7);
    let tensor = &x.tensor;
    match which {
        0 => {
            // The sign of a NaN is not kept by every device.
            let expected = x.map(Bool, |x| exactly((x.is_sign_negative() && !x.is_nan()).into()));
            return script.call("signbit", &[&x], (), expected, || tensor.signbit().try_bitand(tensor.eq(tensor)?));
        }
        1 => {
            let expected = x.map(float, |x| about(digamma(x), 32.0 * digamma(x).abs().max(16.0), float));
            return script.call("digamma", &[&x], (), expected, || Ok(tensor.digamma()));
        }
        2 => {
            let expected = x.map(float, |x| about(erfinv(x), 32.0 * erfinv(x), float));
            return script.call("erfinv", &[&x], (), expected, || Ok(tensor.erfinv()));
        }
        3 => {
            let high = script.random.pick(&[None, Some(7.3)]);
            let largest = stepped(f64::INFINITY, -1, float);
            let finite = |x: f64| match x {
                f64::INFINITY => high.map_or(largest, |high| round(high, float)),
                _ if x.is_nan() => 0.5,
                _ => x.max(-largest),
            };
            let expected = x.map(dtype, |x| exactly(finite(x)));
            return script.call("nan_to_num", &[&x], high, expected, || Ok(tensor.nan_to_num(0.5, high, None)));
        }
        _ => {}
    }
    let other = script.beside(&shape);
    let y = script.fresh(&other, dtype)?;
    let both = broadcast(&shape, &other).unwrap();
    let cell = |x: f64, y: f64| match which {
        4 if y.is_nan() => Cell::ANYTHING,
        4 => exactly(x.copysign(y)),
        5 => about((x.exp() + y.exp()).ln(), 48.0 * (1.0 + x.max(y).abs().min(50.0)), float),
        _ if x.is_nan() || y.is_nan() || x == y => exactly(if x.is_nan() { x } else { y }),
        // A denormal, which a device may flush.
        _ if x == 0.0 => about(stepped(0.0, 1, float).copysign(y), 0.0, float),
        _ => exactly(stepped(x.abs(), if (x < y) == (x > 0.0) { 1 } else { -1 }, float).copysign(x)),
    };
    let expected = Array::from_fn(&both, float, |index| cell(x.at(index), y.at(index)));
    match which {
        4 => script.call("copysign", &[&x, &y], (), expected, || tensor.copysign(&y.tensor)),
        5 => script.call("logaddexp", &[&x, &y], (), expected, || tensor.logaddexp(&y.tensor)),
        _ => script.call("nextafter", &[&x, &y], (), expected, || tensor.nextafter(&y.tensor)),
    }
}
