//! Variances and norms: reductions of powers, which can leave a dtype's range where their result does not.

use super::Tensor;
use crate::error::{Result, bail};
use crate::plan::{Reduction, SquaringRange};
use crate::primitives::{Over, reduce};
use crate::{Axes, DType};

/// # Variances and norms
///
/// These overflow or underflow only where their result does: the squares and powers on the way are kept in range.
impl Tensor {
    /// The variance, dividing by `n - correction`: PyTorch's default is 1, and NumPy's 0. It is stable for data with a
    /// large mean.
    pub fn var(&self, axes: impl Into<Axes>, correction: usize) -> Result<Tensor> {
        let over = self.over("var", axes)?;
        let squarable = Squarable::new(&self.detach(), &over)?;
        let variance = squarable.undo(squarable.variance(&over, correction)?)?;
        let halved_slope = halved_slope_of_variance(&over, correction);
        Ok(self.with_slope(squarable.undo(variance)?, &over, move |values, _| halved_slope(values)?.try_mul(2)))
    }

    /// The square root of [`var`](Self::var).
    pub fn std(&self, axes: impl Into<Axes>, correction: usize) -> Result<Tensor> {
        let over = self.over("std", axes)?;
        let squarable = Squarable::new(&self.detach(), &over)?;
        let result = squarable.undo(squarable.variance(&over, correction)?.sqrt())?;
        let halved_slope = halved_slope_of_variance(&over, correction);
        Ok(self.with_slope(result, &over, move |values, result| quotient_or_zero(&halved_slope(values)?, result)))
    }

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
                self.with_slope(norm.try_mul(unit.reshaped(norm.shape()))?, &over, slope)
            }
        };
        Ok(norm.cast(dtype))
    }

    /// These values less their mean, pending. The mean is taken off twice, since the first is rounded.
    pub(super) fn centred(&self, over: &Over) -> Result<Tensor> {
        let less_mean = |values: &Tensor| values.try_sub(values.average(&over.keeping())?);
        less_mean(&less_mean(self)?)
    }

    /// These magnitudes, with 1 in place of those that nothing can be measured in: zero, infinity and NaN.
    pub(crate) fn usable_as_unit(&self) -> Result<Tensor> {
        self.isfinite().try_bitand(self.gt(0)?)?.where_cond(self, 1)
    }
}

fn halved_slope_of_variance(over: &Over, correction: usize) -> impl Fn(&Tensor) -> Result<Tensor> + use<> {
    let over = over.keeping();
    move |values| values.centred(&over)?.try_div(over.count.saturating_sub(correction))
}

/// Zero where the divisor is, with no NaN in its own derivative either.
fn quotient_or_zero(dividend: &Tensor, divisor: &Tensor) -> Result<Tensor> {
    let is_zero = divisor.eq(0)?;
    dividend.try_div(divisor.masked_fill(&is_zero, 1)?)?.masked_fill(&is_zero, 0)
}

/// Floats whose squares, and the squares of whose differences, can be summed without leaving their dtype's range.
struct Squarable {
    values: Tensor,
    /// The powers of two that the values were multiplied by, one for each result.
    scale: Option<Tensor>,
}

impl Squarable {
    /// A wider dtype costs next to nothing in a kernel that waits for memory. Without one, a pass finds the scale.
    fn new(tensor: &Tensor, over: &Over) -> Result<Squarable> {
        let values = tensor.widened();
        let dtype = tensor.dtype();
        if !dtype.is_float() && dtype.size() < 8 || dtype == DType::F16 || over.count == 0 {
            return Ok(Squarable { values, scale: None });
        }
        if dtype != DType::F64 && tensor.device().supports(DType::F64) {
            return Ok(Squarable { values: tensor.cast(DType::F64), scale: None });
        }
        let SquaringRange { small, large, scale } = SquaringRange::of(values.dtype());
        let largest = reduce(&values.abs(), &over.keeping(), Reduction::Max, 1.0, values.dtype())?;
        let raised = largest.lt(small)?.where_cond(scale, largest.ones_like())?;
        let scale = largest.gt(large)?.where_cond(1.0 / scale, raised)?;
        Ok(Squarable { values: values.try_mul(&scale)?, scale: Some(scale) })
    }

    fn variance(&self, over: &Over, correction: usize) -> Result<Tensor> {
        let deviations = self.values.try_sub(self.values.average(&over.keeping())?)?;
        let divisor = over.count.saturating_sub(correction) as f64;
        reduce(&deviations, over, Reduction::Variance, divisor, deviations.dtype())
    }

    /// Divides a result by the scale.
    fn undo(&self, result: Tensor) -> Result<Tensor> {
        match &self.scale {
            Some(scale) => result.try_div(scale.reshaped(result.shape())),
            None => Ok(result),
        }
    }
}
