//! Reading elements by index. A negative index counts from the end, and one that is out of range is an error.

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Error, Tensor};

use super::arguments::{along, axis, size};
use super::{Operator, op};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &[
    op("Compress", compress),
    op("Gather", gather).superlinear(),
    op("GatherElements", gather_elements),
    op("GatherND", gather_nd).superlinear(),
];

/// Calls `index_with` on the indices of input 1, for an axis of `size`. It must fail on a negative one, and change nothing.
///
/// Most indices are not negative, and cltensor often knows that from their bounds. Then they need no launch and no wait.
/// So they are tried as they are, and only after a refusal are they wrapped.
pub(super) fn with_indices<T>(
    call: &Call<'_>,
    size: usize,
    mut index_with: impl FnMut(&Tensor) -> cltensor::Result<T>,
) -> Result<T> {
    let wrap = |indices: &Tensor| {
        let indices = indices.to_dtype(DType::I64)?;
        let counts_from_end = indices.lt(0)?.try_bitand(indices.ge(-(size as i64))?)?;
        counts_from_end.where_cond(indices.try_add(size)?, &indices)
    };
    ensure!(call.peek(1)?.dtype().is_integer(), "the indices must be integers, not {}", call.peek(1)?.dtype());
    if let Some(indices) = call.on_host(1)
        && call.read_ints(1)?.iter().any(|&index| index < 0)
    {
        return Ok(index_with(&wrap(indices)?.to_device(call.device())?)?);
    }
    let indices = call.input(1)?;
    match index_with(indices) {
        Err(Error::Index { .. }) => Ok(index_with(&wrap(indices)?)?),
        outcome => Ok(outcome?),
    }
}

fn gather(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let axis = axis(call.int("axis", 0)?, x.ndim())?;
    let shape = [&x.shape()[..axis], call.peek(1)?.shape(), &x.shape()[axis + 1..]].concat();
    if call.on_host(1).is_some()
        && let indices = call.read_ints(1)?
        && let Some(first) = start_of_run(&indices, x.shape()[axis])
    {
        // Consecutive indices make a view, as for an element of a shape or for the positions of tokens.
        return Ok(x.narrow(axis, first, indices.len())?.reshape(shape)?);
    }
    Ok(with_indices(call, x.shape()[axis], |indices| x.index_select(axis, &indices.flatten()))?.reshape(shape)?)
}

/// The first position, if the indices are consecutive and in range.
fn start_of_run(indices: &[i64], size: usize) -> Option<usize> {
    let position = |index: i64| usize::try_from(if index < 0 { index + size as i64 } else { index }).ok();
    let first = position(*indices.first()?)?;
    let is_run = indices.iter().zip(first..).all(|(&index, expected)| position(index) == Some(expected));
    (is_run && first + indices.len() <= size).then_some(first)
}

fn gather_elements(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let axis = axis(call.int("axis", 0)?, x.ndim())?;
    with_indices(call, x.shape()[axis], |indices| x.gather(axis, indices))
}

/// The row-major position in `shape` of each tuple of indices, which is the last axis of `tuples`.
///
/// A tuple that is out of range gives -1, which every indexing operation then refuses.
pub(super) fn flat_positions(tuples: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let tuples = tuples.to_dtype(DType::I64)?;
    let mut flat = Tensor::zeros(&tuples.shape()[..tuples.ndim() - 1], DType::I64, tuples.device())?;
    let mut is_valid = Tensor::ones([], DType::Bool, tuples.device())?;
    for (axis, &size) in shape.iter().enumerate() {
        let index = tuples.select(-1, axis)?;
        let index = index.lt(0)?.where_cond(index.try_add(size)?, &index)?;
        is_valid = is_valid.try_bitand(index.ge(0)?)?.try_bitand(index.lt(size)?)?;
        flat = flat.try_mul(size)?.try_add(index)?;
    }
    Ok(is_valid.where_cond(flat, -1)?)
}

/// The tuples of input 1 as [`flat_positions`], on the call's device. They are computed on the host if they are there.
pub(super) fn positions_of_input(call: &Call<'_>, shape: &[usize]) -> Result<Tensor> {
    Ok(flat_positions(call.peek(1)?, shape)?.to_device(call.device())?)
}

pub(super) fn out_of_range(error: Error, shape: &[usize]) -> anyhow::Error {
    match error {
        Error::Index { .. } => anyhow::anyhow!("a tuple of indices is out of range for the shape {shape:?}"),
        other => other.into(),
    }
}

fn gather_nd(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let batch_axes = size(call.int("batch_dims", 0)?)?;
    let (&tuple_len, outer) = call.peek(1)?.shape().split_last().context("the indices have no axes")?;
    let fits = batch_axes <= outer.len()
        && batch_axes + tuple_len <= x.ndim()
        && x.shape()[..batch_axes] == outer[..batch_axes];
    ensure!(
        fits,
        "the indices {:?} do not suit the data {:?} with {batch_axes} batch axes",
        call.peek(1)?.shape(),
        x.shape()
    );
    let (batch, unbatched) = x.shape().split_at(batch_axes);
    let (indexed, inner) = unbatched.split_at(tuple_len);
    let batch_len: usize = batch.iter().product();
    let rows_in_batch: usize = indexed.iter().product();

    let mut rows = positions_of_input(call, indexed)?.reshape([batch_len, outer[batch_axes..].iter().product()])?;
    if batch_len > 1 {
        let starts = Tensor::arange(0, batch_len, 1, DType::I64, call.device())?.try_mul(rows_in_batch)?;
        rows = rows.lt(0)?.where_cond(-1, rows.try_add(along(&starts, 0, 2)?)?)?;
    }
    let table = x.reshape([batch_len * rows_in_batch, inner.iter().product()])?;
    let picked = table.index_select(0, &rows.flatten()).map_err(|error| out_of_range(error, indexed))?;
    Ok(picked.reshape([outer, inner].concat())?)
}

/// The condition may be shorter than the axis.
fn compress(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let condition = call.peek(1)?;
    ensure!(condition.ndim() == 1, "the condition must be a vector, but has the shape {:?}", condition.shape());
    let kept = condition.nonzero()?.flatten().to_device(call.device())?;
    Ok(match call.find_int("axis")? {
        Some(&given) => x.index_select(axis(given, x.ndim())?, &kept)?,
        None => x.reshape([x.numel()])?.index_select(0, &kept)?,
    })
}
