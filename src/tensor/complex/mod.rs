//! Complex numbers, as pairs of real tensors.

use super::Tensor;
use super::check::promote;
use crate::error::{Result, bail};
use crate::layout::{broadcast_shapes, check_shape};

/// Complex numbers: two float tensors of one shape and dtype, on one device.
///
/// Since the parts are ordinary tensors, complex arithmetic fuses and differentiates like any other.
#[derive(Debug, Clone)]
#[must_use]
pub struct Complex {
    /// The real parts.
    pub re: Tensor,
    /// The imaginary parts.
    pub im: Tensor,
}

impl Complex {
    /// Joins two parts. Their shapes broadcast and their dtypes promote, and integers give f32.
    pub fn new(re: Tensor, im: Tensor) -> Result<Complex> {
        Complex { re, im }.checked("Complex::new")
    }

    /// These numbers with parts that agree. The fields are public, so each method starts here.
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
        let [re, im] = [re, im]
            .map(|part| if part.shape() == &shape[..] { part.cast(dtype) } else { part.cast(dtype).broadcast(&shape) });
        Ok(Complex { re, im })
    }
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
