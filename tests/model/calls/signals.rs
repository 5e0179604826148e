//! Windows, frequencies, shifts, short-time transforms and convolution by FFT, each from its definition.

use std::f64::consts::{PI, TAU};

use super::array::{Array, Cell, about, for_each_index, or_f32, resized};
use super::{Script, Value};
use cltensor::{ConvolveMode, DType, Edge, Result, Stft, Tensor};

/// Bessel's `I₀`, from its integral over a period, for which a plain mean converges very fast.
fn bessel(x: f64) -> f64 {
    (0..64).map(|step| (x * (TAU * f64::from(step) / 64.0).cos()).exp()).sum::<f64>() / 64.0
}

fn table(script: &mut Script<'_>) -> Result<Value> {
    let length = script.random.pick(&[1, 2, 3, 8, 13]);
    let periodic = script.random.one_in(2);
    let dtype = or_f32(script.dtype(DType::is_float));
    let device = script.device;
    let names = ["hann_window", "hamming_window", "blackman_window", "bartlett_window", "kaiser_window"];
    let name = script.random.pick(&[&names[..], &["fftfreq", "rfftfreq"]].concat());
    let value = |index: usize| {
        let at = index as f64;
        let count = length as f64;
        let share = at / if periodic { count } else { count - 1.0 };
        match name {
            "fftfreq" if 2 * index >= length => (at - count) / count / 0.25,
            "fftfreq" | "rfftfreq" => at / count / 0.25,
            _ if length == 1 => 1.0,
            "hann_window" => (PI * share).sin().powi(2),
            "hamming_window" => 0.54 - 0.46 * (TAU * share).cos(),
            "blackman_window" => 0.42 - 0.5 * (TAU * share).cos() + 0.08 * (2.0 * TAU * share).cos(),
            "bartlett_window" => 2.0 * share.min(1.0 - share),
            _ => bessel(6.0 * 2.0 * (share * (1.0 - share)).sqrt()) / bessel(6.0),
        }
    };
    let shape = [if name == "rfftfreq" { length / 2 + 1 } else { length }];
    let expected = Array::from_fn(&shape, dtype, |index| about(value(index[0]), 16.0, dtype));
    script.call(name, &[], (length, periodic), expected, || match name {
        "fftfreq" => Tensor::fftfreq(length, 0.25, dtype, device),
        "rfftfreq" => Tensor::rfftfreq(length, 0.25, dtype, device),
        "hann_window" => Tensor::hann_window(length, periodic, dtype, device),
        "hamming_window" => Tensor::hamming_window(length, periodic, dtype, device),
        "blackman_window" => Tensor::blackman_window(length, periodic, dtype, device),
        "bartlett_window" => Tensor::bartlett_window(length, periodic, dtype, device),
        _ => Tensor::kaiser_window(length, periodic, 6.0, dtype, device),
    })
}

fn some_axes(script: &mut Script<'_>, x: &Value) -> Vec<usize> {
    (0..x.shape.len()).filter(|_| !script.random.one_in(3)).collect()
}

fn shift(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(0, |_| true)?;
    let axes = some_axes(script, &x);
    let undoes = script.random.one_in(2);
    let back = |size: usize| if undoes { size / 2 } else { size.div_ceil(2) };
    let expected = x.moved(&x.shape, |index| {
        axes.iter().for_each(|&axis| index[axis] = (index[axis] + back(x.shape[axis])) % x.shape[axis]);
    });
    let name = if undoes { "ifftshift" } else { "fftshift" };
    let axes = &axes[..];
    script.call(name, &[&x], axes, expected, || if undoes { x.tensor.ifftshift(axes) } else { x.tensor.fftshift(axes) })
}

/// A transform's error is relative to all that it reads, and it may spread a NaN anywhere.
fn spread(value: f64, scale: f64, dtype: DType) -> Cell {
    if scale.is_finite() { about(value, 8.0 * scale, dtype) } else { Cell::ANYTHING }
}

fn short_time(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(1, |_| true)?;
    let dtype = or_f32(x.dtype);
    let (&samples, batch) = x.shape.split_last().unwrap();
    let width = script.random.pick(&[2, 4, 6, 10]);
    let hop = (1 + script.random.below(5)).max(samples / 8);
    let is_real = script.random.one_in(2);
    let window = script.arrange(&[width], x.dtype, None, &|script| script.number(x.dtype))?;
    let cell = |index: &[usize]| {
        let (line, &[frequency, frame]) = index.split_last_chunk().unwrap();
        let mut sum = 0.0;
        let mut scale = 0.0;
        for tap in 0..width {
            let sample = (frame * hop + tap).checked_sub(width / 2).filter(|&sample| sample < samples);
            let term = sample.map_or(0.0, |sample| x.at(&[line, &[sample]].concat())) * window.at(&[tap]);
            let angle = -TAU * (frequency * tap % width) as f64 / width as f64;
            (sum, scale) = (sum + term * if is_real { angle.cos() } else { angle.sin() }, scale + term.abs());
        }
        spread(sum, scale, dtype)
    };
    let expected = Array::from_fn(&[batch, &[width / 2 + 1, samples / hop + 1]].concat(), dtype, cell);
    let options = Stft::new(width).hop_length(hop).window(&window.tensor).pad_mode(Edge::Constant(0.into()));
    let stft = || x.tensor.stft(options).map(|spectra| if is_real { spectra.re } else { spectra.im });
    script.call("stft", &[&x, &window], (width, hop, is_real), expected, stft)
}

fn convolution(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(1, |_| true)?;
    let axis = script.random.below(x.shape.len());
    let dtype = or_f32(x.dtype);
    let n = x.shape[axis];
    let m = script.random.pick(&[1, 2, 3, 6]);
    let shape = Vec::from_iter(x.shape.iter().map(|&size| if script.random.one_in(2) { 1 } else { size }));
    let taps = script.partner(&x, &resized(&shape, axis, m), x.dtype)?;
    let modes = [
        (ConvolveMode::Full, 0, n + m - 1),
        (ConvolveMode::Same, (m - 1) / 2, n),
        (ConvolveMode::Valid, n.min(m).saturating_sub(1), n.abs_diff(m) + 1),
    ];
    let (mode, start, length) = script.random.pick(&modes);
    let peak = |side: &Array| {
        side.values().map(f64::abs).fold(0.0, |a: f64, b| if b.is_nan() { f64::INFINITY } else { a.max(b) })
    };
    let scale = peak(&x) * peak(&taps) * (2 * m) as f64;
    let cell = |index: &[usize]| {
        let mut sum = 0.0;
        for_each_index(&[m], |tap| {
            if let Some(sample) = (start + index[axis]).checked_sub(tap[0]).filter(|&sample| sample < n) {
                sum += x.at(&resized(index, axis, sample)) * taps.at(&resized(index, axis, tap[0]));
            }
        });
        spread(sum, scale, dtype)
    };
    let expected = Array::from_fn(&resized(&x.shape, axis, if n == 0 { 0 } else { length }), dtype, cell);
    script.call("fftconvolve", &[&x, &taps], (axis, mode), expected, || x.tensor.fftconvolve(&taps.tensor, axis, mode))
}

pub fn signal(script: &mut Script<'_>) -> Result<Value> {
    [table, shift, short_time, convolution][script.random.below(4)](script)
}
