//! Running sums and products.

use super::Tensor;
use crate::error::Result;
use crate::layout::around_axis;
use crate::plan::{Plan, Scan};
use crate::{Axis, DType};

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
        self.scan(axis.into().among("cumsum", self.shape(), self.ndim().max(1))?, false)
    }

    /// The running product along an axis. It is `inf` or NaN from where a group of the factors overflows.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![2.0f32, 0.5, 3.0], [3], &Device::cpu())?;
    /// assert_eq!(x.cumprod(0)?.to_vec::<f32>()?, [2.0, 1.0, 3.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn cumprod(&self, axis: impl Into<Axis>) -> Result<Tensor> {
        self.scan(axis.into().among("cumprod", self.shape(), self.ndim().max(1))?, true)
    }

    fn scan(&self, axis: usize, multiplies: bool) -> Result<Tensor> {
        let dtype = if self.dtype().is_float() { self.dtype() } else { DType::I64 };
        Tensor::produce(self.shape(), dtype, self.device(), |output| {
            let input = self.contiguous().reshaped(&around_axis(self.shape(), axis));
            let mut input = input.stored()?;
            if input.dtype == DType::I64 {
                input.dtype = DType::U64;
            }
            self.backend().run(&Plan::Scan(Scan { multiplies, input, output }))
        })
    }
}
