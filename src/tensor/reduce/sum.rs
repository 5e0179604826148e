//! Sums, products and means.

use crate::error::Result;
use crate::plan::Reduction;
use crate::primitives::{ReducedAxes, reduce};
use crate::{Axes, DType, Tensor};

/// # Sums, products and means
///
/// Results stay on the device. Reducing over `..` gives the shape `[]`, and [`keep`](crate::keep) keeps the reduced
/// axes. f16 and bf16 accumulate in f32, and sums have about the error of pairwise summation.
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
        self.accumulate(&self.over("sum", axes)?, Reduction::Sum)
    }

    /// The product. Integers and bools give i64.
    pub fn prod(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.accumulate(&self.over("prod", axes)?, Reduction::Prod)
    }

    /// The mean. Integers and bools give f32, and no elements give NaN.
    pub fn mean(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.average(&self.over("mean", axes)?)
    }

    /// The sum of the elements that are not NaN.
    pub fn nansum(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.masked_fill(&self.isnan(), 0)?.accumulate(&self.over("nansum", axes)?, Reduction::Sum)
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
        let over = self.over("nanmean", axes)?;
        let wide = self.widened();
        let count = self.eq(self)?.accumulate(&over, Reduction::Sum)?;
        let total = wide.masked_fill(&wide.isnan(), 0)?.accumulate(&over, Reduction::Sum)?;
        Ok(total.try_div(count)?.cast(self.dtype().or_f32()))
    }

    /// How many elements are not zero, as i64.
    pub fn count_nonzero(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.cast(DType::Bool).accumulate(&self.over("count_nonzero", axes)?, Reduction::Sum)
    }

    /// `log(sum(exp(x)))`, without overflow.
    pub fn logsumexp(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        let over = self.over("logsumexp", axes)?;
        let wide = self.detach().widened();
        let peak = reduce(&wide, &over.keeping(), Reduction::Max, 1.0, wide.dtype())?;
        let shift = peak.masked_fill(&peak.isinf(), 0)?;
        let total = wide.try_sub(&shift)?.exp().accumulate(&over, Reduction::Sum)?;
        let result = total.log().try_add(shift.reshape_unchecked(total.shape()))?;
        let kept = over.keeping();
        Ok(self.with_slope(result, &over, move |values, result| {
            // Infinite terms share the gradient, and terms of -inf get none.
            let ties = values.eq(result)?.try_bitand(values.isinf())?;
            let shares = ties.where_cond(values.minimum(0)?, values.try_sub(result)?)?.exp();
            // The result is rounded, so for large values these do not yet add up to 1.
            let total = shares.accumulate(&kept, Reduction::Sum)?;
            shares.try_div(total.masked_fill(&total.eq(0)?, 1)?)
        }))
    }

    pub(super) fn accumulate(&self, over: &ReducedAxes, reduction: Reduction) -> Result<Tensor> {
        let (terms, result) =
            if self.dtype().is_float() { (self.dtype(), self.dtype()) } else { (DType::U64, DType::I64) };
        reduce(&self.cast(terms), over, reduction, 1.0, result)
    }

    pub(super) fn average(&self, over: &ReducedAxes) -> Result<Tensor> {
        let dtype = self.dtype().or_f32();
        reduce(&self.cast(dtype), over, Reduction::Sum, over.count as f64, dtype)
    }
}
