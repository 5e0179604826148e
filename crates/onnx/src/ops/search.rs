//! Operators that find elements. The size of the result of `NonZero` and `Unique` depends on the data, so they wait.

use anyhow::Result;
use cltensor::{DType, Order, Tensor};

use super::arguments::{axis, size};
use super::{Operator, op, with_outputs};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] =
    &[op("NonZero", non_zero), with_outputs("TopK", top_k), with_outputs("Unique", unique)];

fn non_zero(call: &Call<'_>) -> Result<Tensor> {
    Ok(call.input(0)?.nonzero()?.transpose(0, 1)?)
}

fn top_k(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let k = size(if call.opset() < 10 { call.required_int("k")? } else { call.read_int(1)? })?;
    let order = if call.flag("largest", true)? { Order::Descending } else { Order::Ascending };
    let (values, indices) = x.topk(k, axis(call.int("axis", -1)?, x.ndim())?, order)?;
    Ok(vec![values, indices])
}

fn unique(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let (x, axis) = match call.find_int("axis")? {
        Some(&given) => (x.clone(), axis(given, x.ndim())?),
        None => (x.reshape([x.numel()])?, 0),
    };
    let found = slice_keys(&x, axis)?.unique_all()?;
    let [mut firsts, mut inverse, mut counts] = [found.indices, found.inverse, found.counts];
    if !call.flag("sorted", true)? {
        let order;
        (firsts, order) = firsts.sort(0, Order::Ascending)?;
        let (_, new_positions) = order.sort(0, Order::Ascending)?;
        inverse = new_positions.index_select(0, &inverse)?;
        counts = counts.index_select(0, &order)?;
    }
    Ok(vec![x.index_select(axis, &firsts)?, firsts, inverse, counts])
}

/// An integer for each slice along `axis`. The integers compare as the slices do, lexicographically.
fn slice_keys(x: &Tensor, axis: usize) -> Result<Tensor> {
    let count = x.size(axis)?;
    if x.numel() == 0 {
        return Ok(Tensor::zeros([count], DType::I64, x.device())?);
    }
    let mut keys = ranks(&x.movedim(axis, 0)?.reshape([count, x.numel() / count])?)?;
    // Each round ranks pairs of neighbouring columns, and so halves their number.
    while let width @ 2.. = keys.size(1)? {
        let pairs = keys.pad(1, 0, width % 2, 0)?.reshape([count, width.div_ceil(2), 2])?;
        keys = ranks(&pairs.select(2, 0)?.try_mul(x.numel())?.try_add(pairs.select(2, 1)?)?)?;
    }
    Ok(keys.flatten())
}

/// Each element's place among the distinct ones. For ONNX all NaNs are one value, which is the largest.
fn ranks(x: &Tensor) -> Result<Tensor> {
    let ranks = x.unique_all()?.inverse;
    if !x.dtype().is_float() {
        return Ok(ranks);
    }
    let first_nan = x.isnan().where_cond(&ranks, x.numel())?.min(..)?;
    Ok(ranks.minimum(first_nan)?)
}
