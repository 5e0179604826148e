//! Launches `kernels/map/map.cl`, or `kernels/map/transpose.cl` for a plain transposing copy.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::checks;
use super::common::{bits_type, define, group_size};
use super::fused::space::{self, Access, Axes, Axis, Space, Tiling};
use super::fused::{self, KEPT_VECTORS, Kept, Key, WORTH_SPECIALISING};
use crate::Result;
use crate::backend::opencl::{Arg, KernelStyle, Runtime};
use crate::layout::Layout;
use crate::plan::{Fused, Map};

const MAP: &str = include_str!("../../../../kernels/map/map.cl");
const TRANSPOSE: &str = include_str!("../../../../kernels/map/transpose.cl");

/// Elements in a tile of the CPU style: enough to repay handing it to a thread.
const CPU_TILE: usize = 1 << 15;
/// The shortest side that is worth transposing in tiles.
const LEAST_SIDE: usize = 16;

pub(super) fn run(runtime: &Runtime, plan: &Map<'_>) -> Result<()> {
    let Map { fused, outputs } = plan;
    let layouts: SmallVec<[&Layout; 4]> =
        fused.inputs.iter().map(|input| input.layout).chain(outputs.iter().map(|output| &output.layout)).collect();
    let loaded = || (0..fused.inputs.len()).filter(|&input| fused.inputs[input].buffer.is_some());
    let stored = loaded().map(|input| fused.inputs[input].dtype).chain(outputs.iter().map(|output| output.dtype));
    let mut space = arrange(fused, &layouts, fused::vector_width(runtime, stored));

    // An input that is read across the grain has its neighbours in the nearest rows, so that a tile uses whole lines.
    let grain = loaded().filter(|&input| space.access(input) == Access::Gathered).find_map(|input| {
        let along_columns = space.columns[0].strides[input].unsigned_abs();
        space
            .rows
            .iter()
            .position(|axis| axis.size > 1 && (1..along_columns).contains(&axis.strides[input].unsigned_abs()))
    });
    if let Some(axis) = grain {
        space.rows[..=axis].rotate_right(1);
    }
    let is_copy = fused.as_stored().is_some() && outputs.len() == 1;
    let large = layouts[0].numel() >= WORTH_SPECIALISING && space.rows[0].size.min(space.columns[0].size) >= LEAST_SIDE;
    let transposes = grain.is_some() && is_copy && large;
    let side = if runtime.style() == KernelStyle::Gpu { 32 } else { 64 };
    if transposes {
        checks::storage::transpose(runtime, outputs[0].dtype, WORTH_SPECIALISING)?;
        space.width = 1;
    }

    let may_keep = runtime.style() == KernelStyle::Cpu && !transposes && fused.numel() >= WORTH_SPECIALISING;
    let (kept, period) = if may_keep { what_to_keep(fused, &space) } else { (Kept::default(), None) };
    space.period = period.unwrap_or(KEPT_VECTORS);

    let key = (Key::new(runtime, fused, &space, 0).keeping(kept), transposes);
    let name = if transposes { "transpose" } else { "map" };
    let program = runtime.program(&key, || {
        let mut source = key.0.source(name, true);
        source.needs_registers = transposes;
        if transposes {
            define(&mut source.text, "BITS", bits_type(outputs[0].dtype.size()));
            define(&mut source.text, "SIDE", side);
        }
        source.text += if transposes { TRANSPOSE } else { MAP };
        source
    })?;
    let kernel = program.kernel(name)?;
    let tiling = match (runtime.style(), group_size(kernel)) {
        (KernelStyle::Cpu, _) if transposes => Tiling { rows: side, vectors: side, across: 1, group_size: 1 },
        (_, group_size) if transposes => Tiling { rows: side, vectors: side, across: 1, group_size },
        (KernelStyle::Cpu, _) if grain.is_some() => cpu_tiling(&space, 64),
        (KernelStyle::Cpu, _) if kept.inputs() != 0 && period.is_none() => {
            cpu_tiling(&space, KEPT_VECTORS * space.width)
        }
        (KernelStyle::Cpu, _) => cpu_tiling(&space, CPU_TILE),
        (_, group_size) => gpu_tiling(&space, grain.is_some(), group_size),
    };

    let packed = key.0.space_argument(runtime, fused, &space, tiling, None)?;
    let mut args = SmallVec::<[Arg<'_>; 8]>::new();
    args.push(packed.arg());
    args.extend(fused::input_args(fused).chain(outputs.iter().map(|output| Arg::Buffer(output.buffer))));
    let written = outputs.iter().map(|output| output.layout.numel() * output.dtype.size()).sum();
    runtime.launch(kernel, &args, fused::grid(&space, tiling), fused::cost(fused, written, 0).in_place(true))
}

/// The columns are the output's innermost axis, and more axes if that one cannot fill a vector.
fn arrange(fused: &Fused<'_>, layouts: &[&Layout], width: usize) -> Space {
    let output = layouts[layouts.len() - 1];
    let mut order: SmallVec<[usize; 4]> = (0..output.shape.len()).collect();
    order.sort_by_key(|&axis| Reverse(output.strides[axis].unsigned_abs()));
    let mut rows = space::merge(layouts, order.into_iter());
    let wasteful =
        |columns: usize| columns < 4 * width && !columns.is_multiple_of(width) && output.numel() >= WORTH_SPECIALISING;
    let mut taken = rows.len().min(1);
    while taken < rows.len() && wasteful(space::count(&rows[..taken])) {
        taken += 1;
    }
    let columns: Axes = rows.drain(..taken).collect();
    Space::new(fused, layouts, rows, columns, width)
}

/// What to keep of the inputs that are scattered along the columns. If the columns have short inner axes, their pattern
/// starts again after the number of vectors given. Otherwise it keeps those that are the same in row after row.
fn what_to_keep(fused: &Fused<'_>, space: &Space) -> (Kept, Option<usize>) {
    const LEAST_READS: usize = 8;
    let scattered = |condition: &dyn Fn(usize) -> bool| -> u32 {
        let is_loaded = |input: usize| fused.inputs[input].buffer.is_some() && !fused.expression.moves_input(input);
        let inputs =
            (0..fused.inputs.len()).filter(|&input| is_loaded(input) && space.access(input) == Access::Gathered);
        inputs.filter(|&input| condition(input)).map(|input| 1 << input).sum()
    };
    let repeated_along = |axis: &Axis| scattered(&|input| axis.size >= LEAST_READS && axis.strides[input] == 0);
    let (outermost, inner) = space.columns.split_last().expect("a space has columns");
    let length = space::count(inner);
    let period = length >> length.trailing_zeros().min(space.width.ilog2());
    if inner.is_empty() || period > KEPT_VECTORS {
        return (Kept { values: repeated_along(&space.rows[0]), patterns: 0 }, None);
    }
    let values = repeated_along(outermost);
    (Kept { values, patterns: scattered(&|_| true) & !values }, Some(period))
}

fn cpu_tiling(space: &Space, most_columns: usize) -> Tiling {
    let vectors = space.vector_count().min(most_columns / space.width);
    let rows = (CPU_TILE / (vectors * space.width)).min(space.row_count());
    Tiling { rows, vectors, across: 1, group_size: 1 }
}

fn gpu_tiling(space: &Space, across_the_grain: bool, group_size: usize) -> Tiling {
    let rows = space.row_count();
    let vectors = space.vector_count();
    // Four vectors by eight rows make whole 32-byte sectors for a warp both ways. Otherwise a group stands abreast,
    // unless too much of it would hang over the end of each row.
    let suited = if across_the_grain {
        4
    } else if vectors >= 8 * group_size {
        group_size
    } else {
        32
    };
    let across = suited.min(vectors.next_power_of_two()).max(group_size / rows.next_power_of_two()).min(group_size);
    Tiling { rows: group_size / across, vectors: across, across, group_size }
}
