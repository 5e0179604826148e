//! Adding by indices, with the work shared out so that no two threads add to one element.

use super::indices::paired;
use super::{ReducedAxes, Tensor, reduce, topk};
use crate::layout::around_axis;
use crate::plan::{Plan, Reduction, ScatterAdd, Sharing};
use crate::{DType, Result};

/// Adds to a table that is open for writing. All three have the axes of `Indexed`.
pub(super) fn add_list(table: &Tensor, index: &Tensor, list: &Tensor) -> Result<()> {
    let run = |table: &Tensor, index: &Tensor, sharing: Sharing<'_>| {
        table.backend().run(&Plan::ScatterAdd(ScatterAdd { operands: paired(table, index, list)?, sharing }))
    };
    let dtype = table.dtype();
    let shape = around_axis(table.shape(), 1);
    let total = if dtype.is_float() { dtype.computed_in() } else { dtype };
    let width = table.backend().work_items_to_fill();
    match parts_for_adding(shape, list.shape()[1], dtype, width) {
        Some(1) if total == dtype => run(table, index, Sharing::Parts(1)),
        Some(parts) => {
            let copies = Tensor::zeros_unchecked(&[parts, shape[0], shape[1], shape[2]], total, table.device());
            run(&copies.select_unchecked(0, 0), index, Sharing::Parts(parts))?;
            let terms = if dtype.is_float() { total } else { DType::U64 };
            let over = ReducedAxes::new(copies.shape(), &[0], false);
            let sums = reduce(&copies.cast(terms), &over, Reduction::Sum, 1.0, terms)?;
            table.cast(total).add_unchecked(&sums.cast(total)).cast(dtype).dense()?.write_into(table.stored()?)
        }
        None => {
            let keys = if u32::try_from(shape[1]).is_ok() { index.cast(DType::U32) } else { index.clone() };
            let (sorted, order) = topk(&keys, keys.shape()[1], 1, false)?;
            run(table, &sorted, Sharing::Sorted { order: order.stored()?.buffer })
        }
    }
}

/// Into how many parts to deal `count` additions along each line of a table, or `None` to sort them instead.
///
/// Each part has its own copy of the table, so together they are kept no larger than the list. f16 and bf16 are too
/// narrow to add in, so they need a copy in any case. `gpu_items` is as `Backend::work_items_to_fill` gives it.
///
/// A walk rounds an element once for each addition to it. So a GPU sorts floats whose walks would be long, and a CPU's
/// kernel sums crowded places apart.
fn parts_for_adding(
    [outer, size, inner]: [usize; 3],
    count: usize,
    dtype: DType,
    gpu_items: Option<usize>,
) -> Option<usize> {
    /// Steps that are too few to be worth sharing out on a GPU and on a CPU, and too many for one work-item of a GPU.
    const GPU_STEPS: usize = 32;
    const CPU_STEPS: usize = 4096;
    const LONG_WALK: usize = 512;
    if dtype.is_float() && dtype != dtype.computed_in() && size > 4 * count.max(GPU_STEPS) {
        return None;
    }
    let Some(items) = gpu_items else {
        let steps = if dtype.is_float() && count >= 2 * CPU_STEPS { 2 * LONG_WALK } else { CPU_STEPS };
        return Some((count / steps.max(16 * size)).max(1));
    };
    // Beyond what fills the device, parts only keep walks short.
    let lines = outer * inner;
    let wanted = (items / (outer * inner)).max(count / LONG_WALK);
    let parts = wanted.min(count / GPU_STEPS.max(size)).max(1);
    let fills = lines * parts >= items && (count / parts <= 4 * LONG_WALK || !dtype.is_float());
    (count / parts <= 2 * LONG_WALK || fills).then_some(parts)
}
