//! The variance and the standard deviation.

use crate::error::Result;
use crate::plan::{Reduction, SquaringRange};
use crate::primitives::{ReducedAxes, reduce};
use crate::{Axes, DType, Tensor};

/// # Variance and standard deviation
///
/// These overflow or underflow only where their result does: the intermediate squares are kept in range.
impl Tensor {
    /// The variance, dividing by `n - correction`: PyTorch's default is 1, and NumPy's 0. It is stable for data with a
    /// large mean.
    #[doc(alias("variance", "ddof"))]
    pub fn var(&self, axes: impl Into<Axes>, correction: usize) -> Result<Tensor> {
        let reduced = self.reduced_axes("var", axes)?;
        let squarable = Squarable::new(&self.detach(), &reduced)?;
        let variance = squarable.unscale(squarable.variance(&reduced, correction)?)?;
        let half_derivative = half_derivative_of_variance(&reduced, correction);
        // The variance holds the square of the scale, so it is unscaled twice.
        Ok(self.with_reduction_vjp(squarable.unscale(variance)?, &reduced, move |values, _| {
            half_derivative(values)?.try_mul(2)
        }))
    }

    /// The square root of [`var`](Self::var).
    pub fn std(&self, axes: impl Into<Axes>, correction: usize) -> Result<Tensor> {
        let reduced = self.reduced_axes("std", axes)?;
        let squarable = Squarable::new(&self.detach(), &reduced)?;
        let result = squarable.unscale(squarable.variance(&reduced, correction)?.sqrt())?;
        let half_derivative = half_derivative_of_variance(&reduced, correction);
        Ok(self.with_reduction_vjp(result, &reduced, move |values, result| {
            quotient_or_zero(&half_derivative(values)?, result)
        }))
    }

    /// These values minus their mean, pending. The mean is subtracted twice, to remove the rounding error of the first.
    pub(crate) fn centred(&self, reduced: &ReducedAxes) -> Result<Tensor> {
        let subtract_mean = |values: &Tensor| values.try_sub(values.mean_over(&reduced.keeping())?);
        subtract_mean(&subtract_mean(self)?)
    }
}

fn half_derivative_of_variance(reduced: &ReducedAxes, correction: usize) -> impl Fn(&Tensor) -> Result<Tensor> + use<> {
    let reduced = reduced.keeping();
    move |values| values.centred(&reduced)?.try_div(reduced.count.saturating_sub(correction))
}

/// `dividend / divisor`, or zero where the divisor is zero. Its derivative has no NaN there either.
pub(super) fn quotient_or_zero(dividend: &Tensor, divisor: &Tensor) -> Result<Tensor> {
    let is_zero = divisor.eq(0)?;
    dividend.try_div(divisor.masked_fill(&is_zero, 1)?)?.masked_fill(&is_zero, 0)
}

/// Floats that are widened or scaled, so that the squares of their deviations can be summed without overflow or
/// underflow.
struct Squarable {
    values: Tensor,
    /// The powers of two that the values were multiplied by, one for each result.
    scale: Option<Tensor>,
}

impl Squarable {
    /// Widens to f64 if it can, which costs little in a kernel that is bound by memory. Otherwise an extra pass finds a
    /// scale.
    fn new(tensor: &Tensor, reduced: &ReducedAxes) -> Result<Squarable> {
        let values = tensor.widened();
        let dtype = tensor.dtype();
        let squares_fit_f32 = (!dtype.is_float() && dtype.size() < 8) || dtype == DType::F16;
        if squares_fit_f32 || reduced.count == 0 {
            return Ok(Squarable { values, scale: None });
        }
        if dtype != DType::F64 && tensor.device().supports(DType::F64) {
            return Ok(Squarable { values: tensor.cast(DType::F64), scale: None });
        }
        let SquaringRange { small, large, scale } = SquaringRange::of(values.dtype());
        let largest = reduce(&values.abs(), &reduced.keeping(), Reduction::Max, 1.0, values.dtype())?;
        let raised = largest.lt(small)?.where_cond(scale, largest.ones_like())?;
        let scale = largest.gt(large)?.where_cond(1.0 / scale, raised)?;
        Ok(Squarable { values: values.try_mul(&scale)?, scale: Some(scale) })
    }

    fn variance(&self, reduced: &ReducedAxes, correction: usize) -> Result<Tensor> {
        let deviations = self.values.try_sub(self.values.mean_over(&reduced.keeping())?)?;
        let divisor = reduced.count.saturating_sub(correction) as f64;
        reduce(&deviations, reduced, Reduction::Variance, divisor, deviations.dtype())
    }

    /// Divides a result by the scale.
    fn unscale(&self, result: Tensor) -> Result<Tensor> {
        match &self.scale {
            Some(scale) => result.try_div(scale.reshape_unchecked(result.shape())),
            None => Ok(result),
        }
    }
}
