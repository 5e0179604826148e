//! Softmax and its logarithm.

use crate::error::Result;
use crate::plan::Normalization;
use crate::{Axis, Tensor};

/// # Softmax
///
/// f16 and bf16 are computed in f32 and rounded once. Integers and bools give f32.
impl Tensor {
    /// `exp(x) / sum(exp(x))` along an axis, without overflow. A row with NaN, `inf` or only `-inf` gives NaN.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1000.0f32, 1000.0, f32::NEG_INFINITY], [3], &Device::cpu())?;
    /// assert_eq!(x.softmax(-1)?.to_vec::<f32>()?, [0.5, 0.5, 0.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn softmax(&self, axis: impl Into<Axis>) -> Result<Tensor> {
        let axis = axis.into().resolve_allowing_scalar("softmax", self.shape())?;
        self.normalize_rows(Normalization::Softmax, axis, [None, None], 0.0)
    }

    /// The logarithm of [`softmax`](Self::softmax), which stays finite where the softmax underflows to zero.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![0.0f32, 500.0], [2], &Device::cpu())?;
    /// assert_eq!(x.log_softmax(0)?.to_vec::<f32>()?, [-500.0, 0.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn log_softmax(&self, axis: impl Into<Axis>) -> Result<Tensor> {
        let axis = axis.into().resolve_allowing_scalar("log_softmax", self.shape())?;
        self.normalize_rows(Normalization::LogSoftmax, axis, [None, None], 0.0)
    }
}
