//! The cross product.

use crate::error::{Result, bail};
use crate::layout::broadcast_shapes;
use crate::tensor::check::{check_factors, check_new};
use crate::{Axis, Tensor};

/// # Cross products
impl Tensor {
    /// The cross product of the vectors along `axis`, which has the size 3 in both tensors. The other axes broadcast,
    /// but as in `torch.linalg.cross`, both tensors need the same number of axes.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1, 0, 0], [3], &Device::cpu())?;
    /// let y = Tensor::from_vec(vec![0, 1, 0], [3], x.device())?;
    /// assert_eq!(x.cross(&y, -1)?.to_vec::<i32>()?, [0, 0, 1]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn cross(&self, other: &Tensor, axis: impl Into<Axis>) -> Result<Tensor> {
        check_factors("cross", self, other)?;
        let left = self.shape();
        let right = other.shape();
        let dtype = self.dtype();
        let axis = axis.into().resolve("cross", left)?;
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
}
