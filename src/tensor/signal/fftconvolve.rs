//! Convolution as a product of spectra.

use std::iter::successors;

use crate::error::{Result, bail};
use crate::layout::check_shape;
use crate::tensor::check::promote;
use crate::{Axes, Complex, ConvolveMode, DType, Fft, Tensor};

const OP: &str = "fftconvolve";

/// # Convolution by FFT
impl Tensor {
    /// The convolution with `other` over some axes, as in SciPy. The other axes broadcast, and integers give f32.
    ///
    /// Unlike [`conv1d`](Tensor::conv1d), it flips the kernel, and its time hardly depends on the kernel's length. The
    /// error of each element is relative to the largest values, and one NaN spreads to the whole result.
    ///
    /// ```
    /// use cltensor::{ConvolveMode, Device, Tensor};
    ///
    /// let vector = |values: &[f32]| Tensor::from_slice(values, [values.len()], &Device::cpu());
    /// let full = vector(&[1.0, 2.0, 3.0])?.fftconvolve(&vector(&[1.0, -1.0])?, -1, ConvolveMode::Full)?;
    /// assert!(full.allclose(&vector(&[1.0, 1.0, 1.0, -3.0])?, 0.0, 1e-5)?);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "convolve")]
    pub fn fftconvolve(&self, other: &Tensor, axes: impl Into<Axes>, mode: ConvolveMode) -> Result<Tensor> {
        let convolution = Convolution::new(self, other, &axes.into(), mode)?;
        let signal = convolution.widen_operand(self);
        let kernel = convolution.widen_operand(other);
        let Some(fft) = convolution.fft() else { return convolution.without_transform(&signal, &kernel) };
        convolution.crop(&signal.rfftn(fft.clone())?.try_mul(kernel.rfftn(fft.clone())?)?.irfftn(fft)?)
    }
}

impl Complex {
    /// [`Tensor::fftconvolve`] of complex numbers. Neither side is conjugated.
    pub fn fftconvolve(&self, other: &Complex, axes: impl Into<Axes>, mode: ConvolveMode) -> Result<Complex> {
        let convolution = Convolution::new(&self.checked(OP)?.re, &other.checked(OP)?.re, &axes.into(), mode)?;
        let signal = self.each_part(OP, |part| Ok(convolution.widen_operand(part)))?;
        let kernel = other.each_part(OP, |part| Ok(convolution.widen_operand(part)))?;
        let Some(fft) = convolution.fft() else {
            return signal
                .bilinear(kernel, |x, y| convolution.without_transform(x, y))
                .map(|z| z.cast(convolution.dtype));
        };
        signal
            .fftn(fft.clone())?
            .try_mul(kernel.fftn(fft.clone())?)?
            .ifftn(fft)?
            .each_part(OP, |part| convolution.crop(part))
    }
}

struct Convolution {
    /// The axes to transform, each with its length.
    transformed: Vec<(usize, usize)>,
    /// Where the result starts along each axis of the whole convolution.
    starts: Vec<usize>,
    shape: Vec<usize>,
    dtype: DType,
}

impl Convolution {
    fn new(signal: &Tensor, kernel: &Tensor, axes: &Axes, mode: ConvolveMode) -> Result<Convolution> {
        signal.same_device(OP, kernel)?;
        let dtype = promote(OP, signal.dtype(), kernel.dtype())?.or_f32();
        let ndim = signal.ndim().max(kernel.ndim());
        let [left, right] = [signal, kernel].map(|side| with_ndim(side.shape(), ndim));
        let axes = axes.resolve(OP, if signal.ndim() == ndim { signal.shape() } else { kernel.shape() })?;
        let mut convolution =
            Convolution { transformed: Vec::new(), starts: vec![0; ndim], shape: left.clone(), dtype };
        for (axis, (&n, &m)) in left.iter().zip(&right).enumerate() {
            if !axes.contains(&axis) {
                if n != m && n != 1 && m != 1 {
                    bail!(Shape, OP, "{left:?} and {right:?} do not broadcast in axis {axis}, which is not convolved");
                }
                convolution.shape[axis] = if n == 1 { m } else { n };
                continue;
            }
            (convolution.starts[axis], convolution.shape[axis]) = match mode {
                _ if n == 0 || m == 0 => (0, 0),
                ConvolveMode::Full => (0, n + m - 1),
                ConvolveMode::Same => ((m - 1) / 2, n),
                ConvolveMode::Valid => (n.min(m) - 1, n.abs_diff(m) + 1),
            };
            // With one sample on either side, this is a broadcast product.
            if n > 1 && m > 1 {
                // The transform may be shorter than the full convolution: what wraps around lands in the cropped start.
                convolution
                    .transformed
                    .push((axis, next_fast_len((n + m - 1 - convolution.starts[axis]).max(n.max(m)))));
            }
        }
        let is_within = |a: &[usize], b: &[usize]| convolution.transformed.iter().all(|&(axis, _)| a[axis] <= b[axis]);
        let one_fits = is_within(&left, &right) || is_within(&right, &left);
        if check_shape(OP, &convolution.shape)? > 0 && mode == ConvolveMode::Valid && !one_fits {
            bail!(
                Shape,
                OP,
                "in the mode Valid one side must fit within the other, but they are {left:?} and {right:?}"
            );
        }
        Ok(convolution)
    }

    fn widen_operand(&self, side: &Tensor) -> Tensor {
        side.cast(self.dtype.computed_in()).reshape_unchecked(&with_ndim(side.shape(), self.shape.len()))
    }

    fn fft(&self) -> Option<Fft> {
        let (axes, lengths): (Vec<usize>, Vec<usize>) = self.transformed.iter().copied().unzip();
        (!axes.is_empty() && !self.shape.contains(&0)).then(|| Fft::over(axes).lengths(lengths))
    }

    fn without_transform(&self, signal: &Tensor, kernel: &Tensor) -> Result<Tensor> {
        if self.shape.contains(&0) {
            return Ok(Tensor::zeros_unchecked(&self.shape, self.dtype, signal.device()));
        }
        self.crop(&signal.try_mul(kernel)?)
    }

    fn crop(&self, whole: &Tensor) -> Result<Tensor> {
        let cut = |rest: Tensor, axis: usize| rest.narrow(axis, self.starts[axis], self.shape[axis]);
        Ok((0..self.shape.len()).try_fold(whole.clone(), cut)?.cast(self.dtype))
    }
}

fn with_ndim(shape: &[usize], ndim: usize) -> Vec<usize> {
    [&vec![1; ndim - shape.len()], shape].concat()
}

/// The first even length from `least` with no prime factor above 7. An even length halves the cost of a real transform.
fn next_fast_len(least: usize) -> usize {
    let multiples = |start: usize, prime: usize| {
        successors(Some(start), move |&size: &usize| size.checked_mul(prime).filter(|_| size < least))
    };
    let odd_parts = multiples(2, 7).flat_map(|size| multiples(size, 5)).flat_map(|size| multiples(size, 3));
    odd_parts.filter_map(|size| multiples(size, 2).last()).filter(|&size| size >= least).min().unwrap_or(least)
}

#[cfg(test)]
mod tests {
    use super::next_fast_len;

    #[test]
    fn the_padded_length_is_the_first_even_one_of_small_primes() {
        let is_quick = |length: &usize| {
            let without = |rest: usize, prime: usize| {
                std::iter::successors(Some(rest), |rest| rest.is_multiple_of(prime).then(|| rest / prime))
                    .last()
                    .unwrap()
            };
            length.is_multiple_of(2) && [2, 3, 5, 7].into_iter().fold(*length, without) == 1
        };
        for least in (2..500).chain([10_007, 1_000_003]) {
            assert_eq!(Some(next_fast_len(least)), (least..).find(is_quick));
        }
    }
}
