//! The operators that `passes/heads.rs` makes. Each is a view or is lazy, where the nodes that it replaces would copy.

use anyhow::Result;
use cltensor::Tensor;

use super::arguments::{axis, positions};
use super::shape::resolve_shape;
use super::slice::concat;
use super::{Operator, op};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &[
    op("cltensor.LazyConcat", lazy_concat),
    op("cltensor.MergedTranspose", |call| merged_transpose(call, call.input(0)?, 1)),
    op("cltensor.SharedHeads", shared_heads),
    op("cltensor.ZerosLikeReshape", zeros_like_reshape),
];

fn reshaped(call: &Call<'_>, input: usize, old: &[usize]) -> Result<Vec<usize>> {
    resolve_shape(&call.read_ints(input)?, old, call.flag("allowzero", false)?)
}

/// Only its shape is read, so it is never stored.
fn zeros_like_reshape(call: &Call<'_>) -> Result<Tensor> {
    let x = call.peek(0)?;
    Ok(Tensor::zeros([x.numel()], x.dtype(), call.device())?.reshape(reshaped(call, 1, x.shape())?)?)
}

/// The shapes before and after a transpose of three axes, from the input `first` and the next.
fn merged_shapes(call: &Call<'_>, first: usize, shape: &[usize]) -> Result<[Vec<usize>; 2]> {
    let merged = resolve_shape(&call.read_ints(first)?, shape, false)?;
    let result = resolve_shape(&call.read_ints(first + 1)?, &swapped(&merged), false)?;
    Ok([merged, result])
}

fn swapped(shape: &[usize]) -> Vec<usize> {
    match shape {
        [batch @ .., rows, columns] => [batch, &[*columns, *rows]].concat(),
        _ => shape.to_vec(),
    }
}

/// Whether those reshapes and the transpose only swap the last two axes.
fn only_swaps(shape: &[usize], [merged, result]: &[Vec<usize>; 2]) -> bool {
    let [batch @ .., rows, columns] = shape else { return false };
    merged[..] == [batch.iter().product(), *rows, *columns] && *result == swapped(shape)
}

fn merged_transpose(call: &Call<'_>, x: &Tensor, first: usize) -> Result<Tensor> {
    let shapes = merged_shapes(call, first, x.shape())?;
    if only_swaps(x.shape(), &shapes) {
        return Ok(x.transpose(-1, -2)?);
    }
    let [merged, result] = shapes;
    Ok(x.reshape(merged)?.permute([0, 2, 1])?.reshape(result)?)
}

/// The inputs are `[batch, heads, 1, keys, size]`, that expanded, the shape to which that was to be reshaped, and the
/// queries. The two shapes of a merged transpose may follow.
///
/// If the reshape only repeated each head until there were as many as the queries have, the result has each head once.
fn shared_heads(call: &Call<'_>) -> Result<Tensor> {
    let heads = call.input(0)?;
    let expanded = call.input(1)?;
    let shape = reshaped(call, 2, expanded.shape())?;
    let is_transposed = call.has(4);
    if let (&[batch, count, 1, keys, size], &[_, _, repeats @ (1..), _, _]) = (heads.shape(), expanded.shape())
        && expanded.shape() == [batch, count, repeats, keys, size]
        && shape == [batch, count * repeats, keys, size]
        && matches!(call.peek(3)?.shape(), &[_, query_heads, _, _] if query_heads == shape[1])
        && (!is_transposed || only_swaps(&shape, &merged_shapes(call, 4, &shape)?))
    {
        let shared = heads.squeeze(2)?;
        return Ok(if is_transposed { shared.transpose(-1, -2)? } else { shared });
    }
    let repeated = expanded.reshape(shape)?;
    if is_transposed { merged_transpose(call, &repeated, 4) } else { Ok(repeated) }
}

/// Pads each of two parts to the whole, and picks between them by position.
fn lazy_concat(call: &Call<'_>) -> Result<Tensor> {
    let first = call.input(0)?;
    let second = call.input(1)?;
    if first.shape() != second.shape() || first.dtype() != second.dtype() {
        return concat(call);
    }
    let axis = axis(call.required_int("axis")?, first.ndim())?;
    let half = first.shape()[axis];
    let first = first.pad(axis, 0, half, 0)?;
    Ok(positions(&first, axis)?.lt(half)?.where_cond(&first, second.pad(axis, half, 0, 0)?)?)
}
