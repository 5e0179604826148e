//! Checks that many methods make of their arguments.

use crate::error::{Error, Result, bail};
use crate::layout::check_shape;
use crate::{DType, Device, Tensor};

/// Refuses a shape or a dtype that no tensor on `device` can have. Returns the number of elements.
pub(crate) fn check_new(op: &'static str, shape: &[usize], dtype: DType, device: &Device) -> Result<usize> {
    if !device.supports(dtype) {
        bail!(Unsupported, op, "{device} has no {dtype}; use f32, or another device such as Device::cpu()");
    }
    check_shape(op, shape)
}

/// The dtype that two tensors promote to.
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

    /// Refuses an operand that is not a float on this tensor's device.
    pub(super) fn check_float(&self, op: &'static str, name: &str, operand: &Tensor) -> Result<()> {
        self.same_device(op, operand)?;
        if !operand.dtype().is_float() {
            bail!(DType, op, "the {name} must be a float, not {}; convert it with to_dtype", operand.dtype());
        }
        Ok(())
    }

    /// Refuses a vector unless it is floats `[channels]` on this tensor's device.
    pub(super) fn check_for_channels(
        &self,
        op: &'static str,
        name: &str,
        vector: Option<&Tensor>,
        channels: usize,
    ) -> Result<()> {
        let Some(vector) = vector else { return Ok(()) };
        if vector.shape() != [channels] {
            bail!(
                Shape,
                op,
                "the {name} has the shape {:?}, but {channels} channels need [{channels}]",
                vector.shape()
            );
        }
        self.check_float(op, name, vector)
    }

    pub(crate) fn check_mask(&self, op: &'static str) -> Result<()> {
        if self.dtype() != DType::Bool {
            bail!(DType, op, "the mask must be bool, not {}; make one with a comparison", self.dtype());
        }
        Ok(())
    }
}

/// Refuses the factors of a product unless they share a device, and a dtype that is not bool.
pub(super) fn check_factors(op: &'static str, left: &Tensor, right: &Tensor) -> Result<()> {
    left.same_device(op, right)?;
    match (left.dtype(), right.dtype()) {
        (left, right) if left != right => {
            bail!(DType, op, "the dtypes {left} and {right} differ; convert one with to_dtype")
        }
        (DType::Bool, _) => bail!(DType, op, "cannot multiply bool tensors; convert them with to_dtype"),
        _ => Ok(()),
    }
}
