//! Checks that many methods make of their arguments.

use super::Tensor;
use crate::error::{Error, Result, bail};
use crate::layout::check_shape;
use crate::{DType, Device};

/// Refuses a shape or a dtype that no tensor on `device` can have, and gives the element count.
pub(crate) fn check_new(op: &'static str, shape: &[usize], dtype: DType, device: &Device) -> Result<usize> {
    if !device.supports(dtype) {
        bail!(Unsupported, op, "{device} has no {dtype}; use f32, or another device such as Device::cpu()");
    }
    check_shape(op, shape)
}

/// The dtype in which two tensors meet.
pub(crate) fn promote(op: &'static str, left: DType, right: DType) -> Result<DType> {
    let Some(dtype) = left.promote(right) else {
        bail!(DType, op, "no dtype holds both {left} and {right}; convert one with to_dtype");
    };
    Ok(dtype)
}

impl Tensor {
    pub(crate) fn same_device(&self, op: &'static str, other: &Tensor) -> Result<()> {
        if self.device() == other.device() {
            return Ok(());
        }
        Err(Error::DeviceMismatch { op, left: self.device().to_string(), right: other.device().to_string() })
    }

    pub(crate) fn check_mask(&self, op: &'static str) -> Result<()> {
        if self.dtype() != DType::Bool {
            bail!(DType, op, "the mask must be bool, not {}; make one with a comparison", self.dtype());
        }
        Ok(())
    }
}
