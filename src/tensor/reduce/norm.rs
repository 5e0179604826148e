//! Vector norms.

use super::variance::quotient_or_zero;
use crate::error::{Result, bail};
use crate::plan::Reduction;
use crate::primitives::reduce;
use crate::{Axes, Tensor};

/// # Vector norms
impl Tensor {
    /// The vector `p`-norm. 0 counts the elements that are not zero, and the infinities give the extreme magnitudes.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![3.0f32, -4.0], [2], &Device::cpu())?;
    /// assert_eq!((x.norm(.., 2.0)?.item::<f32>()?, x.norm(.., f64::INFINITY)?.item::<f32>()?), (5.0, 4.0));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn norm(&self, axes: impl Into<Axes>, p: f64) -> Result<Tensor> {
        let over = self.over("norm", axes)?;
        let sizes = self.widened().abs();
        let dtype = self.dtype().or_f32();
        let sum = |terms: Tensor| terms.accumulate(&over, Reduction::Sum);
        let dominant = if p > 0.0 { Reduction::Max } else { Reduction::Min };
        let slope = move |values: &Tensor, norm: &Tensor| {
            let shares = quotient_or_zero(&values.abs(), norm)?;
            let is_zero = shares.eq(0)?;
            shares.masked_fill(&is_zero, 1)?.pow(p - 1.0)?.try_mul(values.sign())?.masked_fill(&is_zero, 0)
        };
        let norm = match p {
            0.0 => sum(sizes.ne(0)?)?,
            1.0 => sum(sizes)?,
            2.0 => reduce(&self.cast(dtype), &over, Reduction::Norm, 1.0, dtype)?,
            _ if p.is_nan() => bail!(InvalidArgument, "norm", "p is NaN"),
            _ if p.is_infinite() => sizes.extreme("norm", &over, dominant, sizes.dtype())?,
            // Such a power only narrows the range.
            _ if p.abs() < 1.0 || over.count == 0 => {
                self.with_slope(sum(sizes.detach().pow(p)?)?.pow(1.0 / p)?, &over, slope)
            }
            _ => {
                // The largest term becomes 1. Where it is zero, infinite or NaN, it decides the result unscaled.
                let unit = reduce(&sizes.detach(), &over.keeping(), dominant, 1.0, sizes.dtype())?;
                let unit = unit.usable_as_unit()?;
                let norm = sum(sizes.detach().try_div(&unit)?.pow(p)?)?.pow(1.0 / p)?;
                self.with_slope(norm.try_mul(unit.reshape_unchecked(norm.shape()))?, &over, slope)
            }
        };
        Ok(norm.cast(dtype))
    }

    /// These magnitudes, with 1 in place of those that nothing can be measured in: zero, infinity and NaN.
    pub(crate) fn usable_as_unit(&self) -> Result<Tensor> {
        self.isfinite().try_bitand(self.gt(0)?)?.where_cond(self, 1)
    }
}
