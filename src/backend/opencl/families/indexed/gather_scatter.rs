//! Launches `kernels/indexed/gather_scatter.cl`.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use smallvec::smallvec;

use super::Operand;

use crate::Result;
use crate::backend::opencl::families::checks;
use crate::backend::opencl::families::common::{self, CPU_STRETCH, INDICES};
use crate::backend::opencl::families::fused::space::{self, Axis};
use crate::backend::opencl::{Arg, Grid, Program, Runtime};
use crate::layout::Layout;
use crate::plan::Indexed;

const GATHER_SCATTER: &str = include_str!("../../../../../kernels/indexed/gather_scatter.cl");

/// The places of the operands among an axis's strides.
const TABLE: usize = 0;
const INDEX: usize = 1;
const LIST: usize = 2;
/// Units for one work-item of the GPU style.
const GPU_BATCH: usize = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Job {
    count: u64,
    units_each: u64,
    axes: [[u64; 3]; 2],
    operands: [Operand; 3],
    size: u64,
    step: i64,
    index_bytes: u64,
}

pub(crate) fn run(runtime: &Runtime, plan: &Indexed<'_>, gathers: bool) -> Result<()> {
    let Indexed { table, index, list } = plan;
    // The table as the list would see it if every index were 0. Adding one to an index moves by `step`.
    let mut unpicked = Layout { shape: list.layout.shape.clone(), ..table.layout.clone() };
    let mut step = std::mem::take(&mut unpicked.strides[1]);
    let mut axes = space::merge(&[&unpicked, &index.layout, &list.layout], 0..3);
    axes.resize(3, Axis { size: 1, strides: smallvec![0; 3] });
    let mut offsets = [table, index, list].map(|operand| operand.layout.offset);
    let unit = table.dtype.size() * join_neighbours(&mut axes, &mut offsets, &mut step, 16 / table.dtype.size());

    let program = program(runtime, gathers, unit)?;
    let kernel = program.kernel("copy_indexed")?;
    let count = space::count(&axes);
    let units_each = if common::is_gpu(runtime) { GPU_BATCH } else { CPU_STRETCH };
    let group_size = common::group_size_in_style(runtime, kernel);

    let operand = |operand: usize| Operand {
        offset: offsets[operand] as u64,
        strides: std::array::from_fn(|axis| axes[axis].strides[operand] as i64),
    };
    let job = Job {
        count: count as u64,
        units_each: units_each as u64,
        axes: std::array::from_fn(|axis| common::divisor(axes[axis].size as u64, 64)),
        operands: [TABLE, INDEX, LIST].map(operand),
        size: table.layout.shape[1] as u64,
        step: step as i64,
        index_bytes: index.dtype.size() as u64,
    };
    let indices: usize = axes.iter().filter(|axis| axis.strides[INDEX] != 0).map(|axis| axis.size).product();
    let moved = 2 * count * unit + indices * index.dtype.size();
    // Scattered units each cost a whole sector of memory.
    let cost = common::moving(moved).as_slow_as(512 * count as u64).in_place(!gathers);
    let [table, index, list] = [table, index, list].map(|operand| Arg::Buffer(operand.buffer));
    let grid = Grid { groups: count.div_ceil(units_each * group_size), group_size };
    runtime.launch(kernel, &[Arg::value(&job), table, index, list], grid, cost)
}

/// The program that moves `unit` bytes at a time.
fn program(runtime: &Runtime, gathers: bool, unit: usize) -> Result<Arc<Program>> {
    let name = if gathers { "gather" } else { "scatter" };
    checks::indexed::copy(runtime, name, gathers, unit)?;
    runtime.program(&(name, unit), || {
        let defines: [(_, &dyn std::fmt::Display); 2] =
            [("GATHERS", &u8::from(gathers)), ("UNIT", &common::bits_type(unit))];
        common::source(runtime, name, &defines, &[INDICES, GATHER_SCATTER])
    })
}

/// Builds the programs for lines of any length.
pub(crate) fn build_for_any_size(runtime: &Runtime, plan: &Indexed<'_>, gathers: bool) -> Result<()> {
    let element = plan.table.dtype.size();
    let [_, _, inner] = plan.shape();
    let largest = if inner == 1 { element } else { 16 };
    for unit in [1, 2, 4, 8, 16].into_iter().filter(|unit| (element..=largest).contains(unit)) {
        program(runtime, gathers, unit)?;
    }
    Ok(())
}

/// Where neighbouring elements share an index, they can move as one aligned unit, of up to `most` elements. This
/// changes its arguments to count in such units, and gives the elements in one.
fn join_neighbours(axes: &mut [Axis], offsets: &mut [usize; 3], step: &mut isize, most: usize) -> usize {
    let [columns, rows @ ..] = axes else { return 1 };
    if columns.strides[..] != [1, 0, 1] {
        return 1;
    }
    let strides = rows.iter().flat_map(|axis| [axis.strides[TABLE], axis.strides[LIST]]).chain([*step]);
    let distances = strides.map(isize::unsigned_abs).chain([columns.size, offsets[TABLE], offsets[LIST]]);
    // The largest power of two that divides them all.
    let joined = 1 << distances.fold(most, |bits, distance| bits | distance).trailing_zeros();
    columns.size /= joined;
    *step /= joined as isize;
    for operand in [TABLE, LIST] {
        offsets[operand] /= joined;
        rows.iter_mut().for_each(|axis| axis.strides[operand] /= joined as isize);
    }
    joined
}
