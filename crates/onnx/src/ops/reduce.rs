//! Reductions. The result has the input's dtype, and no elements give the identity of the operation.

use anyhow::{Result, ensure};
use cltensor::{Axes, DType, Scalar, Tensor, keep};

use super::arguments::{axes, axis, widened};
use super::elementwise::divide;
use super::{Operator, op};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &[
    op("ArgMax", |call| arg_extreme(call, |x, axis| x.argmax(axis))),
    op("ArgMin", |call| arg_extreme(call, |x, axis| x.argmin(axis))),
    op("ReduceL1", |call| reduce(call, |x, over| Ok(x.abs().sum(over.axes)?))),
    op("ReduceL2", |call| reduce(call, |x, over| Ok(widened(x)?.square().sum(over.axes)?.sqrt()))),
    op("ReduceLogSum", |call| reduce(call, |x, over| Ok(widened(x)?.sum(over.axes)?.log()))),
    op("ReduceLogSumExp", |call| reduce(call, |x, over| Ok(x.logsumexp(over.axes)?))),
    op("ReduceMax", |call| reduce(call, |x, over| extreme(x, over, true))),
    op("ReduceMean", |call| reduce(call, mean)),
    op("ReduceMin", |call| reduce(call, |x, over| extreme(x, over, false))),
    op("ReduceProd", |call| reduce(call, |x, over| Ok(x.prod(over.axes)?))),
    op("ReduceSum", |call| reduce(call, |x, over| Ok(x.sum(over.axes)?))),
    op("ReduceSumSquare", |call| reduce(call, |x, over| Ok(widened(x)?.square().sum(over.axes)?))),
];

struct Over {
    axes: Axes,
    /// The elements that make one result.
    count: usize,
}

fn reduce(call: &Call<'_>, reduction: fn(&Tensor, Over) -> Result<Tensor>) -> Result<Tensor> {
    let x = call.input(0)?;
    let given = call.input_or_attribute(1, "axes")?.unwrap_or_default();
    let reduces_all = given.is_empty() && !call.flag("noop_with_empty_axes", false)?;
    let reduced = if reduces_all { (0..x.ndim()).collect() } else { axes(&given, x.ndim())? };
    let count = reduced.iter().map(|&axis| x.shape()[axis]).product();
    let axes = if call.flag("keepdims", true)? { keep(reduced) } else { reduced.into() };
    Ok(reduction(x, Over { axes, count })?.to_dtype(x.dtype())?)
}

fn mean(x: &Tensor, over: Over) -> Result<Tensor> {
    if x.dtype().is_float() {
        return Ok(x.mean(over.axes)?);
    }
    divide(&x.sum(over.axes)?, over.count)
}

fn extreme(x: &Tensor, over: Over, is_max: bool) -> Result<Tensor> {
    if over.count > 0 {
        return Ok(if is_max { x.max(over.axes)? } else { x.min(over.axes)? });
    }
    let shape = x.sum(over.axes)?.shape().to_vec();
    // A cast from infinity saturates, which gives the limits of an integer.
    let identity: Scalar = if is_max { f32::NEG_INFINITY } else { f32::INFINITY }.into();
    Ok(match x.dtype() {
        DType::Bool => Tensor::full(shape, !is_max, DType::Bool, x.device())?,
        _ => Tensor::full(shape, identity, DType::F32, x.device())?,
    })
}

fn arg_extreme(call: &Call<'_>, find: fn(&Tensor, Axes) -> cltensor::Result<Tensor>) -> Result<Tensor> {
    let x = call.input(0)?;
    let axis = axis(call.int("axis", 0)?, x.ndim())?;
    let size = x.shape()[axis];
    ensure!(size > 0, "axis {axis} of {:?} is empty", x.shape());
    let over = if call.flag("keepdims", true)? { keep(axis) } else { axis.into() };
    if call.flag("select_last_index", false)? {
        return Ok(find(&x.flip(axis)?, over)?.try_neg()?.try_add(size - 1)?);
    }
    Ok(find(x, over)?)
}
