//! Broadcasting and type promotion of the operands of a elementwise operation.

use crate::args::Value;
use crate::error::{Result, bail};
use crate::layout::{Shape, broadcast_shapes, check_shape};
use crate::ops::{Binary, DTypeRule, Op};
use crate::primitives::{Input, apply};
use crate::tensor::check::promote;
use crate::{DType, Device, Operand, Tensor};

impl Tensor {
    /// Applies a binary row of the table. At least one operand must be a tensor.
    #[inline(never)]
    pub(crate) fn binary(op: Binary, left: Operand, right: Operand) -> Result<Tensor> {
        Tensor::binary_named(op.row().name(), op, left, right)
    }

    /// `binary`, with `name` in errors in place of the row's own name.
    #[inline(never)]
    pub(crate) fn binary_named(name: &'static str, op: Binary, left: Operand, right: Operand) -> Result<Tensor> {
        let (shape, device) = common_shape(name, [&left, &right])?;
        let rule = op.row().rule;
        rule.check(name, left.dtype())?;
        rule.check(name, right.dtype())?;
        let (dtype, result) = rule.dtypes(result_dtype(name, [&left, &right])?);
        // A comparison rounds its scalar as the tensor's elements were rounded, so that f16 0.1 equals 0.1.
        let scalars = if rule == DTypeRule::Test || !dtype.is_float() { dtype } else { dtype.computed_in() };
        let arguments = [left.argument(name, dtype, scalars)?, right.argument(name, dtype, scalars)?];
        Ok(apply(Op::Binary(op), arguments, &shape, result, &device))
    }
}

impl Operand {
    pub(super) fn tensor(&self) -> Option<&Tensor> {
        if let Value::Tensor(tensor) = &self.0 { Some(tensor) } else { None }
    }

    /// This operand as a tensor on the device of `other`. A scalar gets no axes, and the dtype that it promotes to with
    /// `other`.
    pub(crate) fn into_tensor_like(self, op: &'static str, other: &Tensor) -> Result<Tensor> {
        match self.0 {
            Value::Tensor(tensor) => other.same_device(op, &tensor).map(|()| tensor),
            Value::Scalar(scalar) => Tensor::filled(op, &[], scalar, scalar.promote(other.dtype()), other.device()),
        }
    }

    pub(crate) fn dtype(&self) -> DType {
        match &self.0 {
            Value::Tensor(tensor) => tensor.dtype(),
            Value::Scalar(scalar) => scalar.default_dtype(),
        }
    }

    /// This operand as an input in `dtype`. A scalar is rounded to `scalars`, which may be wider than `dtype`.
    pub(super) fn argument(self, op: &'static str, dtype: DType, scalars: DType) -> Result<Input> {
        match self.0 {
            Value::Tensor(tensor) if tensor.dtype() == dtype => Ok(tensor.into()),
            Value::Tensor(tensor) => Ok(tensor.cast(dtype).into()),
            Value::Scalar(scalar) => {
                scalar.check_fits(op, dtype).map(|()| Input::scalar(dtype, scalar.to_word(scalars)))
            }
        }
    }
}

/// The tensors promote with each other. A scalar then changes the dtype only if it is of a higher kind.
pub(super) fn result_dtype<const N: usize>(op: &'static str, operands: [&Operand; N]) -> Result<DType> {
    let mut dtype = DType::Bool;
    for tensor in operands.iter().filter_map(|operand| operand.tensor()) {
        dtype = promote(op, dtype, tensor.dtype())?;
    }
    for operand in operands {
        if let Value::Scalar(scalar) = operand.0 {
            dtype = scalar.promote(dtype);
        }
    }
    Ok(dtype)
}

pub(super) fn common_shape<const N: usize>(op: &'static str, operands: [&Operand; N]) -> Result<(Shape, Device)> {
    let mut tensors = operands.iter().filter_map(|operand| operand.tensor());
    let first = tensors.next().expect("one operand is a tensor");
    let mut shape = Shape::from_slice(first.shape());
    for tensor in tensors {
        first.same_device(op, tensor)?;
        let Some(both) = broadcast_shapes(&shape, tensor.shape()) else {
            let other = tensor.shape();
            bail!(Shape, op, "cannot broadcast {shape:?} with {other:?}: from the right, sizes must be equal or 1");
        };
        check_shape(op, &both)?;
        shape = both;
    }
    Ok((shape, first.device().clone()))
}
