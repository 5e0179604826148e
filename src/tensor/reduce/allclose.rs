//! Comparing two tensors within a tolerance.

use crate::error::{Result, bail};
use crate::tensor::check::promote;
use crate::{DType, Tensor};

/// # Comparing within a tolerance
impl Tensor {
    /// Whether every pair is equal, or finite with `|self - other| <= atol + rtol * |other|`. It waits for the device.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::linspace(1, 2, 9, DType::F32, &Device::cpu())?;
    /// assert!(x.log().exp().allclose(&x, 1e-5, 0.0)?);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn allclose(&self, other: &Tensor, rtol: f64, atol: f64) -> Result<bool> {
        if !(rtol >= 0.0 && atol >= 0.0) {
            bail!(InvalidArgument, "allclose", "the tolerances must be zero or more, not {rtol} and {atol}");
        }
        let dtype = promote("allclose", self.dtype(), other.dtype())?;
        let equal = Tensor::binary_named("allclose", crate::ops::Binary::Eq, self.into(), other.into())?;
        // Integers are subtracted before they become floats, which could not tell large neighbours apart.
        let exact = if dtype.is_float() { dtype.computed_in() } else { DType::U64 };
        let gap = self.maximum(other)?.cast(exact).try_sub(self.minimum(other)?.cast(exact))?.widened();
        let allowed = other.cast(gap.dtype()).abs().try_mul(rtol)?.try_add(atol)?;
        gap.le(allowed)?.try_bitand(gap.isfinite())?.try_bitor(equal)?.all(..)?.item()
    }
}
