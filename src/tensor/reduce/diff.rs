//! Finite differences along an axis.

use crate::error::Result;
use crate::{Axis, DType, Tensor};

/// # Differences
impl Tensor {
    /// The `n`-th finite difference along an axis: each element minus the one before it, repeated `n` times. For bools,
    /// the difference is exclusive or.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let squares = Tensor::from_vec(vec![1, 4, 9, 16], [4], &Device::cpu())?;
    /// assert_eq!(squares.diff(1, 0)?.to_vec::<i32>()?, [3, 5, 7]);
    /// assert_eq!(squares.diff(2, 0)?.to_vec::<i32>()?, [2, 2]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn diff(&self, n: usize, axis: impl Into<Axis>) -> Result<Tensor> {
        let axis = axis.into().resolve("diff", self.shape())?;
        let size = self.shape()[axis];
        if n >= size || self.numel() == 0 {
            return self.narrow(axis, 0, size.saturating_sub(n));
        }
        let mut result = self.unchanged();
        for round in 1..=n {
            // Each round reads the one before twice, so pending work would double every time.
            if round > 1 {
                result.eval()?;
            }
            let later = result.narrow(axis, 1, size - round)?;
            let earlier = result.narrow(axis, 0, size - round)?;
            result = if self.dtype() == DType::Bool { later.try_bitxor(earlier) } else { later.try_sub(earlier) }?;
        }
        Ok(result)
    }
}
