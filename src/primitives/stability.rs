//! Shifts and scales for numerical stability. No gradient flows through a pivot or a scale.

use super::{ReducedAxes, Tensor, reduce};
use crate::plan::Reduction;
use crate::{DType, Result};

/// A typical element along some axes, which keep the size 1. It is pending. The tensor must not be empty.
///
/// The rounded mean of nearly equal values can be farther from them than they are from each other. Their distances from
/// one of themselves are exact, so take the mean of those. The pivot is the median of three elements, so that one
/// outlier cannot spoil it.
pub(super) fn pivot(values: &Tensor, axes: &[usize]) -> Tensor {
    let at_quarter = |quarter: usize| {
        let mut sample = values.detach();
        for &axis in axes {
            sample = sample.narrow_unchecked(axis, values.shape()[axis] * quarter / 4, 1);
        }
        sample
    };
    let [first, second, third] = [1, 2, 3].map(at_quarter);
    let lower = first.minimum_unchecked(&second);
    let upper = first.maximum_unchecked(&second);
    lower.maximum_unchecked(&upper.minimum_unchecked(&third))
}

/// The values, with NaN in place of each infinity: `x + (x - x)`.
///
/// A variance that has overflowed must show. Dividing by it would give zeros, which would pass for a result.
pub(crate) fn finite_or_nan(values: &Tensor) -> Tensor {
    values.add_unchecked(&values.detach().sub_unchecked(&values.detach()))
}

/// `2^floor(exponent)`. The exponent is clamped so that the result and its reciprocal are normal floats.
pub(crate) fn power_of_two(exponents: &Tensor) -> Tensor {
    let limit = if exponents.dtype() == DType::F64 { 1020 } else { 124 };
    let clamped = exponents.floor().maximum_unchecked(-limit).minimum_unchecked(limit);
    clamped.exp2()
}

/// A power of two near the largest magnitude along some axes, which keep the size 1. The values are f32 or f64.
///
/// Dividing by it is exact. It is 1 if there are only zeros, and NaN if a value is not finite.
pub(crate) fn power_of_two_scale(values: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let axes = ReducedAxes::new(values.shape(), axes, true);
    let largest = reduce(&values.detach().abs(), &axes, Reduction::Max, 1.0, values.dtype())?;
    let largest = largest.masked_fill_unchecked(&largest.eq_unchecked(0), 1);
    power_of_two(&finite_or_nan(&largest).log2()).dense()
}
