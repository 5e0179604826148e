//! Launches `kernels/reduce/reduce.cl`, tiled so that any shape fills the device.

use std::sync::Arc;

use smallvec::SmallVec;

use super::checks;
use super::common::{self, GROUP_REDUCE, GROUP_SIZE, define, sub_groups};
use super::fused::space::{self, Space, Tiling, Totals};
use super::fused::{self, Key, WORTH_SPECIALISING};
use super::prologue::{self, Form};
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Cost, Grid, KernelStyle, Program, ProgramSource, Runtime, dtype_token};
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::plan::{Expression, Fused, Input, Reduce, Reduction};
use crate::{DType, Result, Scalar, Specialize};

const STATE: &str = include_str!("../../../../kernels/reduce/state.cl");
const REDUCE: &str = include_str!("../../../../kernels/reduce/reduce.cl");

/// The largest `State`: two 64-bit fields.
const STATE_BYTES: usize = 16;
/// The elements in a tile of the CPU style.
const CPU_TILE: usize = 1 << 16;
/// The most vectors across such a tile when each column gives a result.
const STRIP: usize = 64;
/// A GPU is full with this many work-groups for each core.
const GROUPS_PER_CORE: usize = 16;
/// The vectors that a GPU's work-item folds. Fewer would not repay combining the work-items' states, and more would
/// leave a long launch with no short pieces to be cut into.
const STEPS: std::ops::RangeInclusive<usize> = 8..=1024;

/// How a reduction lies in a space. The order of its operations depends on nothing else, but for the size of a work-group.
#[derive(Clone, Copy)]
struct Arrangement {
    rows: usize,
    columns: usize,
    width: usize,
    /// Whether the columns are the reduced axes.
    along_columns: bool,
}

pub(super) fn run(runtime: &Runtime, plan: &Reduce<'_>) -> Result<()> {
    let fused = &plan.fused;
    let output_layout = plan.output_layout();
    let layouts: SmallVec<[&Layout; 4]> =
        fused.inputs.iter().map(|input| input.layout).chain([&output_layout]).collect();
    let (space, along_columns) = arrange(runtime, plan, &layouts);
    let key = Key::new(runtime, fused, &space, 2).returning();
    let own = || program(runtime, plan, &key, along_columns);
    if key.is_plain_load() || !prologue::fits_scratch(runtime, fused) {
        return launch(runtime, plan, &space, &key, along_columns, &*own()?);
    }

    let columns = space::count(&space.columns);
    let arrangement = Arrangement { rows: space.row_count(), columns, width: space.width, along_columns };
    let fixed = || fixed_program(runtime, plan, arrangement);
    let source = || source(&key, plan, along_columns);
    match prologue::choose(runtime, fused, program_key(plan, &key, along_columns), source, own, fixed)? {
        Form::Own(program) => launch(runtime, plan, &space, &key, along_columns, &program),
        Form::Stored(storing) => {
            let scratch = storing.store_in_scratch(runtime, fused, matrix_layout(plan, along_columns))?;
            over_matrix(runtime, plan, &scratch, arrangement, |plan, space, key| {
                launch(runtime, plan, space, key, along_columns, &*program(runtime, plan, key, along_columns)?)
            })
        }
    }
}

/// Builds the fixed programs that the same reduction takes at any size.
pub(super) fn build_for_any_size(runtime: &Runtime, plan: &Reduce<'_>) -> Result<()> {
    let usual_width = vector_width(runtime, plan);
    let widths: &[usize] = match (runtime.style(), runtime.specialize()) {
        (KernelStyle::Cpu, _) => &[usual_width],
        // For the fixed set. The width follows the widest dtype that an expression loads.
        (KernelStyle::Gpu, Specialize::Never) => &[1, 2, 4, 8, 16],
        (KernelStyle::Gpu, _) => &[usual_width, 1],
    };
    for &width in widths {
        for along_columns in [true, false] {
            fixed_program(runtime, plan, Arrangement { rows: 2, columns: 2, width, along_columns })?;
        }
    }
    Ok(())
}

fn program_key(plan: &Reduce<'_>, key: &Key, along_columns: bool) -> (Key, Reduction, DType, bool) {
    (key.clone(), plan.reduction, plan.dtype, along_columns)
}

fn program(runtime: &Runtime, plan: &Reduce<'_>, key: &Key, along_columns: bool) -> Result<Arc<Program>> {
    let check = |sub_groups| checks::rows::reduce(runtime, plan, along_columns, sub_groups);
    sub_groups::program(runtime, program_key(plan, key, along_columns), check, || source(key, plan, along_columns))
}

/// The program that reduces the plan's values once they are stored as a matrix.
fn fixed_program(runtime: &Runtime, plan: &Reduce<'_>, arrangement: Arrangement) -> Result<Arc<Program>> {
    // Nothing is launched, so any buffer will do.
    over_matrix(runtime, plan, plan.output, arrangement, |plan, _, key| {
        program(runtime, plan, key, arrangement.along_columns)
    })
}

/// Where each value lies in that matrix. The reduced axes keep the order in which the kernel takes them, and the others
/// that of the output.
fn matrix_layout(plan: &Reduce<'_>, along_columns: bool) -> Layout {
    let shape = plan.fused.shape;
    let reduced = plan.axes_by_stride().into_iter().filter(|&axis| plan.reduced[axis]);
    let kept = (0..shape.len()).filter(|&axis| !plan.reduced[axis]);
    let order: Vec<usize> = if along_columns { kept.chain(reduced).collect() } else { reduced.chain(kept).collect() };
    let mut layout = Layout::contiguous(shape);
    let mut stride = 1;
    for axis in order.into_iter().rev() {
        layout.strides[axis] = stride;
        stride *= shape[axis] as isize;
    }
    layout
}

/// Hands `work` the same reduction over a dense matrix, with its space and its key.
fn over_matrix<R>(
    runtime: &Runtime,
    plan: &Reduce<'_>,
    matrix: &Buffer,
    Arrangement { rows, columns, width, along_columns }: Arrangement,
    work: impl FnOnce(&Reduce<'_>, &Space, &Key) -> R,
) -> R {
    let dtype = plan.fused.dtype();
    let layout = Layout::contiguous(&[rows, columns]);
    let inputs = &[Input { buffer: Some(matrix), dtype, layout: &layout }];
    let fused = Fused { expression: &Expression::load(dtype), shape: &layout.shape, inputs, scalars: &[] };
    let plan = Reduce { fused, reduced: &[!along_columns, along_columns], ..*plan };
    let layouts = [&layout, &plan.output_layout()];
    let space = Space::new(&plan.fused, &layouts, space::merge(&layouts, 0..1), space::merge(&layouts, 1..2), width);
    work(&plan, &space, &Key::new(runtime, &plan.fused, &space, 2).returning())
}

fn launch(
    runtime: &Runtime,
    plan: &Reduce<'_>,
    space: &Space,
    key: &Key,
    along_columns: bool,
    program: &Program,
) -> Result<()> {
    let fused = &plan.fused;
    let kernel = program.kernel("reduce")?;

    let tiling = match runtime.style() {
        KernelStyle::Cpu => cpu_tiling(space, along_columns),
        KernelStyle::Gpu => gpu_tiling(space, along_columns, common::group_size(kernel), runtime.info().cores()),
    };
    let rows = space.row_count();
    let columns = space::count(&space.columns);
    let (down, across) = space.tiles(tiling);
    let (results, count, parts) = if along_columns { (rows, columns, across) } else { (columns, rows, down) };
    let word = |number: f64| Scalar::from(number).to_word(fused.expression.result_dtype(0).computed_in());
    let totals = Totals { parts, divisor: word(plan.divisor), count: word(count as f64) };
    let packed = key.space_argument(runtime, fused, space, tiling, Some(totals))?;
    let partials = if parts > 1 { Some(runtime.allocate(results * parts * STATE_BYTES)?) } else { None };
    let output = plan.output;
    let partials = partials.as_ref().unwrap_or(plan.output);

    let mut args = fused::reading_args(&packed, fused, output);
    args.extend([Arg::Buffer(output), Arg::Buffer(partials)]);
    runtime.launch(kernel, &args, fused::grid(space, tiling), fused::cost(fused, results * plan.dtype.size(), 2))?;
    if parts == 1 {
        return Ok(());
    }

    // The second pass combines the partial states of each result.
    let finish = program.kernel("finish")?;
    let (group_size, sharing) = match (runtime.style(), common::group_size(finish)) {
        (KernelStyle::Cpu, group_size) => (group_size.min(16), 1),
        (KernelStyle::Gpu, group_size) => (group_size, parts.div_ceil(4).next_power_of_two().min(group_size)),
    };
    let grid = Grid { groups: (results * sharing).div_ceil(group_size), group_size };
    let cost = Cost::new((results * parts * STATE_BYTES) as u64, 0);
    let sharing_log2 = sharing.ilog2();
    let args = [packed.arg(), Arg::Buffer(output), Arg::Buffer(partials), Arg::value(&sharing_log2)];
    runtime.launch(finish, &args, grid, cost)
}

/// The columns are the reduced axes or the other ones: whichever include the axis with the least stride. Also gives
/// whether they are the reduced ones.
fn arrange(runtime: &Runtime, plan: &Reduce<'_>, layouts: &[&Layout]) -> (Space, bool) {
    let order = plan.axes_by_stride();
    let merged =
        |reduced: bool| space::merge(layouts, order.iter().copied().filter(|&axis| plan.reduced[axis] == reduced));
    let mut along_columns = order.last().is_none_or(|&axis| plan.reduced[axis]);
    let mut columns = merged(along_columns);
    let mut rows = merged(!along_columns);

    let mut width = vector_width(runtime, plan);
    let length = space::count(&columns);
    let nearest = |axes: &space::Axes| axes.first().map_or(1, |axis| axis.size);
    if layouts[0].numel() >= WORTH_SPECIALISING {
        match runtime.style() {
            // Short rows would waste lanes. Without vectors, the work-items' reads are still coalesced.
            KernelStyle::Gpu if length < 4 * width && !length.is_multiple_of(width) => width = 1,
            // Gathering evenly spaced elements beats filling a few lanes, or finding each lane's place among several
            // axes.
            KernelStyle::Cpu if length < width || (nearest(&columns) < width && nearest(&rows) >= 4 * width) => {
                std::mem::swap(&mut columns, &mut rows);
                along_columns = !along_columns;
            }
            _ => {}
        }
    }
    (Space::new(&plan.fused, layouts, rows, columns, width), along_columns)
}

fn vector_width(runtime: &Runtime, plan: &Reduce<'_>) -> usize {
    let loaded = plan.fused.inputs.iter().filter(|input| input.buffer.is_some());
    fused::vector_width(runtime, loaded.map(|input| input.dtype))
}

fn cpu_tiling(space: &Space, along_columns: bool) -> Tiling {
    let vectors = space.vector_count().min(if along_columns { CPU_TILE / space.width } else { STRIP });
    // Each tile leaves a state per column, so it must be deep enough that those are few.
    let rows = (CPU_TILE / (vectors * space.width)).max(if along_columns { 1 } else { 512 });
    Tiling { rows: rows.min(space.row_count()), vectors, across: 1, group_size: 1 }
}

fn gpu_tiling(space: &Space, along_columns: bool, group_size: usize, cores: usize) -> Tiling {
    let rows = space.row_count();
    let vectors = space.vector_count();
    // How far one tile reaches along the reduced direction, when `sharing` work-items take turns.
    let reach = |length: usize, sharing: usize, groups: usize| {
        let parts = (cores * GROUPS_PER_CORE / groups).max(1);
        length.div_ceil(parts * sharing).clamp(*STEPS.start(), *STEPS.end()) * sharing
    };
    if along_columns {
        // At least 8 work-items share a row, to cover a 128-byte cache line. More do while each has enough to fold.
        let across = vectors.div_ceil(*STEPS.start()).max(vectors.min(8)).next_power_of_two().min(group_size);
        let down = group_size / across;
        Tiling { rows: down, vectors: reach(vectors, across, rows.div_ceil(down)), across, group_size }
    } else {
        let down = rows.div_ceil(*STEPS.start()).next_power_of_two();
        let across = (group_size / down).max(32).min(vectors.next_power_of_two()).min(group_size);
        Tiling { rows: reach(rows, group_size / across, vectors.div_ceil(across)), vectors: across, across, group_size }
    }
}

fn source(key: &Key, plan: &Reduce<'_>, along_columns: bool) -> ProgramSource {
    let values = plan.fused.expression.result_dtype(0);
    let name = format!("{:?}", plan.reduction).to_uppercase();
    let (lowest, highest) = match values.computed_in() {
        DType::I32 => ("INT_MIN", "INT_MAX"),
        DType::U32 => ("0", "UINT_MAX"),
        DType::I64 => ("LONG_MIN", "LONG_MAX"),
        DType::U64 => ("0", "ULONG_MAX"),
        _ => ("(-INFINITY)", "INFINITY"),
    };
    let identity = match plan.reduction {
        Reduction::Sum | Reduction::Variance | Reduction::Norm => "0",
        Reduction::Prod => "1",
        Reduction::Max | Reduction::ArgMax => lowest,
        Reduction::Min | Reduction::ArgMin => highest,
    };
    let mut source = key.source(&name.to_lowercase(), false);
    let text = &mut source.text;
    define(text, &format!("TAKES_{name}"), "");
    define(text, "VALUES", dtype_token(values));
    define(text, "FLOATING", u8::from(values.is_float()));
    define(text, "IDENTITY", format_args!("((NUMBER){identity})"));
    define(text, "RESULT", dtype_token(plan.dtype));
    define(text, "ALONG_COLUMNS", u8::from(along_columns));
    define(text, "MAX_GROUP", GROUP_SIZE);
    define(text, "STRIP", STRIP);
    // A stored expression keeps the width of its narrowest inputs. Four such vectors would spill from Intel's registers.
    let widest = plan.fused.inputs.iter().filter(|input| input.buffer.is_some()).map(|input| input.dtype.size()).max();
    let has_long_vectors = key.width() * widest.unwrap_or(1) > 32;
    define(text, "UNROLL_LOADS", if has_long_vectors { r#"_Pragma("unroll 1")"# } else { r#"_Pragma("unroll 4")"# });
    text.extend([GROUP_REDUCE, STATE, REDUCE]);
    source
}
