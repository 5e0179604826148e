//! Window functions.

use std::f64::consts::{PI, TAU};

use crate::error::{Result, bail};
use crate::tensor::create::tabulate::tabulated;
use crate::{DType, Device, Tensor};

/// # Window functions
///
/// A `periodic` window suits [`stft`](Tensor::stft), and is PyTorch's default. Otherwise the window is symmetric, as in
/// NumPy, which suits the design of filters.
impl Tensor {
    /// The Hann window: a raised cosine, from zero to one and back.
    ///
    /// ```
    /// use cltensor::{DType, Device, Tensor};
    ///
    /// assert_eq!(Tensor::hann_window(4, true, DType::F32, &Device::cpu())?.to_vec::<f32>()?, [0.0, 0.5, 1.0, 0.5]);
    /// assert_eq!(Tensor::hann_window(4, false, DType::F32, &Device::cpu())?.to_vec::<f32>()?, [0.0, 0.75, 0.75, 0.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "hanning")]
    pub fn hann_window(length: usize, periodic: bool, dtype: DType, device: &Device) -> Result<Tensor> {
        window("hann_window", length, periodic, dtype, device, |x| 0.5 + 0.5 * (PI * x).cos())
    }

    /// The Hamming window: a raised cosine that ends at 0.08.
    #[doc(alias = "hamming")]
    pub fn hamming_window(length: usize, periodic: bool, dtype: DType, device: &Device) -> Result<Tensor> {
        window("hamming_window", length, periodic, dtype, device, |x| 0.54 + 0.46 * (PI * x).cos())
    }

    /// The Blackman window, which has less spectral leakage than the Hann window, and a wider main lobe.
    #[doc(alias = "blackman")]
    pub fn blackman_window(length: usize, periodic: bool, dtype: DType, device: &Device) -> Result<Tensor> {
        let function = |x: f64| 0.42 + 0.5 * (PI * x).cos() + 0.08 * (TAU * x).cos();
        window("blackman_window", length, periodic, dtype, device, function)
    }

    /// The Bartlett window: a triangle.
    #[doc(alias = "bartlett")]
    pub fn bartlett_window(length: usize, periodic: bool, dtype: DType, device: &Device) -> Result<Tensor> {
        window("bartlett_window", length, periodic, dtype, device, |x| 1.0 - x.abs())
    }

    /// The Kaiser window. A larger `beta` gives less spectral leakage and a wider main lobe. PyTorch's default is 12.
    #[doc(alias = "kaiser")]
    pub fn kaiser_window(length: usize, periodic: bool, beta: f64, dtype: DType, device: &Device) -> Result<Tensor> {
        if !beta.is_finite() {
            bail!(InvalidArgument, "kaiser_window", "beta must be finite, not {beta}");
        }
        let beta = beta.abs();
        let peak = scaled_bessel(beta);
        window("kaiser_window", length, periodic, dtype, device, |x| {
            let argument = beta * ((1.0 - x) * (1.0 + x)).sqrt();
            scaled_bessel(argument) / peak * (argument - beta).exp()
        })
    }
}

/// Samples a function evenly from -1 to 1.
fn window(
    op: &'static str,
    length: usize,
    periodic: bool,
    dtype: DType,
    device: &Device,
    function: impl Fn(f64) -> f64,
) -> Result<Tensor> {
    let steps = length as f64 - if periodic { 0.0 } else { 1.0 };
    let value = |index: usize| if length == 1 { 1.0 } else { function((2.0 * index as f64 - steps) / steps) };
    tabulated(op, length, dtype, device, value)
}

/// `I₀(x) / eˣ`: by the power series, or for a large `x` by the asymptotic one.
fn scaled_bessel(x: f64) -> f64 {
    let series = |ratio: &dyn Fn(f64) -> f64| {
        let terms = (1..).scan(1.0, |term, k| {
            *term *= ratio(f64::from(k));
            Some(*term)
        });
        1.0 + terms.take_while(|&term| term > f64::EPSILON / 16.0).sum::<f64>()
    };
    if x < 25.0 {
        series(&|k| (x / (2.0 * k)).powi(2)) * (-x).exp()
    } else {
        series(&|k| (2.0 * k - 1.0).powi(2) / (8.0 * k) / x) / (TAU.sqrt() * x.sqrt())
    }
}
