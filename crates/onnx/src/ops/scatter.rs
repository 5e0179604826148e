//! Writing elements by index.

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Order, Tensor};

use super::arguments::{axis, positions, widened};
use super::gather::{flat_positions, out_of_range, positions_of_input, with_indices};
use super::{Operator, op};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] =
    &[op("Scatter", scatter_elements), op("ScatterElements", scatter_elements), op("ScatterND", scatter_nd)];

#[derive(Clone, Copy)]
enum Reduction {
    Replace,
    Add,
    /// Of the element that was there and of its updates.
    Mean,
    /// One that cltensor has no scatter for.
    Other(Combine),
}

type Combine = fn(&Tensor, &Tensor) -> cltensor::Result<Tensor>;

fn reduction(call: &Call<'_>) -> Result<Reduction> {
    let choices = [
        ("none", Reduction::Replace),
        ("add", Reduction::Add),
        ("mean", Reduction::Mean),
        ("mul", Reduction::Other(|x, y| x.try_mul(y))),
        ("max", Reduction::Other(|x, y| x.maximum(y))),
        ("min", Reduction::Other(|x, y| x.minimum(y))),
    ];
    call.choice("reduction", &choices)
}

fn scatter_elements(call: &Call<'_>) -> Result<Tensor> {
    let mut x = call.input(0)?.clone();
    let axis = axis(call.int("axis", 0)?, x.ndim())?;
    let size = x.shape()[axis];
    let updates = call.input(2)?;
    let shape = call.peek(1)?.shape();
    let fits = updates.shape() == shape && shape.len() == x.ndim();
    ensure!(fits, "the indices {shape:?} and the updates {:?} do not suit the data {:?}", updates.shape(), x.shape());
    match reduction(call)? {
        Reduction::Replace => with_indices(call, size, |indices| x.scatter_(axis, indices, updates))?,
        Reduction::Add => with_indices(call, size, |indices| x.scatter_add_(axis, indices, updates))?,
        reduction => {
            let indices = call.input(1)?.to_dtype(DType::I64)?;
            let coordinate = |other| if other == axis { Ok(indices.clone()) } else { positions(&indices, other) };
            let coordinates = (0..x.ndim()).map(coordinate).collect::<Result<Vec<_>>>()?;
            let tuples = Tensor::stack(&Tensor::broadcast_tensors(&coordinates)?, -1)?;
            x = scatter_rows(&x, x.ndim(), &flat_positions(&tuples, x.shape())?, updates, reduction)?;
        }
    }
    Ok(x)
}

fn scatter_nd(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let updates = call.input(2)?;
    let shape = call.peek(1)?.shape();
    let (&tuple_len, outer) = shape.split_last().context("the indices have no axes")?;
    let fits = tuple_len <= x.ndim() && updates.shape() == [outer, &x.shape()[tuple_len..]].concat();
    ensure!(fits, "the indices {shape:?} and the updates {:?} do not suit the data {:?}", updates.shape(), x.shape());
    scatter_rows(x, tuple_len, &positions_of_input(call, &x.shape()[..tuple_len])?, updates, reduction(call)?)
}

/// Scatters into `x` as a matrix, whose rows are its first `indexed_axes` axes.
fn scatter_rows(
    x: &Tensor,
    indexed_axes: usize,
    rows: &Tensor,
    updates: &Tensor,
    reduction: Reduction,
) -> Result<Tensor> {
    let (indexed, inner) = x.shape().split_at(indexed_axes);
    let width = inner.iter().product();
    let mut table = x.reshape([indexed.iter().product(), width])?;
    let rows = rows.reshape([rows.numel()])?;
    let updates = updates.reshape([rows.numel(), width])?;
    let refused = |error| out_of_range(error, indexed);
    match reduction {
        Reduction::Replace => table.index_copy_(0, &rows, &updates).map_err(refused)?,
        Reduction::Add => table.index_add_(0, &rows, &updates).map_err(refused)?,
        Reduction::Mean => {
            let wide = |x: &Tensor| if x.dtype().is_float() { widened(x) } else { Ok(x.to_dtype(DType::I64)?) };
            let mut sums = wide(&table)?;
            sums.index_add_(0, &rows, wide(&updates)?).map_err(refused)?;
            let mut counts = Tensor::ones([table.size(0)?, 1], DType::I64, x.device())?;
            counts.index_add_(0, &rows, 1)?;
            let means = if x.dtype().is_float() { sums.try_div(counts)? } else { sums.floor_divide(counts)? };
            table = means.to_dtype(x.dtype())?;
        }
        Reduction::Other(combine) => {
            let (rows, order) = rows.sort(0, Order::Ascending)?;
            let old = table.index_select(0, &rows).map_err(refused)?;
            let totals = totals_of_runs(&rows, updates.index_select(0, &order)?, combine)?;
            table.index_copy_(0, &rows, combine(&old, &totals)?)?;
        }
    }
    Ok(table.reshape(x.shape())?)
}

/// For each of the sorted `keys`, the combination of all the rows of `values` that have that key.
///
/// It is a segmented scan by doubling, so the order is the same on every run.
fn totals_of_runs(keys: &Tensor, mut values: Tensor, combine: Combine) -> Result<Tensor> {
    let count = keys.numel();
    let mut distance = 1;
    while distance < count {
        let earlier_values = values.narrow(0, 0, count - distance)?.pad(0, distance, 0, 1)?;
        let earlier_keys = keys.narrow(0, 0, count - distance)?.pad(0, distance, 0, -1)?;
        values = earlier_keys.eq(keys)?.unsqueeze(1)?.where_cond(combine(&earlier_values, &values)?, &values)?;
        values.eval()?;
        distance *= 2;
    }
    let last_of_run = keys.searchsorted(keys, cltensor::Side::Right)?.try_sub(1)?;
    Ok(values.index_select(0, &last_of_run)?)
}
