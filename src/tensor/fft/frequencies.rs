//! The frequencies of an FFT's bins, and the shifts that put them in ascending order.

use crate::tensor::create::tabulate::tabulated;
use crate::{Axes, Complex, DType, Device, Result, Tensor};

/// # Frequencies and shifts
impl Tensor {
    /// The frequency of each bin of an [`fft`](Tensor::fft) of `length` samples, which are `spacing` apart.
    ///
    /// ```
    /// use cltensor::{DType, Device, Tensor};
    ///
    /// let hertz = Tensor::fftfreq(4, 1.0 / 8000.0, DType::F32, &Device::cpu())?;
    /// assert_eq!(hertz.to_vec::<f32>()?, [0.0, 2000.0, -4000.0, -2000.0]);
    /// assert_eq!(hertz.fftshift(..)?.to_vec::<f32>()?, [-4000.0, -2000.0, 0.0, 2000.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn fftfreq(length: usize, spacing: f64, dtype: DType, device: &Device) -> Result<Tensor> {
        let cycles = |index: usize| if index < length.div_ceil(2) { index as f64 } else { -((length - index) as f64) };
        tabulated("fftfreq", length, dtype, device, |index| cycles(index) / (length as f64 * spacing))
    }

    /// The frequency of each of the `length / 2 + 1` bins of an [`rfft`](Tensor::rfft).
    pub fn rfftfreq(length: usize, spacing: f64, dtype: DType, device: &Device) -> Result<Tensor> {
        tabulated("rfftfreq", length / 2 + 1, dtype, device, |index| index as f64 / (length as f64 * spacing))
    }

    /// Rolls each of the axes so that the frequency zero lies in its middle.
    pub fn fftshift(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.rolled_by_half("fftshift", &axes.into(), 1)
    }

    /// The inverse of [`fftshift`](Tensor::fftshift). The two differ only along axes of odd size.
    pub fn ifftshift(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.rolled_by_half("ifftshift", &axes.into(), -1)
    }

    fn rolled_by_half(&self, op: &'static str, axes: &Axes, direction: isize) -> Result<Tensor> {
        let roll = |rolled: Tensor, axis: usize| rolled.roll(direction * (self.shape()[axis] / 2) as isize, axis);
        axes.resolve(op, self.shape())?.into_iter().try_fold(self.unchanged(), roll)
    }
}

impl Complex {
    /// [`Tensor::fftshift`] of both parts.
    pub fn fftshift(&self, axes: impl Into<Axes>) -> Result<Complex> {
        let axes = axes.into();
        self.each_part("fftshift", |part| part.fftshift(axes.clone()))
    }

    /// [`Tensor::ifftshift`] of both parts.
    pub fn ifftshift(&self, axes: impl Into<Axes>) -> Result<Complex> {
        let axes = axes.into();
        self.each_part("ifftshift", |part| part.ifftshift(axes.clone()))
    }
}
