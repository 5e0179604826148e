//! Fourier transforms, window functions and the mel filter bank. ONNX gives a complex number as a last axis of size 2,
//! and a real one as a last axis of size 1.

use std::f64::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use cltensor::{Complex, DType, Device, Fft, Tensor};

use super::arguments::{self, check_element_types};
use super::{Operator, all_superlinear, op};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &all_superlinear([
    op("BlackmanWindow", |call| cosine_window(call, &[0.42, -0.5, 0.08])).checked_by(check_element_types),
    op("DFT", dft),
    op("HammingWindow", hamming_window).checked_by(check_element_types),
    op("HannWindow", |call| cosine_window(call, &[0.5, -0.5])).checked_by(check_element_types),
    op("MelWeightMatrix", mel_weight_matrix).checked_by(check_element_types),
    op("STFT", stft),
]);

/// The limit on the elements of a window or a filter bank.
const MAX_TABLE: usize = 1 << 24;
/// The longest frame of an STFT that is transformed by a matrix product.
const MAX_DIRECT_FRAME: usize = 64;

enum Signal {
    Real(Tensor),
    Complex(Complex),
}

impl Signal {
    fn of(x: &Tensor) -> Result<Signal> {
        ensure!(x.dtype().is_float(), "the signal must be a float, not {}", x.dtype());
        match x.shape() {
            [_, .., 1] => Ok(Signal::Real(x.squeeze(-1)?)),
            [_, .., 2] => Ok(Signal::Complex(Complex::from_pairs(x)?)),
            shape => bail!("the signal needs an axis of samples and a last axis of size 1 or 2, but is {shape:?}"),
        }
    }

    fn into_complex(self) -> Complex {
        match self {
            Signal::Real(real) => (&real).into(),
            Signal::Complex(complex) => complex,
        }
    }

    /// The spectrum along an axis, as pairs.
    fn transform(&self, axis: usize, length: usize, is_onesided: bool) -> Result<Tensor> {
        let options = Fft::over(axis).lengths([length]);
        let pairs = match self {
            Signal::Real(real) if is_onesided => real.rfftn(options)?,
            Signal::Real(real) => real.fftn(options)?,
            Signal::Complex(complex) => complex.fftn(options)?,
        }
        .to_pairs()?;
        Ok(if is_onesided { pairs.narrow(axis, 0, length / 2 + 1)? } else { pairs })
    }
}

/// An input that is one positive integer.
fn read_count(call: &Call<'_>, index: usize, name: &str) -> Result<usize> {
    let number = call.read_int(index)?;
    usize::try_from(number)
        .ok()
        .filter(|&count| count > 0)
        .with_context(|| format!("{name} must be positive, not {number}"))
}

fn dft(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let signal = Signal::of(x)?;
    // Opset 20 made the axis an input, with another default.
    let given = match call.opset() {
        ..20 => call.int("axis", 1)?,
        _ if call.has(2) => call.read_int(2)?,
        _ => -2,
    };
    let axis = arguments::axis(given, x.ndim())?;
    ensure!(axis + 1 < x.ndim(), "the last axis holds the parts of a number, and cannot be transformed");
    let size = x.shape()[axis];
    let length = call.has(1).then(|| read_count(call, 1, "dft_length")).transpose()?;
    match (call.flag("inverse", false)?, call.flag("onesided", false)?) {
        (false, is_onesided) => signal.transform(axis, length.unwrap_or(size), is_onesided),
        (true, false) => {
            Ok(signal.into_complex().ifftn(Fft::over(axis).lengths([length.unwrap_or(size)]))?.to_pairs()?)
        }
        (true, true) => {
            let length = length.unwrap_or(2 * size.saturating_sub(1));
            Ok(signal.into_complex().irfft(length, axis)?.unsqueeze(-1)?)
        }
    }
}

fn stft(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    // PyTorch's exporter leaves out the last axis of a real signal.
    let x = if x.ndim() == 2 { x.unsqueeze(2)? } else { x.clone() };
    let [_, samples, _] = x.dims()?;
    let step = read_count(call, 1, "frame_step")?;
    let window = call.optional(2)?;
    let length = match call.has(3) {
        true => read_count(call, 3, "frame_length")?,
        false => window.map_or(samples, Tensor::numel),
    };
    ensure!((1..=samples).contains(&length), "frames of {length} samples do not fit a signal of {samples}");

    // Overlapping frames would compute each pending sample several times.
    x.eval()?;
    let mut frames = x.unfold(1, length, step.min(samples))?;
    if let Some(window) = window {
        ensure!(window.shape() == [length], "the window is {:?}, for frames of {length}", window.shape());
    }
    let is_onesided = call.flag("onesided", true)?;
    if length <= MAX_DIRECT_FRAME && x.size(2)? == 1 && x.dtype().is_float() {
        let bins = if is_onesided { length / 2 + 1 } else { length };
        return direct_transform(&frames.squeeze(2)?, window, bins);
    }
    if let Some(window) = window {
        frames = frames.try_mul(window)?;
    }
    Signal::of(&frames.transpose(2, 3)?)?.transform(2, length, is_onesided)
}

/// The DFT of short real frames as one matrix product, with the window in the matrix.
///
/// It is also what a vocoder such as Kokoro's needs. That takes `atan(im / re)` of each bin, and has constant frames,
/// whose higher bins are 0 but for rounding. An FFT's butterflies often cancel exactly there, which would give NaN.
fn direct_transform(frames: &Tensor, window: Option<&Tensor>, bins: usize) -> Result<Tensor> {
    let [batch, count, length] = frames.dims()?;
    let turns = table_numbers(bins)?.outer(&table_numbers(length)?)?.remainder(length)?;
    let angles = turns * (-TAU / length as f64);
    let basis = Tensor::stack(&[angles.cos(), angles.sin()], 1)?.reshape([2 * bins, length])?;
    let mut basis = basis.to_dtype(frames.dtype())?.to_device(frames.device())?;
    if let Some(window) = window {
        basis = basis.try_mul(window)?;
    }
    Ok(frames.linear(basis, None)?.reshape([batch, count, bins, 2])?)
}

/// Tables are made on the host in f64, which the device may lack, and rounded once. Nearly all fold at load.
fn table_numbers(count: usize) -> Result<Tensor> {
    ensure!(count <= MAX_TABLE, "a size of {count} is past the limit of {MAX_TABLE}");
    Ok(Tensor::arange(0, count, 1, DType::F64, &Device::cpu())?)
}

fn finish_table(call: &Call<'_>, table: Tensor) -> Result<Tensor> {
    Ok(table.to_dtype(call.dtype("output_datatype")?.unwrap_or(DType::F32))?.to_device(call.device())?)
}

/// The sum of `coefficients[k] * cos(2 pi k n / period)`.
fn cosine_window(call: &Call<'_>, coefficients: &[f64]) -> Result<Tensor> {
    let size = arguments::size(call.read_int(0)?)?;
    let period = size as f64 - if call.flag("periodic", true)? { 0.0 } else { 1.0 };
    let angles = table_numbers(size)? * (TAU / period);
    let terms = coefficients.iter().enumerate().map(|(k, &coefficient)| (&angles * k as f64).cos() * coefficient);
    finish_table(call, terms.fold(angles.zeros_like(), |sum, term| sum + term))
}

fn hamming_window(call: &Call<'_>) -> Result<Tensor> {
    if call.opset() < 29 {
        return cosine_window(call, &[25.0 / 46.0, -21.0 / 46.0]);
    }
    cosine_window(call, &[call.float("alpha", 0.54)?, -call.float("beta", 0.46)?])
}

/// A triangle for each mel bin, as `[frequencies, mel bins]`. Its corners are whole frequency bins.
fn mel_weight_matrix(call: &Call<'_>) -> Result<Tensor> {
    let mel_bins = read_count(call, 0, "num_mel_bins")?;
    let dft_length = read_count(call, 1, "dft_length")?;
    let sample_rate = read_count(call, 2, "sample_rate")? as f64;
    let lowest = call.read_float(3)?;
    let highest = call.read_float(4)?;
    let is_valid = 0.0 <= lowest && lowest <= highest && highest < sample_rate;
    ensure!(is_valid, "{lowest} to {highest} Hz is no band at a sample rate of {sample_rate}");
    let frequencies = dft_length / 2 + 1;
    ensure!(frequencies.saturating_mul(mel_bins) <= MAX_TABLE, "the matrix would have more than {MAX_TABLE} elements");

    // The corners are evenly spaced in mels, which are this logarithm but for a factor. As the standard has it, the
    // last corner is one step short of the highest frequency.
    let mels = |hertz: f64| (hertz / 700.0).ln_1p();
    let step = (mels(highest) - mels(lowest)) / (mel_bins + 2) as f64;
    let hertz = (table_numbers(mel_bins + 2)? * step + mels(lowest)).expm1() * 700.0;
    let corners = (hertz * (dft_length + 1) as f64 / sample_rate).floor();
    let left = corners.narrow(0, 0, mel_bins)?;
    let peak = corners.narrow(0, 1, mel_bins)?;
    let right = corners.narrow(0, 2, mel_bins)?;

    let bin = table_numbers(frequencies)?.unsqueeze(1)?;
    let width = bin.lt(&peak)?.where_cond(&peak - left, right - &peak)?;
    finish_table(call, (1.0 - (bin - peak).abs() / width.maximum(1.0)?).relu())
}
