//! The operands of complex arithmetic, and their promotion.

use super::Complex;
use crate::args::Value;
use crate::error::{Result, bail};
use crate::layout::{broadcast_shapes, check_shape};
use crate::tensor::check::promote;
use crate::{DType, Operand, Scalar, Tensor};

/// A [`Complex`], a real tensor, a reference to either, a real scalar, or a complex scalar as `(re, im)`.
///
/// ```
/// use cltensor::{Complex, Device, Tensor};
///
/// let x = Tensor::from_vec(vec![1.0f32, 2.0], [2], &Device::cpu())?;
/// let z = Complex::from(&x) * (0.0, 1.0) + &x - 1.0;
/// assert_eq!(z.to_string(), "[0.+1.j 1.+2.j]");
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct ComplexOperand(OperandKind);

#[derive(Debug, Clone)]
enum OperandKind {
    Real(Tensor),
    Complex(Complex),
    Scalar(Scalar, Option<Scalar>),
}

impl<R: Into<Operand>> From<R> for ComplexOperand {
    fn from(real: R) -> ComplexOperand {
        ComplexOperand(match real.into().0 {
            Value::Tensor(tensor) => OperandKind::Real(tensor),
            Value::Scalar(scalar) => OperandKind::Scalar(scalar, None),
        })
    }
}

impl From<(f64, f64)> for ComplexOperand {
    fn from((re, im): (f64, f64)) -> ComplexOperand {
        ComplexOperand(OperandKind::Scalar(re.into(), Some(im.into())))
    }
}

impl From<Complex> for ComplexOperand {
    fn from(numbers: Complex) -> ComplexOperand {
        ComplexOperand(OperandKind::Complex(numbers))
    }
}

impl From<&Complex> for ComplexOperand {
    fn from(numbers: &Complex) -> ComplexOperand {
        numbers.clone().into()
    }
}

/// An operand in the dtype that its operation computes in. A real one has no imaginary parts, which saves their work.
pub(super) struct Parts {
    pub re: Tensor,
    pub im: Option<Tensor>,
}

impl Parts {
    pub fn im_or_zeros(&self) -> Tensor {
        self.im.clone().unwrap_or_else(|| self.re.zeros_like())
    }
}

/// Converts two operands to the dtype that they are computed in, and gives the dtype of their result. At least one of
/// them is a tensor.
pub(super) fn promote_operands(op: &'static str, operands: [ComplexOperand; 2]) -> Result<([Parts; 2], DType)> {
    let checked = |ComplexOperand(given)| match given {
        OperandKind::Complex(numbers) => numbers.checked(op).map(OperandKind::Complex),
        other => Ok(other),
    };
    let [left, right] = operands;
    let operands = [checked(left)?, checked(right)?];
    let mut tensors = operands.iter().filter_map(|given| match given {
        OperandKind::Real(re) | OperandKind::Complex(Complex { re, .. }) => Some(re),
        OperandKind::Scalar(..) => None,
    });
    let first = tensors.next().expect("one operand is complex");
    let second = tensors.next().unwrap_or(first);
    first.same_device(op, second)?;
    let dtype = promote(op, first.dtype(), second.dtype())?;
    let device = first.device().clone();
    let wide = dtype.computed_in();
    let constant = |scalar: Scalar| Tensor::full_unchecked(&[], scalar, wide, &device);
    let parts = operands.map(|given| match given {
        OperandKind::Real(re) => Parts { re: re.cast(wide), im: None },
        OperandKind::Complex(Complex { re, im }) => Parts { re: re.cast(wide), im: Some(im.cast(wide)) },
        OperandKind::Scalar(re, im) => Parts { re: constant(re), im: im.map(constant) },
    });
    Ok((parts, dtype))
}

/// `promote_operands`, which also checks that the shapes broadcast.
pub(super) fn broadcast_operands(op: &'static str, operands: [ComplexOperand; 2]) -> Result<([Parts; 2], DType)> {
    let (parts, dtype) = promote_operands(op, operands)?;
    let [left, right] = parts.each_ref().map(|parts| parts.re.shape());
    let Some(shape) = broadcast_shapes(left, right) else {
        bail!(Shape, op, "cannot broadcast {left:?} with {right:?}: from the right, sizes must be equal or 1");
    };
    check_shape(op, &shape)?;
    Ok((parts, dtype))
}
