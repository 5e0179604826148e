//! Reversing an axis, and shifting it cyclically.

use super::join::join;
use crate::error::Result;
use crate::{Axis, Tensor};

/// # Flipping and rolling
impl Tensor {
    /// Reverses an axis.
    pub fn flip(&self, axis: impl Into<Axis>) -> Result<Tensor> {
        Ok(self.flip_unchecked(axis.into().resolve_allowing_scalar("flip", self.shape())?))
    }

    /// Shifts the elements cyclically by `shift` along an axis. Those that pass one end come back at the other.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1, 2, 3], [3], &Device::cpu())?;
    /// assert_eq!(x.roll(1, 0)?.to_vec::<i32>()?, [3, 1, 2]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn roll(&self, shift: isize, axis: impl Into<Axis>) -> Result<Tensor> {
        let axis = axis.into().resolve("roll", self.shape())?;
        let size = self.shape()[axis];
        let shift = shift.rem_euclid(size.max(1) as isize) as usize;
        if shift == 0 {
            return Ok(self.unchanged());
        }
        let front = self.narrow(axis, 0, size - shift)?;
        let back = self.narrow(axis, size - shift, shift)?;
        join("roll", &[&back, &front], axis, self.dtype())
    }
}
