//! Changes of origin and of unit that keep the steps of a formula exact and in range. No gradient flows through them.

use super::{ReducedAxes, Tensor, reduce};
use crate::plan::Reduction;
use crate::{DType, Result};

/// A typical element along some axes, which keep the size 1. It is pending, and the tensor is not empty.
///
/// A rounded mean can be farther from nearly equal values than they are from each other. Their distances from one of
/// themselves are exact, so take the mean of those. The pivot is the median of three elements, so that one outlier
/// cannot spoil it.
pub(super) fn pivot(values: &Tensor, axes: &[usize]) -> Tensor {
    let sample = |quarter: usize| {
        axes.iter()
            .fold(values.detach(), |part, &axis| part.narrow_unchecked(axis, values.shape()[axis] * quarter / 4, 1))
    };
    let [first, second, third] = [1, 2, 3].map(sample);
    let lower = first.minimum_unchecked(&second);
    let upper = first.maximum_unchecked(&second);
    lower.maximum_unchecked(&upper.minimum_unchecked(&third))
}

/// With NaN in place of the infinities. An overflowed variance must show, where its scale of zero would pass for a result.
pub(crate) fn finite_or_nan(values: &Tensor) -> Tensor {
    values.add_unchecked(&values.detach().sub_unchecked(&values.detach()))
}

/// 2 to the power of each exponent, rounded down and bounded so that the result and its reciprocal are normal floats.
pub(crate) fn power_of_two(exponents: &Tensor) -> Tensor {
    let limit = if exponents.dtype() == DType::F64 { 1020 } else { 124 };
    let bounded = exponents.floor().maximum_unchecked(-limit).minimum_unchecked(limit);
    bounded.exp2()
}

/// A power of two near the largest magnitude along some axes, which keep the size 1. The values are f32 or f64.
///
/// A division by it changes no digit. It is 1 if there are only zeros, and NaN if a value is not finite.
pub(crate) fn power_of_two_scale(values: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let over = ReducedAxes::new(values.shape(), axes, true);
    let largest = reduce(&values.detach().abs(), &over, Reduction::Max, 1.0, values.dtype())?;
    let largest = largest.masked_fill_unchecked(&largest.eq_unchecked(0), 1);
    power_of_two(&finite_or_nan(&largest).log2()).dense()
}
