//! Sums, products and means.

use crate::error::Result;
use crate::plan::Reduction;
use crate::primitives::{ReducedAxes, reduce};
use crate::{Axes, DType, Tensor};

/// # Sums, products and means
/// The result of any reduction stays on the device. Reducing over `..` gives the shape `[]`, and [`keep`](crate::keep)
/// keeps the reduced axes. f16 and bf16 accumulate in f32, and sums have about the error of pairwise summation.
///
/// ```
/// # use cltensor::{Device, Tensor, keep};
/// let x = Tensor::from_vec(vec![1.0f32, 5.0, 3.0, 4.0, 2.0, 6.0], [2, 3], &Device::cpu())?;
/// assert_eq!(x.sum(0)?.to_vec::<f32>()?, [5.0, 7.0, 9.0]);
/// assert_eq!(x.argmax(-1)?.to_vec::<i64>()?, [1, 2]);
/// assert_eq!(x.std(-1, 1)?.to_vec::<f32>()?, [2.0, 2.0]);
/// assert!((&x - x.min(keep(-1))?).ge(0)?.all(..)?.item::<bool>()?);
/// # Ok::<(), cltensor::Error>(())
/// ```
impl Tensor {
    /// The sum. Integers and bools give i64.
    pub fn sum(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.accumulate(&self.reduced_axes("sum", axes)?, Reduction::Sum)
    }

    /// The product. Integers and bools give i64.
    pub fn prod(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.accumulate(&self.reduced_axes("prod", axes)?, Reduction::Prod)
    }

    /// The mean. Integers and bools give f32, and no elements give NaN.
    pub fn mean(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.mean_over(&self.reduced_axes("mean", axes)?)
    }

    /// The sum of the elements that are not NaN.
    pub fn nansum(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.masked_fill(&self.isnan(), 0)?.accumulate(&self.reduced_axes("nansum", axes)?, Reduction::Sum)
    }

    /// The mean of the elements that are not NaN, or NaN if there are none. Integers and bools give f32.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1.0, f32::NAN, 4.0], [3], &Device::cpu())?;
    /// assert_eq!((x.nansum(..)?.item::<f32>()?, x.nanmean(..)?.item::<f32>()?), (5.0, 2.5));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn nanmean(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        let reduced = self.reduced_axes("nanmean", axes)?;
        let wide = self.widened();
        let count = self.eq(self)?.accumulate(&reduced, Reduction::Sum)?;
        let total = wide.masked_fill(&wide.isnan(), 0)?.accumulate(&reduced, Reduction::Sum)?;
        Ok(total.try_div(count)?.cast(self.dtype().or_f32()))
    }

    /// How many elements are not zero, as i64.
    pub fn count_nonzero(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.cast(DType::Bool).accumulate(&self.reduced_axes("count_nonzero", axes)?, Reduction::Sum)
    }

    /// `log(sum(exp(x)))`, without overflow.
    pub fn logsumexp(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        let reduced = self.reduced_axes("logsumexp", axes)?;
        let wide = self.detach().widened();
        let max = reduce(&wide, &reduced.keeping(), Reduction::Max, 1.0, wide.dtype())?;
        let shift = max.masked_fill(&max.isinf(), 0)?;
        let total = wide.try_sub(&shift)?.exp().accumulate(&reduced, Reduction::Sum)?;
        let result = total.log().try_add(shift.reshape_unchecked(total.shape()))?;
        let kept = reduced.keeping();
        Ok(self.with_reduction_vjp(result, &reduced, move |values, result| {
            // Infinite terms share the gradient, and terms of -inf get none.
            let ties = values.eq(result)?.try_bitand(values.isinf())?;
            let softmax = ties.where_cond(values.minimum(0)?, values.try_sub(result)?)?.exp();
            // The result is rounded, so for large values the softmax does not yet add up to 1.
            let total = softmax.accumulate(&kept, Reduction::Sum)?;
            softmax.try_div(total.masked_fill(&total.eq(0)?, 1)?)
        }))
    }

    pub(super) fn accumulate(&self, reduced: &ReducedAxes, reduction: Reduction) -> Result<Tensor> {
        if self.dtype().is_float() {
            return reduce(&self.cast(self.dtype()), reduced, reduction, 1.0, self.dtype());
        }
        // Sums and products that wrap have the same bits for either sign.
        reduce(&self.cast(DType::U64), reduced, reduction, 1.0, DType::I64)
    }

    pub(super) fn mean_over(&self, reduced: &ReducedAxes) -> Result<Tensor> {
        let dtype = self.dtype().or_f32();
        reduce(&self.cast(dtype), reduced, Reduction::Sum, reduced.count as f64, dtype)
    }
}
