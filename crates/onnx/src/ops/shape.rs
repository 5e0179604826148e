//! Reading and changing a shape. Nearly all of these are views.

use anyhow::{Context, Result, ensure};
use cltensor::Tensor;

use super::arguments::{axes, axis, product, size, sizes};
use super::{Operator, on_values, op};
use crate::run::Call;
use crate::value::Value;

pub(super) const OPERATORS: &[Operator] = &[
    on_values("Identity", |call, _| Ok(call.into_inputs())),
    on_values("Shape", |call, _| shape(&call)),
    on_values("Size", |call, _| on_host(&[call.peek(0)?.numel()], &[])),
    op("Expand", expand),
    op("Flatten", flatten),
    op("Reshape", reshape),
    op("Squeeze", squeeze),
    op("Transpose", transpose),
    op("Unsqueeze", unsqueeze),
];

fn on_host(sizes: &[usize], shape: &[usize]) -> Result<Vec<Value>> {
    let sizes: Vec<i64> = sizes.iter().map(|&size| size as i64).collect();
    Ok(vec![Value::from_elements(&sizes, shape)?])
}

fn shape(call: &Call<'_>) -> Result<Vec<Value>> {
    let shape = call.peek(0)?.shape();
    let rank = shape.len() as i64;
    let clip = |bound: i64| if bound < 0 { (bound + rank).max(0) } else { bound.min(rank) } as usize;
    let start = clip(call.int("start", 0)?);
    let end = clip(call.int("end", rank)?).max(start);
    on_host(&shape[start..end], &[end - start])
}

/// Unlike PyTorch's, it broadcasts both ways: a 1 in the shape keeps the input's size.
fn expand(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    Ok(x.expand(Tensor::broadcast_shapes(&[x.shape(), &sizes(&call.read_ints(1)?)?])?)?)
}

fn flatten(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let given = call.int("axis", 1)?;
    let split = if given == x.ndim() as i64 { x.ndim() } else { axis(given, x.ndim())? };
    let (outer, inner) = x.shape().split_at(split);
    Ok(x.reshape([outer.iter().product(), inner.iter().product()])?)
}

fn reshape(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    Ok(x.reshape(resolve_shape(&call.read_ints(1)?, x.shape(), call.flag("allowzero", false)?)?)?)
}

/// The shape that a `Reshape` asks for. -1 is inferred. 0 copies the size in `old`, unless zeros are allowed.
pub(super) fn resolve_shape(given: &[i64], old: &[usize], allow_zero: bool) -> Result<Vec<usize>> {
    let resolve = |(index, &given): (usize, &i64)| match given {
        -1 => Ok(1),
        0 if !allow_zero => old.get(index).copied().context("the shape has a 0 where the input has no axis"),
        _ => size(given),
    };
    let mut shape: Vec<usize> = given.iter().enumerate().map(resolve).collect::<Result<_>>()?;
    if let Some(inferred) = given.iter().position(|&size| size == -1) {
        ensure!(!given[inferred + 1..].contains(&-1), "the shape has more than one -1");
        shape[inferred] = product(old)?.checked_div(product(&shape)?).context("a -1 beside a 0 could be any size")?;
    }
    Ok(shape)
}

fn squeeze(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let removed = match call.input_or_attribute(1, "axes")? {
        Some(given) if !given.is_empty() => axes(&given, x.ndim())?,
        _ => (0..x.ndim()).filter(|&axis| x.shape()[axis] == 1).collect(),
    };
    let are_ones = removed.iter().all(|&axis| x.shape()[axis] == 1);
    ensure!(are_ones, "the axes {removed:?} of {:?} do not all have the size 1", x.shape());
    let kept = (0..x.ndim()).filter(|axis| !removed.contains(axis));
    Ok(x.reshape(kept.map(|axis| x.shape()[axis]).collect::<Vec<_>>())?)
}

fn unsqueeze(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let given = call.input_or_attribute(1, "axes")?.context("the axes are missing")?;
    ensure!(given.len() <= 64, "{} new axes are too many", given.len());
    let mut added = axes(&given, x.ndim() + given.len())?;
    added.sort_unstable();
    Ok(added.into_iter().try_fold(x.clone(), |x, axis| x.unsqueeze(axis))?)
}

fn transpose(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let order = match call.ints("perm")? {
        Some(order) => axes(order, x.ndim())?,
        None => (0..x.ndim()).rev().collect(),
    };
    Ok(x.permute(order)?)
}
