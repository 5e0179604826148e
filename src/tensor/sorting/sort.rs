//! Sorting, and the first few of a sort.

use crate::error::{Result, bail};
use crate::layout::around_axis;
use crate::primitives::topk;
use crate::{Axis, Order, Tensor};

/// # Sorting
///
/// Both methods return the values, and their indices along the axis as i64. They are stable: equal elements keep their
/// order, in either direction. NaN is the largest value, and 0.0 equals -0.0.
impl Tensor {
    /// Sorts along an axis.
    ///
    /// ```
    /// # use cltensor::{Device, Order, Tensor};
    /// let x = Tensor::from_vec(vec![3, 1, 3, 2], [4], &Device::cpu())?;
    /// let (values, indices) = x.sort(0, Order::Descending)?;
    /// assert_eq!(values.to_vec::<i32>()?, [3, 3, 2, 1]);
    /// assert_eq!(indices.to_vec::<i64>()?, [0, 2, 3, 1]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "argsort")]
    pub fn sort(&self, axis: impl Into<Axis>, order: Order) -> Result<(Tensor, Tensor)> {
        let axis = axis.into().resolve_allowing_scalar("sort", self.shape())?;
        topk(self, around_axis(self.shape(), axis)[1], axis, order == Order::Descending)
    }

    /// The first `k` of [`sort`](Self::sort), at far less cost where `k` is small. `Descending` gives the largest.
    ///
    /// ```
    /// # use cltensor::{Device, Order, Tensor};
    /// let logits = Tensor::from_vec(vec![0.1f32, 0.7, -2.0, 0.4], [4], &Device::cpu())?;
    /// let (best, tokens) = logits.topk(2, -1, Order::Descending)?;
    /// assert_eq!((best.to_vec::<f32>()?, tokens.to_vec::<i64>()?), (vec![0.7, 0.4], vec![1, 3]));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn topk(&self, k: usize, axis: impl Into<Axis>, order: Order) -> Result<(Tensor, Tensor)> {
        let shape = self.shape();
        let axis = axis.into().resolve_allowing_scalar("topk", self.shape())?;
        let [_, size, _] = around_axis(shape, axis);
        if k > size {
            bail!(InvalidArgument, "topk", "k is {k}, but axis {axis} of the shape {shape:?} has only {size} elements");
        }
        topk(self, k, axis, order == Order::Descending)
    }
}
