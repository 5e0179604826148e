//! Fourier transforms over one axis or several.

use crate::error::{Result, bail};
use crate::layout::{Shape, check_shape};
use crate::primitives::Transform;
use crate::{Axis, Complex, DType, Fft, FftNorm, INFER, Tensor};

const MAX_LENGTH: usize = 1 << 30;

/// # Fourier transforms
///
/// Any length up to 2^30 takes O(n log n), and lengths whose prime factors are at most 7 are quickest. Integers give
/// f32, and f16 and bf16 are computed in f32.
///
/// ```
/// # use cltensor::{Device, Tensor};
/// let x = Tensor::from_vec(vec![1.0f32, 2.0, 0.0, -1.0], [4], &Device::cpu())?;
/// let spectrum = x.rfft(0)?;
/// assert_eq!(spectrum.re.to_vec::<f32>()?, [2.0, 1.0, 0.0]);
/// assert_eq!(spectrum.im.to_vec::<f32>()?, [0.0, -3.0, 0.0]);
/// assert!(spectrum.irfft(4, 0)?.allclose(&x, 0.0, 1e-6)?);
/// # Ok::<(), cltensor::Error>(())
/// ```
impl Tensor {
    /// The discrete Fourier transform along an axis, with all `n` frequencies.
    pub fn fft(&self, axis: impl Into<Axis>) -> Result<Complex> {
        self.transform_real("fft", &Fft::over(axis.into()), false)
    }

    /// The Fourier transform along several axes, or with a length or a normalisation.
    #[doc(alias = "fft2")]
    pub fn fftn(&self, options: Fft) -> Result<Complex> {
        self.transform_real("fftn", &options, false)
    }

    /// The one-sided transform along an axis: the `n / 2 + 1` non-negative frequencies, of which the others are
    /// conjugates. For an even `n` it costs half as much as [`fft`](Self::fft).
    #[doc(alias = "ihfft")]
    pub fn rfft(&self, axis: impl Into<Axis>) -> Result<Complex> {
        self.transform_real("rfft", &Fft::over(axis.into()), true)
    }

    /// [`rfft`](Self::rfft) along the last of the chosen axes, and the full transform along the others.
    #[doc(alias = "rfft2")]
    pub fn rfftn(&self, options: Fft) -> Result<Complex> {
        self.transform_real("rfftn", &options, true)
    }

    fn transform_real(&self, op: &'static str, options: &Fft, is_onesided: bool) -> Result<Complex> {
        let mut steps = axis_transforms(
            op,
            self.shape(),
            options,
            if is_onesided { Direction::FromReal } else { Direction::Forward },
        )?;
        let dtype = self.dtype().or_f32();
        let Some(first) = steps.pop() else { return Ok(self.into()) };
        let all_steps = steps.iter().chain([&first]);
        let x = all_steps.fold(self.clone(), |x, step| truncate(&x, step.axis, step.length)).widened();
        let parts = if is_onesided { first.of_real(&x)? } else { first.forward(&x, None)? };
        Ok(to_complex(transform_axes(parts, &steps, false)?, dtype))
    }
}

/// # Fourier transforms
///
/// [The transforms of real tensors](Tensor#fourier-transforms) describe the lengths and dtypes.
impl Complex {
    /// The transform along an axis.
    pub fn fft(&self, axis: impl Into<Axis>) -> Result<Complex> {
        self.transform("fft", &Fft::over(axis.into()), Direction::Forward)
    }

    /// The inverse of [`fft`](Self::fft).
    pub fn ifft(&self, axis: impl Into<Axis>) -> Result<Complex> {
        self.transform("ifft", &Fft::over(axis.into()), Direction::Inverse)
    }

    /// The Fourier transform along several axes, or with a length or a normalisation.
    #[doc(alias = "fft2")]
    pub fn fftn(&self, options: Fft) -> Result<Complex> {
        self.transform("fftn", &options, Direction::Forward)
    }

    /// The inverse of [`fftn`](Self::fftn).
    #[doc(alias = "ifft2")]
    pub fn ifftn(&self, options: Fft) -> Result<Complex> {
        self.transform("ifftn", &options, Direction::Inverse)
    }

    /// The inverse of [`Tensor::rfft`], for a signal of this length.
    #[doc(alias = "hfft")]
    pub fn irfft(&self, length: usize, axis: impl Into<Axis>) -> Result<Tensor> {
        self.transform_to_real("irfft", &Fft::over(axis.into()).lengths([length]))
    }

    /// The inverse of [`Tensor::rfftn`]. Without lengths, the signal's length along the last axis is assumed to be
    /// even.
    #[doc(alias = "irfft2")]
    pub fn irfftn(&self, options: Fft) -> Result<Tensor> {
        self.transform_to_real("irfftn", &options)
    }

    fn transform(&self, op: &'static str, options: &Fft, direction: Direction) -> Result<Complex> {
        let Complex { re, im } = self.checked(op)?;
        let steps = axis_transforms(op, re.shape(), options, direction)?;
        let dtype = re.dtype();
        Ok(to_complex(transform_axes([re.widened(), im.widened()], &steps, direction == Direction::Inverse)?, dtype))
    }

    fn transform_to_real(&self, op: &'static str, options: &Fft) -> Result<Tensor> {
        let Complex { re, im } = self.checked(op)?;
        let mut steps = axis_transforms(op, re.shape(), options, Direction::ToReal)?;
        let dtype = re.dtype();
        let last = steps.pop().expect("a real transform has an axis");
        let parts = [re, im].map(|part| truncate(&part, last.axis, last.length / 2 + 1).widened());
        let [re, im] = transform_axes(parts, &steps, true)?;
        Ok(last.to_real(&re, &im)?.cast(dtype))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Forward,
    Inverse,
    FromReal,
    ToReal,
}

/// Checks the options, and gives a transform for each axis.
fn axis_transforms(op: &'static str, shape: &[usize], options: &Fft, direction: Direction) -> Result<Vec<Transform>> {
    let axes = match (&options.axes, &options.lengths) {
        (Some(axes), _) if shape.is_empty() && *axes != (..).into() => bail!(Shape, op, "the tensor has no axes"),
        (Some(axes), _) => axes.resolve(op, shape)?,
        (None, Some(lengths)) => (shape.len().saturating_sub(lengths.len())..shape.len()).collect(),
        (None, None) => (0..shape.len()).collect(),
    };
    let lengths = options.lengths.clone().unwrap_or_else(|| vec![INFER; axes.len()]);
    if lengths.len() != axes.len() {
        bail!(Shape, op, "{} lengths do not suit the axes {axes:?} of the shape {shape:?}", lengths.len());
    }
    if axes.is_empty() && matches!(direction, Direction::FromReal | Direction::ToReal) {
        bail!(Shape, op, "needs at least one axis, but none of the shape {shape:?} is named");
    }
    let mut steps = Vec::new();
    let mut largest = Shape::from_slice(shape);
    for (&axis, asked) in axes.iter().zip(lengths) {
        let is_last = axes.last() == Some(&axis);
        let own =
            if is_last && direction == Direction::ToReal { 2 * shape[axis].saturating_sub(1) } else { shape[axis] };
        let length = if asked == INFER { own } else { asked };
        if !(1..=MAX_LENGTH).contains(&length) {
            bail!(
                Shape,
                op,
                "axis {axis} of the shape {shape:?} would have the length {length}: use 1 to {MAX_LENGTH}"
            );
        }
        let scale = match (options.norm, direction) {
            (FftNorm::Ortho, _) => (length as f64).sqrt().recip(),
            (FftNorm::Backward, Direction::Inverse | Direction::ToReal)
            | (FftNorm::Forward, Direction::Forward | Direction::FromReal) => (length as f64).recip(),
            _ => 1.0,
        };
        let results = if is_last && direction == Direction::FromReal { length / 2 + 1 } else { length };
        largest[axis] = largest[axis].max(2 * length);
        steps.push(Transform { axis, length, results, scale });
    }
    check_shape(op, &largest).map(|_| steps)
}

/// The first `most` elements of an axis, or all if it has fewer.
fn truncate(x: &Tensor, axis: usize, most: usize) -> Tensor {
    if x.shape()[axis] <= most { x.clone() } else { x.viewed(|layout| layout.narrow(axis, 0, most, 1)) }
}

/// Runs the complex transform of each step, from the last to the first.
fn transform_axes(parts: [Tensor; 2], steps: &[Transform], is_inverse: bool) -> Result<[Tensor; 2]> {
    let parts = parts.map(|part| steps.iter().fold(part, |part, step| truncate(&part, step.axis, step.length)));
    steps.iter().rev().try_fold(parts, |[re, im], step| match is_inverse {
        true => step.inverse(&re, &im),
        false => step.forward(&re, Some(&im)),
    })
}

fn to_complex([re, im]: [Tensor; 2], dtype: DType) -> Complex {
    Complex { re: re.cast(dtype), im: im.cast(dtype) }
}
