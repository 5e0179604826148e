//! Binary search in sorted rows, and set membership.

use crate::error::{Result, bail};
use crate::tensor::check::promote;
use crate::{DType, Operand, Order, Side, Tensor};

/// # Searching
///
/// 0.0 and -0.0 are equal. A NaN is equal to nothing, and is sorted last.
impl Tensor {
    /// The indices, as i64, at which `values` would be inserted to keep the last axis of this tensor ascending.
    ///
    /// If this tensor is a vector, `values` may have any shape. Otherwise the two shapes are equal but for their last
    /// axes, and each row is searched for its own values. The dtypes promote. The order of the rows is not checked.
    ///
    /// ```
    /// # use cltensor::{Device, Side, Tensor};
    /// let edges = Tensor::from_vec(vec![1, 3, 3, 8], [4], &Device::cpu())?;
    /// let values = Tensor::from_vec(vec![3, 0, 9], [3], &Device::cpu())?;
    /// assert_eq!(edges.searchsorted(&values, Side::Left)?.to_vec::<i64>()?, [1, 0, 4]);
    /// assert_eq!(edges.searchsorted(3, Side::Right)?.item::<i64>()?, 3);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("bucketize", "digitize"))]
    pub fn searchsorted(&self, values: impl Into<Operand>, side: Side) -> Result<Tensor> {
        let op = "searchsorted";
        let values = values.into().into_tensor_like(op, self)?;
        let dtype = promote(op, self.dtype(), values.dtype())?;
        let shape = values.shape();
        let Some((&length, batch)) = self.shape().split_last() else {
            bail!(Shape, op, "the sorted tensor has no axes, and needs at least one");
        };
        if !batch.is_empty() && shape.split_last().is_none_or(|(_, own)| own != batch) {
            bail!(
                Shape,
                op,
                "the values {shape:?} must differ from the sorted {:?} only in the last axis",
                self.shape()
            );
        }
        if length == 0 {
            return Tensor::zeros(shape, DType::I64, self.device());
        }
        let sought = values.detach().cast(dtype);
        let sorted = self.detach();
        let sought = if batch.is_empty() { sought.flatten() } else { sought };
        let is_before = |element: Tensor| match side {
            Side::Left => element.eq(&element)?.try_bitand(element.ge(&sought)?.logical_not()),
            Side::Right => element.le(&sought)?.try_bitor(sought.isnan()),
        };
        let last = sorted.binary_search(&sought, is_before)?;
        Ok(last.try_add(is_before(sorted.gather_unchecked(batch.len(), &last)?)?)?.reshape_unchecked(shape))
    }

    /// Whether each element is among those of `set`, which has any shape. The dtypes promote.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1, 2, 3], [3], &Device::cpu())?;
    /// assert_eq!(x.isin(&x * 2 - 1)?.to_vec::<bool>()?, [true, false, true]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn isin(&self, set: impl Into<Operand>) -> Result<Tensor> {
        let set = set.into().into_tensor_like("isin", self)?.detach();
        let dtype = promote("isin", self.dtype(), set.dtype())?;
        if set.numel() == 0 {
            return Tensor::zeros(self.shape(), DType::Bool, self.device());
        }
        let sorted = set.cast(dtype).flatten().sort(0, Order::Ascending)?.0;
        let values = self.detach().cast(dtype).flatten();
        let nearest = sorted.binary_search(&values, |element| element.le(&values))?;
        Ok(sorted.gather_unchecked(0, &nearest)?.eq(&values)?.reshape_unchecked(self.shape()))
    }

    /// Searches the last axis, which is not empty, once for each of `values`. Returns the index of the last element for
    /// which `predicate` is true, or else 0.
    fn binary_search(&self, values: &Tensor, predicate: impl Fn(Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let axis = self.ndim() - 1;
        let sorted = self.contiguous();
        values.eval()?;
        let mut found = Tensor::zeros(values.shape(), DType::I64, self.device())?;
        let mut left = self.shape()[axis];
        while left > 1 {
            let half = left / 2;
            let element = sorted.narrow(axis, half, self.shape()[axis] - half)?.gather_unchecked(axis, &found)?;
            found = predicate(element)?.where_cond(found.try_add(half)?, &found)?;
            left -= half;
        }
        Ok(found)
    }
}
