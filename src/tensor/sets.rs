//! Distinct elements, membership, and searching in sorted lines.

use super::Tensor;
use super::check::promote;
use crate::error::{Result, bail};
use crate::primitives::{scatter_to_positions, true_positions};
use crate::{DType, Operand, Order, Side};

/// The distinct elements of a tensor and where they occur, from [`Tensor::unique_all`]. All but the values are i64.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Unique {
    /// The distinct elements, ascending.
    pub values: Tensor,
    /// The row-major position at which each value first occurs.
    pub indices: Tensor,
    /// For each element of the tensor, and in its shape, the position of that element in `values`.
    pub inverse: Tensor,
    /// How often each value occurs.
    pub counts: Tensor,
}

/// # Sets and searching
///
/// The two zeros are equal. A NaN is equal to nothing, and is sorted last.
impl Tensor {
    /// The distinct elements, as an ascending vector. It waits for the device, to learn how many there are.
    pub fn unique(&self) -> Result<Tensor> {
        let sorted = self.flatten().sort(0, Order::Ascending)?.0;
        sorted.elements_at(0, &true_positions(&sorted.starts_of_runs()?)?)
    }

    /// [`unique`](Self::unique), with the counts, the first positions, and the indices that rebuild this tensor.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let unique = Tensor::from_vec(vec![7, 3, 7, 7], [4], &Device::cpu())?.unique_all()?;
    /// assert_eq!((unique.values.to_vec::<i32>()?, unique.counts.to_vec::<i64>()?), (vec![3, 7], vec![1, 3]));
    /// assert_eq!((unique.indices.to_vec::<i64>()?, unique.inverse.to_vec::<i64>()?), (vec![1, 0], vec![1, 0, 1, 1]));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn unique_all(&self) -> Result<Unique> {
        let (sorted, order) = self.flatten().sort(0, Order::Ascending)?;
        let is_start = sorted.starts_of_runs()?;
        let starts = true_positions(&is_start)?;
        let mut inverse = order.zeros_like();
        scatter_to_positions(&mut inverse, order.clone(), is_start.cumsum(0)?.try_sub(1)?)?;
        Ok(Unique {
            values: sorted.elements_at(0, &starts)?,
            indices: order.elements_at(0, &starts)?,
            inverse: inverse.reshaped(self.shape()),
            counts: starts.pad(0, 0, 1, self.numel())?.diff(1, 0)?,
        })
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
        let set = set.into().beside("isin", self)?.detach();
        let dtype = promote("isin", self.dtype(), set.dtype())?;
        if set.numel() == 0 {
            return Tensor::zeros(self.shape(), DType::Bool, self.device());
        }
        let sorted = set.cast(dtype).flatten().sort(0, Order::Ascending)?.0;
        let values = self.detach().cast(dtype).flatten();
        let nearest = sorted.last_where(&values, |element| element.le(&values))?;
        Ok(sorted.elements_at(0, &nearest)?.eq(&values)?.reshaped(self.shape()))
    }

    /// The positions, as i64, at which `values` could be inserted into the ascending last axis of this tensor.
    ///
    /// A vector takes values of any shape. Otherwise the two shapes are equal but for their last axes, and each line is
    /// searched for its own values. The dtypes promote. That the lines ascend is not checked.
    ///
    /// ```
    /// # use cltensor::{Device, Side, Tensor};
    /// let edges = Tensor::from_vec(vec![1, 3, 3, 8], [4], &Device::cpu())?;
    /// let values = Tensor::from_vec(vec![3, 0, 9], [3], &Device::cpu())?;
    /// assert_eq!(edges.searchsorted(&values, Side::Left)?.to_vec::<i64>()?, [1, 0, 4]);
    /// assert_eq!(edges.searchsorted(3, Side::Right)?.item::<i64>()?, 3);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn searchsorted(&self, values: impl Into<Operand>, side: Side) -> Result<Tensor> {
        let op = "searchsorted";
        let values = values.into().beside(op, self)?;
        let dtype = promote(op, self.dtype(), values.dtype())?;
        let shape = values.shape();
        let Some((&length, lines)) = self.shape().split_last() else {
            bail!(Shape, op, "the sorted tensor has no axes, and needs at least one");
        };
        if !lines.is_empty() && shape.split_last().is_none_or(|(_, own)| own != lines) {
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
        let sought = if lines.is_empty() { sought.flatten() } else { sought };
        let is_before = |element: Tensor| match side {
            Side::Left => element.eq(&element)?.try_bitand(element.ge(&sought)?.logical_not()),
            Side::Right => element.le(&sought)?.try_bitor(sought.isnan()),
        };
        let last = sorted.last_where(&sought, is_before)?;
        Ok(last.try_add(is_before(sorted.elements_at(lines.len(), &last)?)?)?.reshaped(shape))
    }

    /// A binary search along the last axis, which is not empty, for each of `values`. It finds the last element for
    /// which `holds` is true, or else the first.
    fn last_where(&self, values: &Tensor, holds: impl Fn(Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let axis = self.ndim() - 1;
        let sorted = self.in_order();
        values.eval()?;
        let mut found = Tensor::zeros(values.shape(), DType::I64, self.device())?;
        let mut left = self.shape()[axis];
        while left > 1 {
            let half = left / 2;
            let element = sorted.narrow(axis, half, self.shape()[axis] - half)?.elements_at(axis, &found)?;
            found = holds(element)?.where_cond(found.try_add(half)?, &found)?;
            left -= half;
        }
        Ok(found)
    }

    /// Whether each element of a vector is the first, or differs from the one before it.
    fn starts_of_runs(&self) -> Result<Tensor> {
        let Some(pairs) = self.numel().checked_sub(1) else { return Ok(self.cast(DType::Bool)) };
        let is_start = self.narrow(0, 1, pairs)?.ne(self.narrow(0, 0, pairs)?)?.pad(0, 1, 0, true)?;
        is_start.eval().map(|()| is_start)
    }
}
