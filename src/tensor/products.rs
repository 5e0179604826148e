//! Traces, cross products and Kronecker products.

use super::Tensor;
use super::check::{check_new, promote};
use super::matmul::check_alike;
use crate::Axis;
use crate::error::{Result, bail};
use crate::layout::{Shape, broadcast_shapes};

impl Tensor {
    /// The sum of the diagonal of the last two axes. Any axes before them are batches.
    pub fn trace(&self) -> Result<Tensor> {
        if self.ndim() < 2 {
            bail!(Shape, "trace", "needs two axes or more, but the shape is {:?}", self.shape());
        }
        self.diagonal(0)?.sum(-1)
    }

    /// The cross product of the vectors along `axis`, which has the size 3 in both. The other axes broadcast, but as in
    /// `torch.linalg.cross` there must be equally many.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1, 0, 0], [3], &Device::cpu())?;
    /// let y = Tensor::from_vec(vec![0, 1, 0], [3], x.device())?;
    /// assert_eq!(x.cross(&y, -1)?.to_vec::<i32>()?, [0, 0, 1]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn cross(&self, other: &Tensor, axis: impl Into<Axis>) -> Result<Tensor> {
        check_alike("cross", self, other)?;
        let left = self.shape();
        let right = other.shape();
        let dtype = self.dtype();
        let axis = axis.into().of("cross", left)?;
        if left.len() != right.len() || left[axis] != 3 || right[axis] != 3 {
            bail!(Shape, "cross", "{left:?} and {right:?} need equally many axes, and the size 3 along axis {axis}");
        }
        let Some(shape) = broadcast_shapes(left, right) else {
            bail!(Shape, "cross", "the shapes {left:?} and {right:?} do not broadcast");
        };
        check_new("cross", &shape, dtype, self.device())?;
        let wide = if dtype.is_float() { dtype.computed_in() } else { dtype };
        let product = |i: usize, j: usize| self.select(axis, i)?.cast(wide).try_mul(other.select(axis, j)?.cast(wide));
        let component = |i, j| product(i, j)?.try_sub(product(j, i)?).map(|difference| difference.cast(dtype));
        Tensor::stack(&[component(1, 2)?, component(2, 0)?, component(0, 1)?], axis)
    }

    /// The Kronecker product: a block for each element of `self`, which holds that element times `other`. The tensor with
    /// fewer axes gains some in front, and dtypes promote.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let a = Tensor::from_vec(vec![1, 10], [2], &Device::cpu())?;
    /// let b = Tensor::from_vec(vec![1, 2, 3], [3], a.device())?;
    /// assert_eq!(a.kron(&b)?.to_vec::<i32>()?, [1, 2, 3, 10, 20, 30]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn kron(&self, other: &Tensor) -> Result<Tensor> {
        self.same_device("kron", other)?;
        let dtype = promote("kron", self.dtype(), other.dtype())?;
        let axes = self.ndim().max(other.ndim());
        let size = |x: &Tensor, axis: usize| (axis + x.ndim()).checked_sub(axes).map_or(1, |axis| x.shape()[axis]);
        let pairs = (0..axes).map(|axis| [size(self, axis), size(other, axis)]);
        let shape: Shape = pairs.clone().map(|[blocks, within]| blocks.saturating_mul(within)).collect();
        check_new("kron", &shape, dtype, self.device())?;
        // Each axis becomes two: that of the blocks, and that within a block.
        let halves = pairs.flat_map(|[blocks, within]| [(blocks, 1), (1, within)]).filter(|&sizes| sizes != (1, 1));
        let (left, right): (Vec<usize>, Vec<usize>) = halves.unzip();
        check_new("kron", &left, dtype, self.device())?;
        Ok(self.reshaped(&left).try_mul(other.reshaped(&right))?.reshaped(&shape))
    }
}
