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

    /// These values less their mean, pending. The mean is taken off twice, since the first is rounded.
    pub(crate) fn centred(&self, over: &ReducedAxes) -> Result<Tensor> {
        let less_mean = |values: &Tensor| values.try_sub(values.average(&over.keeping())?);
        less_mean(&less_mean(self)?)
    }
}

fn halved_slope_of_variance(over: &ReducedAxes, correction: usize) -> impl Fn(&Tensor) -> Result<Tensor> + use<> {
    let over = over.keeping();
    move |values| values.centred(&over)?.try_div(over.count.saturating_sub(correction))
}

/// Zero where the divisor is, with no NaN in its own derivative either.
pub(super) fn quotient_or_zero(dividend: &Tensor, divisor: &Tensor) -> Result<Tensor> {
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
    fn new(tensor: &Tensor, over: &ReducedAxes) -> Result<Squarable> {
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

    fn variance(&self, over: &ReducedAxes, correction: usize) -> Result<Tensor> {
        let deviations = self.values.try_sub(self.values.average(&over.keeping())?)?;
        let divisor = over.count.saturating_sub(correction) as f64;
        reduce(&deviations, over, Reduction::Variance, divisor, deviations.dtype())
    }

    /// Divides a result by the scale.
    fn undo(&self, result: Tensor) -> Result<Tensor> {
        match &self.scale {
            Some(scale) => result.try_div(scale.reshape_unchecked(result.shape())),
            None => Ok(result),
        }
    }
}
