//! Vector norms.

use super::variance::quotient_or_zero;
use crate::error::{Result, bail};
use crate::plan::Reduction;
use crate::primitives::reduce;
use crate::{Axes, Tensor};

/// # Vector norms
impl Tensor {
    /// The vector `p`-norm. A `p` of 0 counts the elements that are not zero. Infinity gives the largest magnitude, and
    /// its negative the smallest.
    ///
    /// The norm overflows or underflows only where its result does: the intermediate powers are kept in range.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![3.0f32, -4.0], [2], &Device::cpu())?;
    /// assert_eq!((x.norm(.., 2.0)?.item::<f32>()?, x.norm(.., f64::INFINITY)?.item::<f32>()?), (5.0, 4.0));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("vector_norm", "dist", "renorm"))]
    pub fn norm(&self, axes: impl Into<Axes>, p: f64) -> Result<Tensor> {
        let reduced = self.reduced_axes("norm", axes)?;
        let magnitudes = self.widened().abs();
        let dtype = self.dtype().or_f32();
        let sum = |terms: Tensor| terms.accumulate(&reduced, Reduction::Sum);
        let dominant = if p > 0.0 { Reduction::Max } else { Reduction::Min };
        let derivative = move |values: &Tensor, norm: &Tensor| {
            let ratios = quotient_or_zero(&values.abs(), norm)?;
            let is_zero = ratios.eq(0)?;
            ratios.masked_fill(&is_zero, 1)?.pow(p - 1.0)?.try_mul(values.sign())?.masked_fill(&is_zero, 0)
        };
        let norm = match p {
            0.0 => sum(magnitudes.ne(0)?)?,
            1.0 => sum(magnitudes)?,
            2.0 => reduce(&self.cast(dtype), &reduced, Reduction::Norm, 1.0, dtype)?,
            _ if p.is_nan() => bail!(InvalidArgument, "norm", "p is NaN"),
            _ if p.is_infinite() => magnitudes.extreme("norm", &reduced, dominant, magnitudes.dtype())?,
            // A power between -1 and 1 cannot overflow, so it needs no scaling.
            _ if p.abs() < 1.0 || reduced.count == 0 => {
                self.with_reduction_vjp(sum(magnitudes.detach().pow(p)?)?.pow(1.0 / p)?, &reduced, derivative)
            }
            _ => {
                // Scaled so that the dominant term is 1. If that term is zero, infinite or NaN, it is the result
                // anyway.
                let scale = reduce(&magnitudes.detach(), &reduced.keeping(), dominant, 1.0, magnitudes.dtype())?;
                let scale = scale.usable_as_scale()?;
                let norm = sum(magnitudes.detach().try_div(&scale)?.pow(p)?)?.pow(1.0 / p)?;
                self.with_reduction_vjp(norm.try_mul(scale.reshape_unchecked(norm.shape()))?, &reduced, derivative)
            }
        };
        Ok(norm.cast(dtype))
    }

    /// These magnitudes, with 1 in place of zero, infinity and NaN, so that it is safe to divide by them.
    pub(crate) fn usable_as_scale(&self) -> Result<Tensor> {
        self.isfinite().try_bitand(self.gt(0)?)?.where_cond(self, 1)
    }
}
