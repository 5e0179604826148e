//! Constant tensors and the identity matrix.

use crate::error::Result;
use crate::tensor::check::check_new;
use crate::{DType, Device, Scalar, Tensor};

/// # Constants
///
/// Constants are lazy: they take no memory until they are evaluated, and fuse into the kernel that reads them.
impl Tensor {
    /// A tensor of zeros.
    #[doc(alias = "empty")]
    pub fn zeros(shape: impl AsRef<[usize]>, dtype: DType, device: &Device) -> Result<Tensor> {
        Tensor::filled("zeros", shape.as_ref(), 0.into(), dtype, device)
    }

    /// A tensor of ones.
    pub fn ones(shape: impl AsRef<[usize]>, dtype: DType, device: &Device) -> Result<Tensor> {
        Tensor::filled("ones", shape.as_ref(), 1.into(), dtype, device)
    }

    /// A tensor filled with `value`.
    ///
    /// An integer dtype truncates the value, and refuses one that does not fit. A float dtype rounds it, possibly to an
    /// infinity: in f16, whose limit is 65504, -1e9 becomes `-inf`.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::full([2], 1.5, DType::F32, &Device::cpu())?;
    /// assert_eq!((x.ones_like() + x.zeros_like() + x).to_vec::<f32>()?, [2.5, 2.5]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn full(shape: impl AsRef<[usize]>, value: impl Into<Scalar>, dtype: DType, device: &Device) -> Result<Tensor> {
        Tensor::filled("full", shape.as_ref(), value.into(), dtype, device)
    }

    /// Zeros of this tensor's shape and dtype, on its device.
    #[doc(alias = "empty_like")]
    pub fn zeros_like(&self) -> Tensor {
        Tensor::zeros_unchecked(self.shape(), self.dtype(), self.device())
    }

    /// Ones of this tensor's shape and dtype, on its device.
    pub fn ones_like(&self) -> Tensor {
        Tensor::full_unchecked(self.shape(), 1.into(), self.dtype(), self.device())
    }

    /// [`full`](Self::full), in this tensor's shape and dtype, on its device.
    pub fn full_like(&self, value: impl Into<Scalar>) -> Result<Tensor> {
        Tensor::filled("full_like", self.shape(), value.into(), self.dtype(), self.device())
    }

    /// The identity matrix.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// assert_eq!(Tensor::eye(2, DType::U8, &Device::cpu())?.to_vec::<u8>()?, [1, 0, 0, 1]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "identity")]
    pub fn eye(size: usize, dtype: DType, device: &Device) -> Result<Tensor> {
        check_new("eye", &[size, size], dtype, device)?;
        let columns = Tensor::positions(&[size], device);
        let rows = columns.reshape_unchecked(&[size, 1]);
        Ok(rows.eq(columns)?.cast(dtype))
    }

    /// `full`, with `op` named in errors.
    pub(crate) fn filled(
        op: &'static str,
        shape: &[usize],
        value: Scalar,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        check_new(op, shape, dtype, device)?;
        value.check_fits(op, dtype)?;
        Ok(Tensor::full_unchecked(shape, value, dtype, device))
    }
}
