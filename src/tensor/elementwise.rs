//! Elementwise methods: broadcasting and promotion, then a pending node.

use super::Tensor;
use super::check::{check_new, promote};
use crate::args::Value;
use crate::error::{Result, bail};
use crate::layout::{Shape, broadcast_shapes, check_shape};
use crate::ops::{Binary, Op, Rule};
use crate::primitives::{Input, apply};
use crate::{DType, Device, Operand};

impl Tensor {
    /// Converts the elements. Floats round to nearest; float to integer is Rust's `as`; integers wrap; and anything
    /// but zero is a true bool.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::from_vec(vec![1.9f32, -1.0, 300.0, f32::NAN], [4], &Device::cpu())?;
    /// assert_eq!(x.to_dtype(DType::U8)?.to_vec::<u8>()?, [1, 0, 255, 0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn to_dtype(&self, dtype: DType) -> Result<Tensor> {
        check_new("to_dtype", self.shape(), dtype, self.device())?;
        Ok(if dtype == self.dtype() { self.clone() } else { self.marked_copy(self.cast(dtype)) })
    }

    /// `-self`, with an error where the operator panics: for bools.
    pub fn try_neg(&self) -> Result<Tensor> {
        Rule::NoBool.check("neg", self.dtype())?;
        Ok(self.negate())
    }

    /// `!self`, with an error where the operator panics: for floats. It inverts a bool, or an integer's bits.
    pub fn try_not(&self) -> Result<Tensor> {
        Rule::Bits.check("not", self.dtype())?;
        Ok(if self.dtype() == DType::Bool { self.logical_not() } else { self.invert_bits() })
    }

    /// `minimum(maximum(self, min), max)`. NaN passes through.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![-5, 1, 5], [3], &Device::cpu())?;
    /// assert_eq!(x.clamp(0, 2)?.to_vec::<i32>()?, [0, 1, 2]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn clamp(&self, min: impl Into<Operand>, max: impl Into<Operand>) -> Result<Tensor> {
        self.clamped(min.into(), max.into())
    }

    fn clamped(&self, min: Operand, max: Operand) -> Result<Tensor> {
        let dtype = common_dtype("clamp", [&self.into(), &min, &max])?;
        let values = self.cast(dtype);
        let raised = Tensor::binary_named("clamp", Binary::Maximum, values.clone().into(), min.clone())?;
        let clamped = Tensor::binary_named("clamp", Binary::Minimum, raised.into(), max.clone())?;
        if !clamped.is_tracked() {
            return Ok(clamped);
        }
        // The same values, each chosen from the operand that gets all of its gradient: at a bound, that is `self`.
        let mut result = clamped.detach();
        if let Some(min) = min.tensor().filter(|min| min.is_tracked()) {
            result = values.lt(min)?.try_bitand(min.lt(max.clone())?)?.where_cond(min, result)?;
        }
        if let Some(max) = max.tensor().filter(|max| max.is_tracked()) {
            let decides = values.gt(max)?.try_bitor(max.lt(min.clone())?)?;
            result = decides.try_bitand(clamped.eq(max)?)?.where_cond(max, result)?;
        }
        values.ge(min)?.try_bitand(values.le(max)?)?.where_cond(&values, result)
    }

    /// `if_true` where this tensor of bools is true, and `if_false` elsewhere. All three broadcast.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![-2.0f32, 3.0], [2], &Device::cpu())?;
    /// assert_eq!(x.gt(0)?.where_cond(&x, &x * 0.5)?.to_vec::<f32>()?, [-1.0, 3.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn where_cond(&self, if_true: impl Into<Operand>, if_false: impl Into<Operand>) -> Result<Tensor> {
        let if_true = if_true.into();
        let if_false = if_false.into();
        let dtype = common_dtype("where_cond", [&if_true, &if_false])?;
        self.choose("where_cond", if_true, if_false, dtype)
    }

    /// This tensor with `value`, converted to its dtype, wherever `mask` is true.
    ///
    /// In f16 a fill such as -1e9 becomes `-inf`, and the softmax of a row of those is NaN. [`f16::MIN`](crate::f16::MIN)
    /// stays finite.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1.0f32, f32::NAN], [2], &Device::cpu())?;
    /// assert_eq!(x.masked_fill(&x.isnan(), 0)?.to_vec::<f32>()?, [1.0, 0.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn masked_fill(&self, mask: &Tensor, value: impl Into<Operand>) -> Result<Tensor> {
        mask.choose("masked_fill", value.into(), self.into(), self.dtype())
    }

    /// At least one operand must be a tensor.
    #[inline(never)]
    pub(crate) fn binary(op: Binary, left: Operand, right: Operand) -> Result<Tensor> {
        Tensor::binary_named(op.row().name(), op, left, right)
    }

    #[inline(never)]
    pub(super) fn binary_named(name: &'static str, op: Binary, left: Operand, right: Operand) -> Result<Tensor> {
        let (shape, device) = common_shape(name, [&left, &right])?;
        let rule = op.row().rule;
        rule.check(name, left.dtype())?;
        rule.check(name, right.dtype())?;
        let (dtype, result) = rule.dtypes(common_dtype(name, [&left, &right])?);
        // A comparison rounds its scalar as the tensor's elements were rounded, so that f16 0.1 equals 0.1.
        let scalars = if rule == Rule::Test || !dtype.is_float() { dtype } else { dtype.computed_in() };
        let arguments = [left.argument(name, dtype, scalars)?, right.argument(name, dtype, scalars)?];
        Ok(apply(Op::Binary(op), arguments, &shape, result, &device))
    }

    #[inline(never)]
    fn choose(&self, op: &'static str, if_true: Operand, if_false: Operand, dtype: DType) -> Result<Tensor> {
        self.check_mask(op)?;
        let (shape, device) = common_shape(op, [&self.into(), &if_true, &if_false])?;
        let if_true = if_true.argument(op, dtype, dtype)?;
        let if_false = if_false.argument(op, dtype, dtype)?;
        Ok(apply(Op::Select, [self.into(), if_true, if_false], &shape, dtype, &device))
    }
}

impl Operand {
    fn tensor(&self) -> Option<&Tensor> {
        if let Value::Tensor(tensor) = &self.0 { Some(tensor) } else { None }
    }

    /// This operand as a tensor on the device of `other`. A scalar has no axes, and the dtype in which the two meet.
    pub(super) fn beside(self, op: &'static str, other: &Tensor) -> Result<Tensor> {
        match self.0 {
            Value::Tensor(tensor) => other.same_device(op, &tensor).map(|()| tensor),
            Value::Scalar(scalar) => Tensor::filled(op, &[], scalar, scalar.promote(other.dtype()), other.device()),
        }
    }

    pub(super) fn dtype(&self) -> DType {
        match &self.0 {
            Value::Tensor(tensor) => tensor.dtype(),
            Value::Scalar(scalar) => scalar.default_dtype(),
        }
    }

    /// This operand in `dtype`. A scalar keeps the precision of `scalars`.
    fn argument(self, op: &'static str, dtype: DType, scalars: DType) -> Result<Input> {
        match self.0 {
            Value::Tensor(tensor) if tensor.dtype() == dtype => Ok(tensor.into()),
            Value::Tensor(tensor) => Ok(tensor.cast(dtype).into()),
            Value::Scalar(scalar) => {
                scalar.check_fits(op, dtype).map(|()| Input::scalar(dtype, scalar.to_word(scalars)))
            }
        }
    }
}

/// Tensors promote with each other, and then scalars can only raise the kind.
fn common_dtype<const N: usize>(op: &'static str, operands: [&Operand; N]) -> Result<DType> {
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

fn common_shape<const N: usize>(op: &'static str, operands: [&Operand; N]) -> Result<(Shape, Device)> {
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
