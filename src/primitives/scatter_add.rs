//! Scatter-add with no atomics, so that every dtype works and a sum is the same in every run.
//!
//! No two threads may add to one element. There are two ways to ensure that:
//!
//! - *Privatisation*: the list is split into parts, and each part adds to its own copy of the table. The copies are
//!   then summed. One work-item walks through each line of each part.
//! - *Sorting* the indices, which makes the additions to each element one run.

use super::indices::scatter_operands;
use super::{ReducedAxes, Tensor, reduce, topk};
use crate::layout::around_axis;
use crate::plan::{Plan, Reduction, ScatterAdd, Sharing};
use crate::{DType, Result};

/// A part with fewer additions in a line is not worth its copy of the table.
const MIN_GPU_PART: usize = 32;
const MIN_CPU_PART: usize = 4096;
/// The additions that one work-item of a GPU should walk through.
const GPU_WALK: usize = 512;

/// Adds a list to a table that has been prepared for the write. All three tensors have the three axes of `Indexed`.
pub(super) fn scatter_add(table: &Tensor, index: &Tensor, list: &Tensor) -> Result<()> {
    let gpu_items = table.backend().work_items_to_fill();
    if table.backend().is_warming_up() {
        try_other_ways(table, index, list, gpu_items.is_some())?;
    }
    let copies = private_copies(around_axis(table.shape(), 1), list.shape()[1], table.dtype(), gpu_items);
    add_by(copies, table, index, list)
}

/// Runs the ways that other sizes would choose, on small tensors of the same dtypes.
fn try_other_ways(table: &Tensor, index: &Tensor, list: &Tensor, is_gpu: bool) -> Result<()> {
    let small = |like: &Tensor| Tensor::zeros_unchecked(&[1, 2, 2], like.dtype(), like.device()).dense();
    let may_sort = is_gpu || table.dtype() != table.dtype().computed_in();
    for copies in [Some(1), Some(2), None].into_iter().filter(|copies| copies.is_some() || may_sort) {
        add_by(copies, &small(table)?, &small(index)?, &small(list)?)?;
    }
    Ok(())
}

/// `copies` is as [`private_copies`] gives it.
fn add_by(copies: Option<usize>, table: &Tensor, index: &Tensor, list: &Tensor) -> Result<()> {
    let run = |table: &Tensor, index: &Tensor, sharing: Sharing<'_>| {
        let operands = scatter_operands(table, index, list)?;
        table.backend().run(&Plan::ScatterAdd(ScatterAdd { operands, sharing }))
    };
    let dtype = table.dtype();
    let sum_dtype = if dtype.is_float() { dtype.computed_in() } else { dtype };
    let [outer, size, inner] = around_axis(table.shape(), 1);
    match copies {
        Some(1) if sum_dtype == dtype => run(table, index, Sharing::Parts(1)),
        Some(parts) => {
            let mut copies = Tensor::zeros_unchecked(&[parts, outer, size, inner], sum_dtype, table.device());
            copies.make_unique()?;
            run(&copies.select_unchecked(0, 0), index, Sharing::Parts(parts))?;
            // A reduction sums integers as u64.
            let reduced_dtype = if dtype.is_float() { sum_dtype } else { DType::U64 };
            let over_copies = ReducedAxes::new(copies.shape(), &[0], false);
            let sums = reduce(&copies.cast(reduced_dtype), &over_copies, Reduction::Sum, 1.0, reduced_dtype)?;
            let updated = table.cast(sum_dtype).add_unchecked(&sums.cast(sum_dtype)).cast(dtype).dense()?;
            updated.write_into(table.stored()?)
        }
        None => {
            let keys = if u32::try_from(size).is_ok() { index.cast(DType::U32) } else { index.clone() };
            let (sorted, order) = topk(&keys, keys.shape()[1], 1, false)?;
            run(table, &sorted, Sharing::Sorted { order: order.stored()?.buffer })
        }
    }
}

/// How many private copies of a table to use for `count` additions along each line, or `None` to sort instead.
///
/// Together the copies are no larger than the list. `gpu_items` is as `Backend::work_items_to_fill` gives it.
///
/// A walk rounds a float once for each addition to it. So a GPU sorts floats whose walks would be long. A CPU need not,
/// since its kernel keeps compensated sums for the elements that get many additions.
fn private_copies(
    [outer, size, inner]: [usize; 3],
    count: usize,
    dtype: DType,
    gpu_items: Option<usize>,
) -> Option<usize> {
    // f16 and bf16 are too narrow to add in, so even one part needs a copy, in f32. For a short list that is not worth
    // it.
    let always_needs_copy = dtype.is_float() && dtype != dtype.computed_in();
    if always_needs_copy && size > 4 * count.max(MIN_GPU_PART) {
        return None;
    }
    let Some(gpu_items) = gpu_items else {
        let is_long_float_sum = dtype.is_float() && count >= 2 * MIN_CPU_PART;
        let part_length = if is_long_float_sum { 2 * GPU_WALK } else { MIN_CPU_PART };
        return Some((count / part_length.max(16 * size)).max(1));
    };

    // Enough parts to fill the device, or more to keep the walks short.
    let lines = outer * inner;
    let wanted = (gpu_items / lines).max(count / GPU_WALK);
    let parts = wanted.min(count / MIN_GPU_PART.max(size)).max(1);
    let walk = count / parts;
    let fills_device = lines * parts >= gpu_items;
    let is_accurate = walk <= 4 * GPU_WALK || !dtype.is_float();
    (walk <= 2 * GPU_WALK || (fills_device && is_accurate)).then_some(parts)
}
