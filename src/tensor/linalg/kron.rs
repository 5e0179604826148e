//! The Kronecker product.

use crate::Tensor;
use crate::error::Result;
use crate::layout::Shape;
use crate::tensor::check::{check_new, promote};

/// # Kronecker products
impl Tensor {
    /// The Kronecker product: a block for each element of `self`, which holds that element times `other`. The tensor
    /// with fewer axes gains some in front, and dtypes promote.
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
        let split_at = pairs.flat_map(|[blocks, within]| [(blocks, 1), (1, within)]).filter(|&sizes| sizes != (1, 1));
        let (left, right): (Vec<usize>, Vec<usize>) = split_at.unzip();
        check_new("kron", &left, dtype, self.device())?;
        Ok(self.reshape_unchecked(&left).try_mul(other.reshape_unchecked(&right))?.reshape_unchecked(&shape))
    }
}
