//! Writes over a slice.

use crate::args::Value;
use crate::error::{Result, bail};
use crate::layout::broadcast_shapes;
use crate::ops::Binary;
use crate::primitives::assign;
use crate::{Operand, Slice, Tensor};

/// # Writing to a slice
impl Tensor {
    /// Writes `value` over the part that `slice` selects: `x[slice] = value`. The value is broadcast, and converted to
    /// this tensor's dtype.
    ///
    /// The write is copy-on-write: it is in place, unless another handle or pending work shares this tensor's storage.
    /// A write to shared storage may wait for the next read, so that a temporary view in the value's expression causes
    /// no copy. An error leaves the tensor unchanged.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor, s};
    /// let mut x = Tensor::zeros([2, 3], DType::I32, &Device::cpu())?;
    /// let before = x.clone();
    /// x.assign(s![0, 1..], 7)?;
    /// x.assign(s![1], x.select(0, 0)? + 1)?;
    /// assert_eq!(x.to_vec::<i32>()?, [0, 7, 7, 1, 8, 8]);
    /// assert_eq!(before.to_vec::<i32>()?, [0; 6]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("__setitem__", "copy_", "fill_", "fill", "zero_"))]
    pub fn assign(&mut self, slice: impl AsRef<[Slice]>, value: impl Into<Operand>) -> Result<()> {
        let slice = slice.as_ref();
        let shape = Slice::apply("assign", slice, self.layout())?.shape;
        let value = self.value_to_write("assign", value.into(), &shape)?;
        if shape.contains(&0) { Ok(()) } else { assign(self, |layout| Slice::apply("assign", slice, layout), value) }
    }

    /// Adds `value`, broadcast, to the part that `slice` picks: `x[slice] += value`. It is in place as
    /// [`assign`](Self::assign) is, and follows the dtype rule of `+=`.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor, s};
    /// let mut x = Tensor::ones([4], DType::I32, &Device::cpu())?;
    /// x.assign_add(s![1..3], 10)?;
    /// assert_eq!(x.to_vec::<i32>()?, [1, 11, 11, 1]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn assign_add(&mut self, slice: impl AsRef<[Slice]>, value: impl Into<Operand>) -> Result<()> {
        let op = "assign_add";
        let slice = slice.as_ref();
        let mut part = self.try_viewed(|layout| Slice::apply(op, slice, layout))?;
        let sum = Tensor::binary_named(op, Binary::Add, (&part).into(), value.into())?;
        part.replace_by(op, sum)?;
        self.assign(slice, part)
    }

    /// An operand in this tensor's dtype, checked to broadcast to `shape` but not yet broadcast.
    pub(crate) fn value_to_write(&self, op: &'static str, value: Operand, shape: &[usize]) -> Result<Tensor> {
        let value = match value.0 {
            Value::Scalar(scalar) => return Tensor::filled(op, shape, scalar, self.dtype(), self.device()),
            Value::Tensor(tensor) => tensor,
        };
        self.same_device(op, &value)?;
        let mut given = value.shape();
        while given.len() > shape.len() && given[0] == 1 {
            given = &given[1..];
        }
        if broadcast_shapes(shape, given).is_none_or(|both| both[..] != *shape) {
            bail!(Shape, op, "cannot write a value of shape {:?} over a part of shape {shape:?}", value.shape());
        }
        Ok(value.reshape_unchecked(given).cast(self.dtype()))
    }
}
