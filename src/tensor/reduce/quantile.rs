//! Medians and quantiles: a sort, and then the elements at certain ranks.

use crate::args::Value;
use crate::error::{Result, bail};
use crate::layout::{Shape, check_shape};
use crate::primitives::ReducedAxes;
use crate::{Axes, DType, Operand, Order, Quantile, Tensor, keep};

/// # Medians and quantiles
///
/// These take axes as any reduction does. A NaN among the elements makes the result NaN.
impl Tensor {
    /// The median. Of an even number of elements it is the lower of the middle two, as in PyTorch. For NumPy's mean of
    /// the two, use [`quantile`](Self::quantile) at 0.5. An empty axis is an error, but the median of an empty float
    /// tensor over `..` is NaN.
    ///
    /// Over `..`, the elements that equal the median share its gradient. Otherwise one element gets all of it.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![9, 1, 5, 2, 4, 7], [2, 3], &Device::cpu())?;
    /// assert_eq!(x.median(..)?.item::<i32>()?, 4);
    /// let (values, indices) = x.median_with_indices(1)?;
    /// assert_eq!((values.to_vec::<i32>()?, indices.to_vec::<i64>()?), (vec![5, 4], vec![2, 1]));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn median(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        let axes = axes.into();
        let is_all = axes.is_all();
        let reduced = self.reduced_axes("median", axes)?;
        if !is_all || !self.dtype().is_float() {
            return Ok(self.lower_median("median", &reduced)?.0);
        }
        if reduced.count == 0 {
            return self.mean_over(&reduced);
        }
        Ok(self.with_reduction_vjp(self.detach().lower_median("median", &reduced)?.0, &reduced, |values, median| {
            let is_equal = values.eq(median)?.try_bitor(values.isnan())?;
            is_equal.cast(values.dtype()).try_div(is_equal.sum(..)?)
        }))
    }

    /// The [`median`](Self::median) and its index, as i64. The index is that of the element that a stable sort puts in
    /// the middle, or of the first NaN. Over several axes it is a flat, row-major index.
    pub fn median_with_indices(&self, axes: impl Into<Axes>) -> Result<(Tensor, Tensor)> {
        self.lower_median("median_with_indices", &self.reduced_axes("median_with_indices", axes)?)
    }

    /// The value below which the fraction `q` of the elements lie. Integers and bools give f32.
    ///
    /// `q` is a number from 0 to 1, or a vector of them, which adds a first axis to the result. A tensor's values are
    /// checked, which waits for the device.
    ///
    /// ```
    /// # use cltensor::{Device, Quantile, Tensor};
    /// let x = Tensor::from_vec(vec![4.0f32, 1.0, 2.0, 3.0], [4], &Device::cpu())?;
    /// assert_eq!(x.quantile(0.5, .., Quantile::Linear)?.item::<f32>()?, 2.5);
    /// let quartiles = Tensor::from_vec(vec![0.25f32, 0.75], [2], &Device::cpu())?;
    /// assert_eq!(x.quantile(&quartiles, 0, Quantile::Lower)?.to_vec::<f32>()?, [1.0, 3.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "percentile")]
    pub fn quantile(&self, q: impl Into<Operand>, axes: impl Into<Axes>, between: Quantile) -> Result<Tensor> {
        let op = "quantile";
        let dtype = self.dtype().or_f32();
        let reduced = self.reduced_axes(op, axes)?;
        let q = self.checked_q(op, q.into())?;
        let shape: Shape = q.shape().iter().copied().chain(reduced.result_shape(self.shape())).collect();
        check_shape(op, &shape)?;
        let sorted = self.as_rows(op, &reduced)?.sort(1, Order::Ascending)?.0;

        // Ranks are rounded as PyTorch rounds them, for as long as f32 can tell all of them apart.
        let last = reduced.count - 1;
        let is_long = last > 1 << f32::MANTISSA_DIGITS && self.device().supports(DType::F64);
        let ranks = q.cast(if is_long { DType::F64 } else { dtype.computed_in() }).flatten().try_mul(last)?;
        let has_nan = sorted.narrow(1, last, 1)?.isnan();
        let at_ranks = |ranks: Tensor| -> Result<Tensor> {
            let index = has_nan.where_cond(last, ranks.cast(DType::I64).minimum(last)?)?;
            Ok(sorted.gather_unchecked(1, &index)?.widened())
        };
        let values = match between {
            Quantile::Lower => at_ranks(ranks.floor())?,
            Quantile::Higher => at_ranks(ranks.ceil())?,
            Quantile::Nearest => at_ranks(ranks.round())?,
            Quantile::Linear | Quantile::Midpoint => {
                let below = at_ranks(ranks.floor())?;
                let above = at_ranks(ranks.ceil())?;
                let fraction = if between == Quantile::Linear { ranks.frac() } else { ranks.full_like(0.5)? };
                lerp(&below, &above, &fraction.cast(below.dtype()))?
            }
        };
        Ok(values.cast(dtype).t().reshape_unchecked(&shape))
    }

    /// The `q` of a quantile as a tensor, checked to be from 0 to 1.
    fn checked_q(&self, op: &'static str, q: Operand) -> Result<Tensor> {
        let q = match q.0 {
            Value::Tensor(q) => q,
            Value::Scalar(q) if (0.0..=1.0).contains(&q.to_f64()) => {
                return Ok(Tensor::full_unchecked(&[], q, self.dtype().or_f32().computed_in(), self.device()));
            }
            Value::Scalar(q) => bail!(InvalidArgument, op, "q must be from 0 to 1, not {q}"),
        };
        self.check_float(op, "fraction q", &q)?;
        if q.ndim() > 1 {
            bail!(Shape, op, "q must be a number or a vector, but its shape is {:?}", q.shape());
        }
        if !q.ge(0)?.try_bitand(q.le(1)?)?.all(..)?.item::<bool>()? {
            bail!(InvalidArgument, op, "every q must be from 0 to 1");
        }
        Ok(q)
    }

    fn lower_median(&self, op: &'static str, reduced: &ReducedAxes) -> Result<(Tensor, Tensor)> {
        let rows = self.as_rows(op, reduced)?;
        let (sorted, order) = rows.detach().sort(1, Order::Ascending)?;
        let mut index = order.narrow(1, (reduced.count - 1) / 2, 1)?;
        if self.dtype().is_float() {
            let has_nan = sorted.narrow(1, reduced.count - 1, 1)?.isnan();
            index = has_nan.where_cond(rows.argmax(keep(1))?, index)?;
        }
        // A view would keep the whole of `order` alive.
        let index = index.copy();
        let shape = reduced.result_shape(self.shape());
        Ok((rows.gather_unchecked(1, &index)?.reshape_unchecked(&shape), index.reshape_unchecked(&shape)))
    }

    /// A matrix with one row for each result, which holds the elements that it reduces. Refuses empty rows.
    fn as_rows(&self, op: &'static str, reduced: &ReducedAxes) -> Result<Tensor> {
        if reduced.count == 0 {
            bail!(
                Shape,
                op,
                "cannot reduce over an axis of size 0 in the shape {:?}: there is no answer",
                self.shape()
            );
        }
        let mut order: Shape = (0..self.ndim()).collect();
        order.sort_by_key(|&axis| reduced.reduced[axis]);
        Ok(self.permute_unchecked(&order).reshape_unchecked(&[self.numel() / reduced.count, reduced.count]))
    }
}

/// Linear interpolation from `below` to `above`. The fraction is at least 0, and below 1.
fn lerp(below: &Tensor, above: &Tensor, fraction: &Tensor) -> Result<Tensor> {
    let gap = above.try_sub(below)?;
    let is_finite = gap.isfinite();
    // Each half counts from its own end, so that no rounding takes it past the other.
    let is_low = fraction.lt(0.5)?;
    let step = is_finite.where_cond(gap, 0)?.try_mul(is_low.where_cond(fraction, fraction.try_sub(1)?)?)?;
    let stepped = is_low.where_cond(below, above)?.try_add(step)?;
    // An end is infinite, or the gap has overflowed.
    let weighted = below.weighted_by(&(1.0 - fraction))?.try_add(above.weighted_by(fraction)?)?;
    is_finite.where_cond(stepped, weighted)
}
