//! Reductions. Each launches at once, with its input's pending work fused into the same kernel.

use super::Tensor;
use super::check::promote;
use crate::error::{Result, bail};
use crate::plan::Reduction;
use crate::primitives::{Over, reduce};
use crate::{Axes, DType};

/// # Reductions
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

    /// The largest element, or NaN if there is one. An empty axis is an error.
    pub fn max(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.extreme("max", &self.over("max", axes)?, Reduction::Max, self.dtype())
    }

    /// The smallest element, or NaN if there is one. An empty axis is an error.
    pub fn min(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.extreme("min", &self.over("min", axes)?, Reduction::Min, self.dtype())
    }

    /// Whether no element is zero.
    pub fn all(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        reduce(&self.cast(DType::Bool), &self.over("all", axes)?, Reduction::Min, 1.0, DType::Bool)
    }

    /// Whether some element is not zero.
    pub fn any(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        reduce(&self.cast(DType::Bool), &self.over("any", axes)?, Reduction::Max, 1.0, DType::Bool)
    }

    /// `log(sum(exp(x)))`, without overflow.
    pub fn logsumexp(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        let over = self.over("logsumexp", axes)?;
        let wide = self.detach().widened();
        let peak = reduce(&wide, &over.keeping(), Reduction::Max, 1.0, wide.dtype())?;
        let shift = peak.masked_fill(&peak.isinf(), 0)?;
        let total = wide.try_sub(&shift)?.exp().accumulate(&over, Reduction::Sum)?;
        let result = total.log().try_add(shift.reshaped(total.shape()))?;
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

    /// The position of the first largest element or NaN, as i64. Over `..` it counts in row-major order.
    pub fn argmax(&self, one_axis_or_all: impl Into<Axes>) -> Result<Tensor> {
        self.extreme("argmax", &self.over("argmax", one_axis_or_all)?, Reduction::ArgMax, DType::I64)
    }

    /// The position of the first smallest element or NaN, as i64. Over `..` it counts in row-major order.
    pub fn argmin(&self, one_axis_or_all: impl Into<Axes>) -> Result<Tensor> {
        self.extreme("argmin", &self.over("argmin", one_axis_or_all)?, Reduction::ArgMin, DType::I64)
    }

    /// Whether every pair is equal, or finite with `|self - other| <= atol + rtol * |other|`. It waits for the device.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::linspace(1, 2, 9, DType::F32, &Device::cpu())?;
    /// assert!(x.log().exp().allclose(&x, 1e-5, 0.0)?);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn allclose(&self, other: &Tensor, rtol: f64, atol: f64) -> Result<bool> {
        if !(rtol >= 0.0 && atol >= 0.0) {
            bail!(InvalidArgument, "allclose", "the tolerances must be zero or more, not {rtol} and {atol}");
        }
        let dtype = promote("allclose", self.dtype(), other.dtype())?;
        let equal = Tensor::binary_named("allclose", crate::ops::Binary::Eq, self.into(), other.into())?;
        // Integers are subtracted before they become floats, which could not tell large neighbours apart.
        let exact = if dtype.is_float() { dtype.computed_in() } else { DType::U64 };
        let gap = self.maximum(other)?.cast(exact).try_sub(self.minimum(other)?.cast(exact))?.widened();
        let allowed = other.cast(gap.dtype()).abs().try_mul(rtol)?.try_add(atol)?;
        gap.le(allowed)?.try_bitand(gap.isfinite())?.try_bitor(equal)?.all(..)?.item()
    }

    pub(super) fn accumulate(&self, over: &Over, reduction: Reduction) -> Result<Tensor> {
        let (terms, result) =
            if self.dtype().is_float() { (self.dtype(), self.dtype()) } else { (DType::U64, DType::I64) };
        reduce(&self.cast(terms), over, reduction, 1.0, result)
    }

    pub(super) fn average(&self, over: &Over) -> Result<Tensor> {
        let dtype = self.dtype().or_f32();
        reduce(&self.cast(dtype), over, Reduction::Sum, over.count as f64, dtype)
    }

    pub(super) fn extreme(&self, op: &'static str, over: &Over, reduction: Reduction, dtype: DType) -> Result<Tensor> {
        let shape = self.shape();
        let axes = over.reduced.iter().filter(|&&reduced| reduced).count();
        if matches!(reduction, Reduction::ArgMax | Reduction::ArgMin) && axes != 1 && axes != shape.len() {
            bail!(Shape, op, "takes one axis or all of them, not {axes} of the shape {shape:?}");
        }
        if over.count == 0 {
            bail!(Shape, op, "cannot reduce over an axis of size 0 in the shape {shape:?}: there is no answer");
        }
        reduce(self, over, reduction, 1.0, dtype)
    }

    /// Gives a reduction that was composed off the tapes its dtype and its derivative. `slope` has the widened values,
    /// and the result with its axes kept.
    pub(super) fn with_slope(
        &self,
        result: Tensor,
        over: &Over,
        slope: impl Fn(&Tensor, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Tensor {
        let dtype = self.dtype().or_f32();
        if !self.is_tracked() {
            return result.cast(dtype);
        }
        let result = result.cast(dtype.computed_in()).recorded(&[self.track()], |result| {
            let values = self.clone();
            let result = result.clone();
            let kept = over.keeping().result_shape(self.shape());
            move |gradient, inputs| {
                let slope = slope(&values.widened(), &result.reshaped(&kept))?;
                inputs.add(0, || Ok(gradient.reshaped(&kept).try_mul(slope)?.cast(dtype)))
            }
        });
        result.cast(dtype)
    }

    /// The axes to reduce over, checked.
    pub(super) fn over(&self, op: &'static str, axes: impl Into<Axes>) -> Result<Over> {
        let axes = axes.into();
        Ok(Over::new(self.shape(), &axes.of(op, self.shape())?, axes.keep))
    }
}
