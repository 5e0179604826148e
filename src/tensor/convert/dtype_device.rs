//! Conversion to another dtype or device.

use crate::error::Result;
use crate::primitives::transfer;
use crate::tensor::check::check_new;
use crate::{DType, Device, Tensor};

/// # Changing dtype and device
impl Tensor {
    /// Converts the elements to another dtype.
    ///
    /// A conversion to a float rounds to nearest. From a float to an integer it truncates and saturates, as Rust's `as`
    /// does, and between integers it wraps. Any value but zero becomes a true bool.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::from_vec(vec![1.9f32, -1.0, 300.0, f32::NAN], [4], &Device::cpu())?;
    /// assert_eq!(x.to_dtype(DType::U8)?.to_vec::<u8>()?, [1, 0, 255, 0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("astype", "cast", "to", "type", "float", "half", "int", "long"))]
    pub fn to_dtype(&self, dtype: DType) -> Result<Tensor> {
        check_new("to_dtype", self.shape(), dtype, self.device())?;
        Ok(if dtype == self.dtype() { self.clone() } else { self.marked_copy(self.cast_below_reshape(dtype)) })
    }

    /// Copies this tensor to another device, through host memory.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1u8, 2], [2], &Device::best()?)?;
    /// assert_eq!(x.to_device(&Device::cpu())?.device(), &Device::cpu());
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("to", "cuda", "cpu", "cl"))]
    pub fn to_device(&self, device: &Device) -> Result<Tensor> {
        if self.device() == device {
            return Ok(self.clone());
        }
        check_new("to_device", self.shape(), self.dtype(), device)?;
        Ok(self.marked_copy(transfer(self, device)?))
    }
}
