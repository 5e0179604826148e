//! Cumulative sums and products.

use anyhow::Result;
use cltensor::Tensor;

use super::arguments::{axis, rounded_once};
use super::{Operator, op};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &[
    op("CumProd", |call| cumulative(call, 1, |x, axis| x.cumprod(axis))),
    op("CumSum", |call| cumulative(call, 0, |x, axis| x.cumsum(axis))),
    op("LogCumSumExp", log_cum_sum_exp),
];

fn cumulative(call: &Call<'_>, identity: i32, scan: fn(&Tensor, usize) -> cltensor::Result<Tensor>) -> Result<Tensor> {
    let x = call.input(0)?;
    let axis = axis(call.read_int(1)?, x.ndim())?;
    let is_reversed = call.flag("reverse", false)?;
    let in_order = |x: &Tensor| if is_reversed { x.flip(axis) } else { Ok(x.clone()) };
    let mut terms = in_order(x)?;
    if call.flag("exclusive", false)? {
        terms = shifted(&terms, axis, 1, identity.into())?;
    }
    Ok(in_order(&scan(&terms, axis)?)?.to_dtype(x.dtype())?)
}

/// A scan by doubling. Subtracting one maximum from a whole line would lose the prefixes that lie far below it.
fn log_cum_sum_exp(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let axis = axis(call.int("axis", 0)?, x.ndim())?;
    rounded_once(x, |mut totals| {
        let mut distance = 1;
        while distance < x.shape()[axis] {
            totals = totals.logaddexp(shifted(&totals, axis, distance, f64::NEG_INFINITY)?)?;
            totals.eval()?;
            distance *= 2;
        }
        Ok(totals)
    })
}

/// `x` moved towards the end of `axis`, with `fill` in the place that it leaves.
fn shifted(x: &Tensor, axis: usize, distance: usize, fill: f64) -> Result<Tensor> {
    let size = x.shape()[axis];
    let distance = distance.min(size);
    Ok(x.narrow(axis, 0, size - distance)?.pad(axis, distance, 0, fill)?)
}
