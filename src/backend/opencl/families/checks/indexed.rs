//! The checks of the kernels that take or give indices.

use super::{Tolerance, compare, once, small_numbers};
use crate::backend::opencl::Runtime;
use crate::plan::{Compact, Indexed, Plan, ScatterAdd, Sharing, Strided};
use crate::{DType, Result};

/// An index `[1, count, 1]` as one for each element of a list.
fn for_each_element<'a>(index: Strided<'a>, list_shape: &[usize]) -> Strided<'a> {
    Strided { layout: index.layout.broadcast_to(list_shape), ..index }
}

/// A gather or a scatter that moves `unit` bytes at a time.
pub(crate) fn copy(runtime: &Runtime, name: &'static str, gathers: bool, unit: usize) -> Result<()> {
    const ROWS: usize = 211;
    const PICKED: usize = 190;
    once(runtime, name, unit, || {
        let dtype = [DType::I8, DType::I16, DType::I32, DType::I64, DType::I64][unit.ilog2() as usize];
        let row = 3 * unit / dtype.size();
        let picks = Vec::from_iter((0..PICKED).map(|place| (place * 37 % ROWS) as f32));
        compare(runtime, name, Tolerance::EXACT, |side| {
            let table = side.numbers(&[2, ROWS, row], dtype, 0)?;
            let list = side.numbers(&[2, PICKED, row], dtype, 1)?;
            let index = side.array(&picks, &[1, PICKED, 1], DType::I64)?;
            let index = for_each_element(index.strided(), &[2, PICKED, row]);
            let operands = Indexed { table: table.strided(), index, list: list.strided() };
            side.run(if gathers { Plan::Gather(operands) } else { Plan::Scatter(operands) })?;
            side.read(&[&table, &list])
        })
    })
}

/// The indices come in runs that are long enough to hold whole chunks. For the sorted kernel, the device gets them
/// sorted. Plain Rust always gets them unsorted, and a float table in the type that sums are computed in.
pub(crate) fn scatter_add(runtime: &Runtime, plan: &ScatterAdd<'_>) -> Result<()> {
    const COUNT: usize = 330;
    const RUN: usize = 70;
    let from = plan.operands.list.dtype;
    let to = plan.operands.table.dtype;
    let is_sorted = matches!(plan.sharing, Sharing::Sorted { .. });
    once(runtime, "scatter_add", (from, to, is_sorted), || {
        let sorted_bins = Vec::from_iter((0..COUNT).map(|place| (place / RUN) as f32));
        let origins = Vec::from_iter((0..COUNT).map(|place| (place * 37 % COUNT) as f32));
        let mut bins = vec![0.0; COUNT];
        origins.iter().zip(&sorted_bins).for_each(|(&origin, &bin)| bins[origin as usize] = bin);
        compare(runtime, "scatter_add", Tolerance::EXACT, |side| {
            let takes_sorted = is_sorted && side.is_device;
            let table_dtype = if to.is_float() && !takes_sorted { to.computed_in() } else { to };
            let table = side.numbers(&[1, 6, 3], table_dtype, 0)?;
            let list = side.numbers(&[1, COUNT, 3], from, 1)?;
            let index = side.array(if takes_sorted { &sorted_bins } else { &bins }, &[1, COUNT, 1], DType::I64)?;
            let order = side.array(&origins, &[1, COUNT, 1], DType::I64)?;
            let index = for_each_element(index.strided(), &[1, COUNT, 3]);
            let operands = Indexed { table: table.strided(), index, list: list.strided() };
            let sharing = if takes_sorted { Sharing::Sorted { order: &order.buffer } } else { Sharing::Parts(1) };
            side.run(Plan::ScatterAdd(ScatterAdd { operands, sharing }))?;
            side.read(&[&table])
        })
    })
}

/// Counts the true elements of a whole tile and a partial one, and then lists them.
pub(crate) fn compact(runtime: &Runtime) -> Result<()> {
    const LENGTH: usize = Compact::TILE + 901;
    once(runtime, "nonzero", (), || {
        let numbers = small_numbers(LENGTH, 0);
        let true_before = |end: usize| numbers[..end].iter().filter(|&&number| number > 0.0).count();
        compare(runtime, "nonzero", Tolerance::EXACT, |side| {
            let mask = side.array(&numbers, &[LENGTH], DType::Bool)?;
            let counts = side.blank(&[2], DType::I64)?;
            let counting = Compact { mask: &mask.buffer, length: LENGTH, ends: None, output: &counts.buffer };
            side.run(Plan::Compact(counting))?;
            let ends = side.array(&[Compact::TILE, LENGTH].map(|end| true_before(end) as f32), &[2], DType::I64)?;
            let positions = side.blank(&[true_before(LENGTH)], DType::I64)?;
            side.run(Plan::Compact(Compact { ends: Some(&ends.buffer), output: &positions.buffer, ..counting }))?;
            side.read(&[&counts, &positions])
        })
    })
}
