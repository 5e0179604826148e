//! The sizes of axes, checked.

use crate::error::{Result, bail};
use crate::{Axis, Tensor};

/// # Sizes
impl Tensor {
    /// The shape as an array, or an error if there are not `N` axes.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let [rows, columns] = Tensor::zeros([2, 3], DType::F32, &Device::cpu())?.dims()?;
    /// assert_eq!((rows, columns), (2, 3));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn dims<const N: usize>(&self) -> Result<[usize; N]> {
        let Ok(dims) = self.shape().try_into() else {
            bail!(Shape, "dims", "expected {N} axes, but the shape is {:?}", self.shape());
        };
        Ok(dims)
    }

    /// The size of one axis.
    pub fn size(&self, axis: impl Into<Axis>) -> Result<usize> {
        Ok(self.shape()[axis.into().resolve("size", self.shape())?])
    }
}
