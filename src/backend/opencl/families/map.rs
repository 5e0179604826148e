//! Launches `kernels/map/map.cl`, or `kernels/map/transpose.cl` for a plain transposing copy.

use smallvec::SmallVec;

use super::checks;
use super::common::{bits_type, define, group_size, is_gpu, transpose_square, vector_bytes};
use super::fused::pairs::Pairs;
use super::fused::space::{self, Access, Axes, Axis, Space, Tiling};
use super::fused::{self, CACHED_VECTORS, Cached, Key, WORTH_SPECIALISING};
use super::general::{self, Interpreter};
use crate::Result;
use crate::backend::Backend;
use crate::backend::opencl::{Arg, KernelStyle, Readiness, Runtime};
use crate::layout::Layout;
use crate::plan::{Fused, Map};

const MAP: &str = include_str!("../../../../kernels/map/map.cl");
const TRANSPOSE: &str = include_str!("../../../../kernels/map/transpose.cl");

/// Elements in a tile of the CPU style: enough to repay handing it to a thread.
const CPU_TILE: usize = 1 << 15;
/// The shortest side that is worth transposing in tiles.
const LEAST_SIDE: usize = 16;

pub(super) fn run(runtime: &Runtime, plan: &Map<'_>) -> Result<()> {
    run_in_best_form(runtime, plan, true)
}

/// For a map that stands in for a part of another kernel. That kernel earns a program, so the map need not.
pub(super) fn run_without_earning(runtime: &Runtime, plan: &Map<'_>) -> Result<()> {
    run_in_best_form(runtime, plan, false)
}

fn run_in_best_form(runtime: &Runtime, plan: &Map<'_>, earns: bool) -> Result<()> {
    let Map { fused, outputs } = plan;
    let loaded = fused.inputs.iter().filter(|input| input.buffer.is_some()).map(|input| input.dtype);
    let stored = loaded.chain(outputs.iter().map(|output| output.dtype));
    let (mut space, reads_transposed) = space_of(plan, fused::vector_width(runtime, stored));
    let is_copy = fused.as_stored().is_some() && outputs.len() == 1;
    let shorter_side = space.rows[0].size.min(space.columns[0].size);
    let is_large = fused.numel() >= WORTH_SPECIALISING && shorter_side >= LEAST_SIDE;
    let transposes = reads_transposed && is_copy && is_large;
    let side = if is_gpu(runtime) { 32 } else { 64 };
    if transposes {
        space.width = 1;
    }

    let may_cache = !is_gpu(runtime) && !transposes && fused.numel() >= WORTH_SPECIALISING;
    let (cached, period) = if may_cache { what_to_cache(fused, &space) } else { (Cached::default(), None) };
    space.period = period.unwrap_or(CACHED_VECTORS);

    let key = (Key::new(runtime, fused, &space, 0).caching(cached), transposes);
    let name = if transposes { "transpose" } else { "map" };
    let source = || {
        let mut source = key.0.source(name, true);
        source.needs_registers = transposes;
        if transposes {
            let bytes = outputs[0].dtype.size();
            define(&mut source.text, "BITS", bits_type(bytes));
            define(&mut source.text, "SIDE", side);
            if !is_gpu(runtime) {
                let square = (vector_bytes(runtime.info()) / bytes).min(16);
                source.text += &transpose_square(square, "BITS", bytes);
            }
        }
        source.text += if transposes { TRANSPOSE } else { MAP };
        source
    };
    let readiness = match earns {
        true => runtime.own_program(&key, || general::stakes_of_map(runtime, fused), source),
        false => runtime.built(&key).map_or(Readiness::NotYet, Readiness::Ready),
    };
    let program = match readiness {
        Readiness::Ready(program) => program,
        Readiness::NotYet if run_general(runtime, plan)? => return Ok(()),
        _ => runtime.program(&key, source)?,
    };
    if transposes {
        checks::storage::transpose(runtime, outputs[0].dtype, WORTH_SPECIALISING)?;
    }
    let kernel = program.kernel(name)?;
    let tiling = match (runtime.style(), group_size(kernel)) {
        (KernelStyle::Cpu, _) if transposes => Tiling { rows: side, vectors: side, across: 1, group_size: 1 },
        (_, group_size) if transposes => Tiling { rows: side, vectors: side, across: 1, group_size },
        (KernelStyle::Cpu, _) if reads_transposed => cpu_tiling(&space, 64),
        (KernelStyle::Cpu, _) if cached.inputs() != 0 && period.is_none() => {
            cpu_tiling(&space, CACHED_VECTORS * space.width)
        }
        (KernelStyle::Cpu, _) => cpu_tiling(&space, CPU_TILE),
        (_, group_size) => gpu_tiling(&space, reads_transposed, group_size),
    };

    let packed = key.0.space_argument(runtime, fused, &space, tiling, None)?;
    let mut args = SmallVec::<[Arg<'_>; 8]>::new();
    args.push(packed.arg());
    args.extend(fused::input_args(fused).chain(outputs.iter().map(|output| Arg::Buffer(output.buffer))));
    let written = outputs.iter().map(|output| output.layout.numel() * output.dtype.size()).sum();
    runtime.launch(kernel, &args, fused::grid(&space, tiling), fused::cost(fused, written, 0).in_place(true))
}

/// Says whether the general kernel took the plan.
fn run_general(runtime: &Runtime, plan: &Map<'_>) -> Result<bool> {
    let (space, reads_transposed) = space_of(plan, general::width(runtime));
    if !Interpreter::takes(&space) {
        return Ok(false);
    }
    let Some(interpreter) = Interpreter::of(runtime, &plan.fused)? else { return Ok(false) };
    let tiling = match runtime.style() {
        KernelStyle::Cpu => cpu_tiling(&space, if reads_transposed { 64 } else { CPU_TILE }),
        KernelStyle::Gpu => gpu_tiling(&space, reads_transposed, interpreter.group_size),
    };
    interpreter.launch(runtime, plan, &space, tiling).map(|()| true)
}

/// Also says whether an input is transposed. The axis along which it lies is then the innermost row, so that a tile
/// uses whole cache lines.
fn space_of(Map { fused, outputs }: &Map<'_>, width: usize) -> (Space, bool) {
    let layouts: SmallVec<[&Layout; 4]> =
        fused.inputs.iter().map(|input| input.layout).chain(outputs.iter().map(|output| &output.layout)).collect();
    let mut space = arrange(fused, &layouts, width);
    let mut loaded = (0..fused.inputs.len()).filter(|&input| fused.inputs[input].buffer.is_some());
    let transposed_axis = loaded.find_map(|input| transposed_axis(&space, input));
    if let Some(axis) = transposed_axis {
        space.rows[..=axis].rotate_right(1);
    }
    (space, transposed_axis.is_some())
}

/// For a gathered input, the first axis of the rows along which it has nearer neighbours than along the columns.
fn transposed_axis(space: &Space, input: usize) -> Option<usize> {
    if space.access(input) != Access::Gathered {
        return None;
    }
    let stride = |axis: &Axis| axis.strides[input].unsigned_abs();
    let nearer = 1..stride(&space.columns[0]);
    space.rows.iter().position(|axis| axis.size > 1 && nearer.contains(&stride(axis)))
}

/// The columns are the output's innermost axis, and more axes if that one cannot fill a vector.
fn arrange(fused: &Fused<'_>, layouts: &[&Layout], width: usize) -> Space {
    let output = layouts[layouts.len() - 1];
    let mut rows = space::merge(layouts, output.memory_order().into_iter());
    let wasteful =
        |columns: usize| columns < 4 * width && !columns.is_multiple_of(width) && output.numel() >= WORTH_SPECIALISING;
    // The pairs of `rope` are worth whole vectors at any size, since decoding rotates only small tensors.
    let swaps_pairs = rows.first().is_some_and(|axis| axis.size == 2 && axis.strides.contains(&-1));
    let mut taken = rows.len().min(if swaps_pairs { 2 } else { 1 });
    while taken < rows.len() && wasteful(space::count(&rows[..taken])) {
        taken += 1;
    }
    let columns: Axes = rows.drain(..taken).collect();
    Space::new(fused, layouts, rows, columns, width)
}

/// Chooses what to cache of the gathered inputs.
///
/// If the columns have short inner axes, as the three colours of an image are, then the pattern of a vector's lanes
/// repeats along a row. This then also gives the period, in vectors. Otherwise it caches the inputs that are the same
/// in row after row.
fn what_to_cache(fused: &Fused<'_>, space: &Space) -> (Cached, Option<usize>) {
    const LEAST_READS: usize = 8;
    if Pairs::of(space).is_some() {
        return (Cached::default(), None);
    }
    let is_gathered = |&input: &usize| {
        let is_loaded = fused.inputs[input].buffer.is_some() && !fused.expression.moves_input(input);
        is_loaded && space.access(input) == Access::Gathered
    };
    let gathered = || (0..fused.inputs.len()).filter(is_gathered);
    let bit = |input: usize| 1u32 << input;
    let broadcast_along = |axis: &Axis| -> u32 {
        gathered().filter(|&input| axis.size >= LEAST_READS && axis.strides[input] == 0).map(bit).sum()
    };

    let (outermost, inner) = space.columns.split_last().expect("a space has columns");
    let length = space::count(inner);
    // `lcm(length, width) / width`, since the width is a power of two.
    let period = length >> length.trailing_zeros().min(space.width.ilog2());
    if inner.is_empty() || period > CACHED_VECTORS {
        return (Cached { values: broadcast_along(&space.rows[0]), offsets: 0 }, None);
    }
    let values = broadcast_along(outermost);
    let offsets = gathered().map(bit).sum::<u32>() & !values;
    (Cached { values, offsets }, Some(period))
}

fn cpu_tiling(space: &Space, most_columns: usize) -> Tiling {
    let vectors = space.vector_count().min(most_columns / space.width);
    let rows = (CPU_TILE / (vectors * space.width)).min(space.row_count());
    Tiling { rows, vectors, across: 1, group_size: 1 }
}

fn gpu_tiling(space: &Space, reads_transposed: bool, group_size: usize) -> Tiling {
    let rows = space.row_count();
    let vectors = space.vector_count();
    // A warp of four vectors by eight rows covers whole 32-byte sectors in both directions. With no transposed input,
    // the whole group lies along one row, unless too much of it would hang over the row's end.
    let suited = if reads_transposed {
        4
    } else if vectors >= 8 * group_size {
        group_size
    } else {
        32
    };
    let across = suited.min(vectors.next_power_of_two()).max(group_size / rows.next_power_of_two()).min(group_size);
    Tiling { rows: group_size / across, vectors: across, across, group_size }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Expression;

    #[test]
    fn rope_of_neighbours_fills_its_vectors_and_gathers_nothing() {
        // One token's queries: 8 heads of 32 pairs.
        let x = Layout::contiguous(&[8, 32, 2]);
        let swapped = x.clone().narrow(2, 1, 2, -1);
        let cosines = Layout::contiguous(&[32, 1]).broadcast_to(&x.shape);
        let fused = Fused { expression: &Expression::default(), shape: &x.shape, inputs: &[], scalars: &[] };
        for width in [4, 16] {
            let space = arrange(&fused, &[&swapped, &cosines, &x], width);
            assert_eq!(Pairs::of(&space), Some(Pairs { swapped: 0b01, doubled: 0b10 }));
            assert_eq!(space.access(2), Access::Dense);
            assert_eq!(space.row_count() * space.vector_count() * width, x.numel());
        }
    }
}
