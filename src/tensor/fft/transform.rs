//! Fourier transforms over one axis or several.

use crate::error::{Result, bail};
use crate::layout::{Shape, check_shape};
use crate::primitives::Transform;
use crate::{Axis, Complex, DType, Fft, FftNorm, INFER, Tensor};

const LONGEST: usize = 1 << 30;

/// # Fourier transforms
///
/// Any length up to 2^30 takes O(n log n), and those whose prime factors are at most 7 are quickest. Integers give f32,
/// and f16 and bf16 are computed in f32.
///
/// ```
/// # use cltensor::{Device, Tensor};
/// let x = Tensor::from_vec(vec![1.0f32, 2.0, 0.0, -1.0], [4], &Device::cpu())?;
/// let spectrum = x.rfft(0)?;
/// assert_eq!((spectrum.re.to_vec::<f32>()?, spectrum.im.to_vec::<f32>()?), (vec![2.0, 1.0, 0.0], vec![0.0, -3.0, 0.0]));
/// assert!(spectrum.irfft(4, 0)?.allclose(&x, 0.0, 1e-6)?);
/// # Ok::<(), cltensor::Error>(())
/// ```
impl Tensor {
    /// The transform along an axis, with every frequency.
    pub fn fft(&self, axis: impl Into<Axis>) -> Result<Complex> {
        self.spectrum("fft", &Fft::over(axis.into()), false)
    }

    /// The transform along several axes, or with a length or a norm.
    pub fn fftn(&self, options: Fft) -> Result<Complex> {
        self.spectrum("fftn", &options, false)
    }

    /// The `n / 2 + 1` frequencies along an axis that the others mirror. An even `n` costs half of [`fft`](Self::fft).
    pub fn rfft(&self, axis: impl Into<Axis>) -> Result<Complex> {
        self.spectrum("rfft", &Fft::over(axis.into()), true)
    }

    /// [`rfft`](Self::rfft) along the last of the axes, and the whole transform along the others.
    pub fn rfftn(&self, options: Fft) -> Result<Complex> {
        self.spectrum("rfftn", &options, true)
    }

    fn spectrum(&self, op: &'static str, options: &Fft, is_half: bool) -> Result<Complex> {
        let mut steps = steps(op, self.shape(), options, if is_half { Way::FromReal } else { Way::Forward })?;
        let dtype = self.dtype().or_f32();
        let Some(first) = steps.pop() else { return Ok(self.into()) };
        let x = steps.iter().chain([&first]).fold(self.clone(), |x, step| cut(&x, step.axis, step.length)).widened();
        let parts = if is_half { first.of_real(&x)? } else { first.forward(&x, None)? };
        Ok(rounded(along_each(parts, &steps, false)?, dtype))
    }
}

/// # Fourier transforms
///
/// [Those of real tensors](Tensor#fourier-transforms) have the details.
impl Complex {
    /// The transform along an axis.
    pub fn fft(&self, axis: impl Into<Axis>) -> Result<Complex> {
        self.transform("fft", &Fft::over(axis.into()), Way::Forward)
    }

    /// The inverse of [`fft`](Self::fft).
    pub fn ifft(&self, axis: impl Into<Axis>) -> Result<Complex> {
        self.transform("ifft", &Fft::over(axis.into()), Way::Inverse)
    }

    /// The transform along several axes, or with a length or a norm.
    pub fn fftn(&self, options: Fft) -> Result<Complex> {
        self.transform("fftn", &options, Way::Forward)
    }

    /// The inverse of [`fftn`](Self::fftn).
    pub fn ifftn(&self, options: Fft) -> Result<Complex> {
        self.transform("ifftn", &options, Way::Inverse)
    }

    /// The inverse of [`Tensor::rfft`], for a signal of this length.
    pub fn irfft(&self, length: usize, axis: impl Into<Axis>) -> Result<Tensor> {
        self.signal("irfft", &Fft::over(axis.into()).lengths([length]))
    }

    /// The inverse of [`Tensor::rfftn`]. Without lengths, the last is taken to be even.
    pub fn irfftn(&self, options: Fft) -> Result<Tensor> {
        self.signal("irfftn", &options)
    }

    fn transform(&self, op: &'static str, options: &Fft, way: Way) -> Result<Complex> {
        let Complex { re, im } = self.checked(op)?;
        let steps = steps(op, re.shape(), options, way)?;
        let dtype = re.dtype();
        Ok(rounded(along_each([re.widened(), im.widened()], &steps, way == Way::Inverse)?, dtype))
    }

    fn signal(&self, op: &'static str, options: &Fft) -> Result<Tensor> {
        let Complex { re, im } = self.checked(op)?;
        let mut steps = steps(op, re.shape(), options, Way::ToReal)?;
        let dtype = re.dtype();
        let last = steps.pop().expect("a real transform has an axis");
        let parts = [re, im].map(|part| cut(&part, last.axis, last.length / 2 + 1).widened());
        let [re, im] = along_each(parts, &steps, true)?;
        Ok(last.to_real(&re, &im)?.cast(dtype))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Forward,
    Inverse,
    FromReal,
    ToReal,
}

/// Checks the options, and gives a transform for each axis.
fn steps(op: &'static str, shape: &[usize], options: &Fft, way: Way) -> Result<Vec<Transform>> {
    let axes = match (&options.axes, &options.lengths) {
        (Some(axes), _) if shape.is_empty() && *axes != (..).into() => bail!(Shape, op, "the tensor has no axes"),
        (Some(axes), _) => axes.of(op, shape)?,
        (None, Some(lengths)) => (shape.len().saturating_sub(lengths.len())..shape.len()).collect(),
        (None, None) => (0..shape.len()).collect(),
    };
    let lengths = options.lengths.clone().unwrap_or_else(|| vec![INFER; axes.len()]);
    if lengths.len() != axes.len() {
        bail!(Shape, op, "{} lengths do not suit the axes {axes:?} of the shape {shape:?}", lengths.len());
    }
    if axes.is_empty() && matches!(way, Way::FromReal | Way::ToReal) {
        bail!(Shape, op, "needs at least one axis, but none of the shape {shape:?} is named");
    }
    let mut steps = Vec::new();
    let mut largest = Shape::from_slice(shape);
    for (&axis, asked) in axes.iter().zip(lengths) {
        let is_last = axes.last() == Some(&axis);
        let own = if is_last && way == Way::ToReal { 2 * shape[axis].saturating_sub(1) } else { shape[axis] };
        let length = if asked == INFER { own } else { asked };
        if !(1..=LONGEST).contains(&length) {
            bail!(Shape, op, "axis {axis} of the shape {shape:?} would have the length {length}: use 1 to {LONGEST}");
        }
        let scale = match (options.norm, way) {
            (FftNorm::Ortho, _) => (length as f64).sqrt().recip(),
            (FftNorm::Backward, Way::Inverse | Way::ToReal) | (FftNorm::Forward, Way::Forward | Way::FromReal) => {
                (length as f64).recip()
            }
            _ => 1.0,
        };
        let results = if is_last && way == Way::FromReal { length / 2 + 1 } else { length };
        largest[axis] = largest[axis].max(2 * length);
        steps.push(Transform { axis, length, results, scale });
    }
    check_shape(op, &largest).map(|_| steps)
}

fn cut(x: &Tensor, axis: usize, most: usize) -> Tensor {
    if x.shape()[axis] <= most { x.clone() } else { x.viewed(|layout| layout.narrow(axis, 0, most, 1)) }
}

fn along_each(parts: [Tensor; 2], steps: &[Transform], is_inverse: bool) -> Result<[Tensor; 2]> {
    let parts = parts.map(|part| steps.iter().fold(part, |part, step| cut(&part, step.axis, step.length)));
    steps.iter().rev().try_fold(parts, |[re, im], step| match is_inverse {
        true => step.inverse(&re, &im),
        false => step.forward(&re, Some(&im)),
    })
}

fn rounded([re, im]: [Tensor; 2], dtype: DType) -> Complex {
    Complex { re: re.cast(dtype), im: im.cast(dtype) }
}
