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
    /// Unlike [`conv1d`](Tensor::conv1d) it flips the taps, and its time hardly depends on how many they are. Each result's
    /// error is relative to the largest values, and one NaN spreads to all.
    ///
    /// ```
    /// use cltensor::{ConvolveMode, Device, Tensor};
    ///
    /// let vector = |values: &[f32]| Tensor::from_slice(values, [values.len()], &Device::cpu());
    /// let full = vector(&[1.0, 2.0, 3.0])?.fftconvolve(&vector(&[1.0, -1.0])?, -1, ConvolveMode::Full)?;
    /// assert!(full.allclose(&vector(&[1.0, 1.0, 1.0, -3.0])?, 0.0, 1e-5)?);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn fftconvolve(&self, other: &Tensor, axes: impl Into<Axes>, mode: ConvolveMode) -> Result<Tensor> {
        let job = Convolution::new(self, other, &axes.into(), mode)?;
        let signal = job.prepared(self);
        let taps = job.prepared(other);
        let Some(fft) = job.fft() else { return job.without_transform(&signal, &taps) };
        job.kept(&signal.rfftn(fft.clone())?.try_mul(taps.rfftn(fft.clone())?)?.irfftn(fft)?)
    }
}

impl Complex {
    /// [`Tensor::fftconvolve`] of complex numbers. Neither side is conjugated.
    pub fn fftconvolve(&self, other: &Complex, axes: impl Into<Axes>, mode: ConvolveMode) -> Result<Complex> {
        let job = Convolution::new(&self.checked(OP)?.re, &other.checked(OP)?.re, &axes.into(), mode)?;
        let [signal, taps] = [self, other].map(|side| side.each_part(OP, |part| Ok(job.prepared(part))));
        let signal = signal?;
        let taps = taps?;
        let Some(fft) = job.fft() else {
            return signal.bilinear(taps, |x, y| job.without_transform(x, y)).map(|z| z.rounded(job.dtype));
        };
        signal.fftn(fft.clone())?.try_mul(taps.fftn(fft.clone())?)?.ifftn(fft)?.each_part(OP, |part| job.kept(part))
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
    fn new(signal: &Tensor, taps: &Tensor, axes: &Axes, mode: ConvolveMode) -> Result<Convolution> {
        signal.same_device(OP, taps)?;
        let dtype = promote(OP, signal.dtype(), taps.dtype())?.or_f32();
        let rank = signal.ndim().max(taps.ndim());
        let [left, right] = [signal, taps].map(|side| with_rank(side.shape(), rank));
        let axes = axes.of(OP, if signal.ndim() == rank { signal.shape() } else { taps.shape() })?;
        let mut job = Convolution { transformed: Vec::new(), starts: vec![0; rank], shape: left.clone(), dtype };
        for (axis, (&n, &m)) in left.iter().zip(&right).enumerate() {
            if !axes.contains(&axis) {
                if n != m && n != 1 && m != 1 {
                    bail!(Shape, OP, "{left:?} and {right:?} do not broadcast in axis {axis}, which is not convolved");
                }
                job.shape[axis] = if n == 1 { m } else { n };
                continue;
            }
            (job.starts[axis], job.shape[axis]) = match mode {
                _ if n == 0 || m == 0 => (0, 0),
                ConvolveMode::Full => (0, n + m - 1),
                ConvolveMode::Same => ((m - 1) / 2, n),
                ConvolveMode::Valid => (n.min(m) - 1, n.abs_diff(m) + 1),
            };
            // With one sample on either side, this is a broadcast product.
            if n > 1 && m > 1 {
                // The end may wrap around onto the start that is cut off.
                job.transformed.push((axis, quick_length((n + m - 1 - job.starts[axis]).max(n.max(m)))));
            }
        }
        let is_within = |a: &[usize], b: &[usize]| job.transformed.iter().all(|&(axis, _)| a[axis] <= b[axis]);
        if check_shape(OP, &job.shape)? > 0
            && mode == ConvolveMode::Valid
            && !is_within(&left, &right)
            && !is_within(&right, &left)
        {
            bail!(
                Shape,
                OP,
                "in the mode Valid one side must fit within the other, but they are {left:?} and {right:?}"
            );
        }
        Ok(job)
    }

    fn prepared(&self, side: &Tensor) -> Tensor {
        side.cast(self.dtype.computed_in()).reshape_unchecked(&with_rank(side.shape(), self.shape.len()))
    }

    fn fft(&self) -> Option<Fft> {
        let (axes, lengths): (Vec<usize>, Vec<usize>) = self.transformed.iter().copied().unzip();
        (!axes.is_empty() && !self.shape.contains(&0)).then(|| Fft::over(axes).lengths(lengths))
    }

    fn without_transform(&self, signal: &Tensor, taps: &Tensor) -> Result<Tensor> {
        if self.shape.contains(&0) {
            return Ok(Tensor::zeros_unchecked(&self.shape, self.dtype, signal.device()));
        }
        self.kept(&signal.try_mul(taps)?)
    }

    fn kept(&self, whole: &Tensor) -> Result<Tensor> {
        let cut = |kept: Tensor, axis: usize| kept.narrow(axis, self.starts[axis], self.shape[axis]);
        Ok((0..self.shape.len()).try_fold(whole.clone(), cut)?.cast(self.dtype))
    }
}

fn with_rank(shape: &[usize], rank: usize) -> Vec<usize> {
    [&vec![1; rank - shape.len()], shape].concat()
}

/// The first length from `least` that is even, which halves a real transform, and has no prime factor above 7.
fn quick_length(least: usize) -> usize {
    let multiples = |start: usize, prime: usize| {
        successors(Some(start), move |&size: &usize| size.checked_mul(prime).filter(|_| size < least))
    };
    let odd_parts = multiples(2, 7).flat_map(|size| multiples(size, 5)).flat_map(|size| multiples(size, 3));
    odd_parts.filter_map(|size| multiples(size, 2).last()).filter(|&size| size >= least).min().unwrap_or(least)
}

#[cfg(test)]
mod tests {
    use super::quick_length;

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
            assert_eq!(Some(quick_length(least)), (least..).find(is_quick));
        }
    }
}
