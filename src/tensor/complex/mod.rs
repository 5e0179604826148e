//! Complex numbers, as pairs of real tensors.
//!
//! `arithmetic` has the operators and products, `functions` the elementwise functions, and `parts` the views, sums and
//! conversions. The transforms of complex tensors are in `fft` and `signal`.

mod arithmetic;
mod functions;
mod operand;
mod parts;

pub use operand::ComplexOperand;

use super::check::promote;
use crate::DType;
use crate::Tensor;
use crate::error::{Result, bail};
use crate::layout::{broadcast_shapes, check_shape};

/// Complex numbers: two float tensors of one shape and dtype, on one device.
///
/// Since the parts are ordinary tensors, complex arithmetic fuses and differentiates like any other. The gradient of a
/// real loss is a `Complex` too, which equals PyTorch's.
///
/// The operators take a [`ComplexOperand`] on the right, and a real tensor or an `f64` on the left. Shapes broadcast
/// and dtypes promote as for tensors. A quotient overflows only if it does not fit. Parts of f16 and bf16 are computed
/// in f32.
///
/// ```
/// use cltensor::{Complex, Device, Tensor};
///
/// let part = |values: [f32; 2]| Tensor::from_slice(&values, [2], &Device::cpu());
/// let z = Complex::new(part([3.0, 0.0])?, part([4.0, -2.0])?)?;
/// assert_eq!(z.abs()?.to_vec::<f32>()?, [5.0, 2.0]);
/// assert_eq!((&z * &z + 1.0).to_string(), "[-6.+24.j -3. +0.j]");
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias("complex64", "complex128"))]
#[derive(Debug, Clone)]
#[must_use]
pub struct Complex {
    /// The real parts.
    #[doc(alias = "real")]
    pub re: Tensor,
    /// The imaginary parts.
    #[doc(alias = "imag")]
    pub im: Tensor,
}

impl Complex {
    /// Complex numbers from their real and imaginary parts. Their shapes broadcast and their dtypes promote, and
    /// integers give f32.
    pub fn new(re: Tensor, im: Tensor) -> Result<Complex> {
        Complex { re, im }.checked("Complex::new")
    }

    /// These numbers with both parts broadcast and promoted to one shape and dtype. The fields are public and may
    /// disagree, so every method calls this first.
    pub(crate) fn checked(&self, op: &'static str) -> Result<Complex> {
        let Complex { re, im } = self;
        re.same_device(op, im)?;
        let Some(shape) = broadcast_shapes(re.shape(), im.shape()) else {
            bail!(
                Shape,
                op,
                "the real parts {:?} and the imaginary parts {:?} do not broadcast",
                re.shape(),
                im.shape()
            );
        };
        check_shape(op, &shape)?;
        let dtype = promote(op, re.dtype(), im.dtype())?.or_f32();
        let [re, im] = [re, im].map(|part| {
            if part.shape() == &shape[..] { part.cast(dtype) } else { part.cast(dtype).expand_unchecked(&shape) }
        });
        Ok(Complex { re, im })
    }
}

/// The largest finite value of f32 or f64.
fn largest(dtype: DType) -> f64 {
    if dtype == DType::F64 { f64::MAX } else { f32::MAX.into() }
}

impl From<&Tensor> for Complex {
    fn from(re: &Tensor) -> Complex {
        let re = re.cast(re.dtype().or_f32());
        Complex { im: re.zeros_like(), re }
    }
}

impl From<Tensor> for Complex {
    fn from(re: Tensor) -> Complex {
        Complex::from(&re)
    }
}
