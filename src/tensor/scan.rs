//! Running sums and products.

use super::Tensor;
use crate::Axis;
use crate::error::Result;
use crate::primitives::scan;

/// # Scans
///
/// Integers and bools give i64, and f16 and bf16 accumulate in f32. The work is parallel, so floats are grouped as in
/// pairwise summation, and not strictly from left to right.
impl Tensor {
    /// The running sum along an axis.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1u8, 2, 3, 4], [2, 2], &Device::cpu())?;
    /// assert_eq!(x.cumsum(1)?.to_vec::<i64>()?, [1, 3, 3, 7]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn cumsum(&self, axis: impl Into<Axis>) -> Result<Tensor> {
        scan(self, axis.into().among("cumsum", self.shape(), self.ndim().max(1))?, false)
    }

    /// The running product along an axis. It overflows or underflows only where a running product does.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![2.0f32, 0.5, 3.0], [3], &Device::cpu())?;
    /// assert_eq!(x.cumprod(0)?.to_vec::<f32>()?, [2.0, 1.0, 3.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn cumprod(&self, axis: impl Into<Axis>) -> Result<Tensor> {
        scan(self, axis.into().among("cumprod", self.shape(), self.ndim().max(1))?, true)
    }
}
