//! Medians and quantiles: a sort, and then the elements at certain ranks.

use crate::args::Value;
use crate::error::{Result, bail};
use crate::layout::{Shape, check_shape};
use crate::primitives::ReducedAxes;
use crate::{Axes, DType, Operand, Order, Quantile, Tensor, keep};

/// # Medians and quantiles
///
/// They take the axes that reductions take. A NaN among the elements makes the result NaN.
impl Tensor {
    /// The middle element. Of an even number it is the lower of the two, as in PyTorch; NumPy's mean of the two is
    /// [`quantile`](Self::quantile) at 0.5. An empty axis is an error, but the median over `..` of no floats is NaN.
    ///
    /// Over `..`, equal elements share the gradient. Otherwise one gets it all.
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
        let over = self.over("median", axes)?;
        if !is_all || !self.dtype().is_float() {
            return Ok(self.middle("median", &over)?.0);
        }
        if over.count == 0 {
            return self.average(&over);
        }
        Ok(self.with_slope(self.detach().middle("median", &over)?.0, &over, |values, median| {
            let is_equal = values.eq(median)?.try_bitor(values.isnan())?;
            is_equal.cast(values.dtype()).try_div(is_equal.sum(..)?)
        }))
    }

    /// The [`median`](Self::median), and its position as i64: the one that a stable sort puts in the middle, or the
    /// first NaN. Over several axes it counts in row-major order.
    pub fn median_with_indices(&self, axes: impl Into<Axes>) -> Result<(Tensor, Tensor)> {
        self.middle("median_with_indices", &self.over("median_with_indices", axes)?)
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
    pub fn quantile(&self, q: impl Into<Operand>, axes: impl Into<Axes>, between: Quantile) -> Result<Tensor> {
        let op = "quantile";
        let dtype = self.dtype().or_f32();
        let over = self.over(op, axes)?;
        let q = self.fractions(op, q.into())?;
        let shape: Shape = q.shape().iter().copied().chain(over.result_shape(self.shape())).collect();
        check_shape(op, &shape)?;
        let sorted = self.lines(op, &over)?.sort(1, Order::Ascending)?.0;

        // Ranks are rounded as PyTorch rounds them, for as long as f32 can tell all of them apart.
        let last = over.count - 1;
        let is_long = last > 1 << f32::MANTISSA_DIGITS && self.device().supports(DType::F64);
        let ranks = q.cast(if is_long { DType::F64 } else { dtype.computed_in() }).flatten().try_mul(last)?;
        let has_nan = sorted.narrow(1, last, 1)?.isnan();
        let at = |ranks: Tensor| -> Result<Tensor> {
            let index = has_nan.where_cond(last, ranks.cast(DType::I64).minimum(last)?)?;
            Ok(sorted.elements_at(1, &index)?.widened())
        };
        let values = match between {
            Quantile::Lower => at(ranks.floor())?,
            Quantile::Higher => at(ranks.ceil())?,
            Quantile::Nearest => at(ranks.round())?,
            Quantile::Linear | Quantile::Midpoint => {
                let below = at(ranks.floor())?;
                let above = at(ranks.ceil())?;
                let share = if between == Quantile::Linear { ranks.frac() } else { ranks.full_like(0.5)? };
                between_values(&below, &above, &share.cast(below.dtype()))?
            }
        };
        Ok(values.cast(dtype).t().reshape_unchecked(&shape))
    }

    /// The `q` of a quantile, checked.
    fn fractions(&self, op: &'static str, q: Operand) -> Result<Tensor> {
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

    fn middle(&self, op: &'static str, over: &ReducedAxes) -> Result<(Tensor, Tensor)> {
        let lines = self.lines(op, over)?;
        let (sorted, order) = lines.detach().sort(1, Order::Ascending)?;
        let mut index = order.narrow(1, (over.count - 1) / 2, 1)?;
        if self.dtype().is_float() {
            let has_nan = sorted.narrow(1, over.count - 1, 1)?.isnan();
            index = has_nan.where_cond(lines.argmax(keep(1))?, index)?;
        }
        // A copy, which lets go of the whole order.
        let index = index.copy();
        let shape = over.result_shape(self.shape());
        Ok((lines.elements_at(1, &index)?.reshape_unchecked(&shape), index.reshape_unchecked(&shape)))
    }

    /// A matrix with a row for each result, which is not empty.
    fn lines(&self, op: &'static str, over: &ReducedAxes) -> Result<Tensor> {
        if over.count == 0 {
            bail!(
                Shape,
                op,
                "cannot reduce over an axis of size 0 in the shape {:?}: there is no answer",
                self.shape()
            );
        }
        let mut order: Shape = (0..self.ndim()).collect();
        order.sort_by_key(|&axis| over.reduced[axis]);
        Ok(self.permute_unchecked(&order).reshape_unchecked(&[self.numel() / over.count, over.count]))
    }
}

/// The value that is a `share` of the way from `below` to `above`. The share is at least 0, and below 1.
fn between_values(below: &Tensor, above: &Tensor, share: &Tensor) -> Result<Tensor> {
    let gap = above.try_sub(below)?;
    let has_gap = gap.isfinite();
    // Each half counts from its own end, so that no rounding takes it past the other.
    let is_low = share.lt(0.5)?;
    let step = has_gap.where_cond(gap, 0)?.try_mul(is_low.where_cond(share, share.try_sub(1)?)?)?;
    let by_gap = is_low.where_cond(below, above)?.try_add(step)?;
    // An end is infinite, or the gap has overflowed.
    let by_weights = below.weighted_by(&(1.0 - share))?.try_add(above.weighted_by(share)?)?;
    has_gap.where_cond(by_gap, by_weights)
}
