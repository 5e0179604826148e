//! Limiting values to a range.

use super::operands::result_dtype;
use crate::error::Result;
use crate::ops::Binary;
use crate::{Operand, Tensor};

/// # Clamping
impl Tensor {
    /// Limits each element to the range from `min` to `max`: `minimum(maximum(self, min), max)`. NaN passes through.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![-5, 1, 5], [3], &Device::cpu())?;
    /// assert_eq!(x.clamp(0, 2)?.to_vec::<i32>()?, [0, 1, 2]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("clip", "hardtanh"))]
    pub fn clamp(&self, min: impl Into<Operand>, max: impl Into<Operand>) -> Result<Tensor> {
        self.clamped(min.into(), max.into())
    }

    fn clamped(&self, min: Operand, max: Operand) -> Result<Tensor> {
        let dtype = result_dtype("clamp", [&self.into(), &min, &max])?;
        let values = self.cast(dtype);
        let raised = Tensor::binary_named("clamp", Binary::Maximum, values.clone().into(), min.clone())?;
        let clamped = Tensor::binary_named("clamp", Binary::Minimum, raised.into(), max.clone())?;
        if !clamped.is_tracked() {
            return Ok(clamped);
        }
        // `maximum` and `minimum` would split the gradient at a tie, whereas PyTorch gives all of it to `self`. So each
        // value is selected again, from the operand that gets its gradient.
        let mut result = clamped.detach();
        if let Some(min) = min.tensor().filter(|min| min.is_tracked()) {
            result = values.lt(min)?.try_bitand(min.lt(max.clone())?)?.where_cond(min, result)?;
        }
        if let Some(max) = max.tensor().filter(|max| max.is_tracked()) {
            let decides = values.gt(max)?.try_bitor(max.lt(min.clone())?)?;
            result = decides.try_bitand(clamped.eq(max)?)?.where_cond(max, result)?;
        }
        values.ge(min)?.try_bitand(values.le(max)?)?.where_cond(&values, result)
    }
}
