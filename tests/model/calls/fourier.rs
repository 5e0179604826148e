//! Transforms of real tensors. `tests/numerics` has the inverses, the long lines and the accuracy.

use std::f64::consts::TAU;

use super::array::{Array, about, for_each_index, or_f32};
use super::{Script, Value};
use cltensor::{Fft, Result};

pub fn transform(script: &mut Script<'_>) -> Result<Value> {
    let shape = script.shape(1);
    let dtype = script.dtype(|_| true);
    let shape = Vec::from_iter(shape.into_iter().map(|size| size.min(17)));
    let x = script.arrange(&shape, dtype, None, &|script| script.number(dtype))?;
    let mut axes = script.random.permutation(shape.len());
    axes.truncate(1 + script.random.below(2));
    let is_short = axes.len() == 1 && shape[axes[0]] > 0 && script.random.one_in(2);
    let lengths =
        Vec::from_iter(axes.iter().map(|&axis| if is_short { shape[axis] } else { 1 + script.random.below(12) }));
    let is_halved = script.random.one_in(2);
    let is_imaginary = script.random.one_in(2);

    let mut result_shape = shape.clone();
    axes.iter().zip(&lengths).for_each(|(&axis, &length)| result_shape[axis] = length);
    if is_halved {
        result_shape[axes[axes.len() - 1]] = lengths[axes.len() - 1] / 2 + 1;
    }
    let given = Vec::from_iter(axes.iter().zip(&lengths).map(|(&axis, &length)| length.min(shape[axis])));
    let expected = Array::from_fn(&result_shape, or_f32(dtype), |bin| {
        let mut index = bin.to_vec();
        let mut sum = 0.0;
        let mut magnitude = 0.0;
        for_each_index(&given, |place| {
            let mut turns = 0.0;
            for ((&axis, &length), &at) in axes.iter().zip(&lengths).zip(place) {
                index[axis] = at;
                turns += (at * bin[axis] % length) as f64 / length as f64;
            }
            sum += x.at(&index) * if is_imaginary { -(TAU * turns).sin() } else { (TAU * turns).cos() };
            magnitude += x.at(&index).abs();
        });
        about(sum, 16.0 * magnitude, or_f32(dtype))
    });
    let options = Fft::over(axes.clone()).lengths(lengths.clone());
    let (name, spectrum) = match (is_short, is_halved) {
        (true, false) => ("fft", x.tensor.fft(axes[0])),
        (true, true) => ("rfft", x.tensor.rfft(axes[0])),
        (false, false) => ("fftn", x.tensor.fftn(options)),
        (false, true) => ("rfftn", x.tensor.rfftn(options)),
    };
    let part = || spectrum.map(|spectrum| if is_imaginary { spectrum.im } else { spectrum.re });
    script.call(name, &[&x], (&axes, &lengths, is_imaginary), expected, part)
}
