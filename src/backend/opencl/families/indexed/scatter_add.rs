//! Launches `kernels/indexed/scatter_add.cl`.

use bytemuck::{Pod, Zeroable};
use smallvec::{SmallVec, smallvec};

use super::Operand;

use crate::backend::Backend;
use crate::backend::opencl::families::checks;
use crate::backend::opencl::families::common::{self, CPU_STRETCH, INDICES};
use crate::backend::opencl::{Arg, Grid, Runtime, dtype_token};
use crate::buffer::Buffer;
use crate::plan::{Indexed, ScatterAdd, Sharing, Strided};
use crate::{DType, Result};

const SCATTER_ADD: &str = include_str!("../../../../../kernels/indexed/scatter_add.cl");

/// The neighbours along the inner axis that a CPU's work-item takes.
const CPU_STRIP: usize = 512;
/// The most additions that a CPU's long walk makes straight to one element. A walk of twice this many steps is long.
const HOT_THRESHOLD: usize = 1024;

/// The fields of the `Job` struct that both programs have.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Job {
    tasks: u64,
    tasks_each: u64,
    strips: [u64; 3],
    pieces: [u64; 3],
    operands: [Operand; 3],
    count: u64,
    inner: u64,
    size: u64,
    index_bytes: u64,
}

fn operand(Strided { layout, .. }: &Strided<'_>) -> Operand {
    Operand { offset: layout.offset as u64, strides: [2, 1, 0].map(|axis| layout.strides[axis] as i64) }
}

pub(crate) fn run(runtime: &Runtime, plan: &ScatterAdd<'_>) -> Result<()> {
    checks::indexed::scatter_add(runtime, plan)?;
    let Indexed { table, index, list } = &plan.operands;
    let [outer, count, inner] = plan.operands.shape();
    let gpu = common::is_gpu(runtime);
    let from = list.dtype.wrapping();
    let to = table.dtype.wrapping();
    let total = if from.is_float() { from.computed_in() } else { DType::U64 };
    let sorted = matches!(plan.sharing, Sharing::Sorted { .. });
    let strip = if gpu { 1 } else { CPU_STRIP };
    let program = runtime.program(&("scatter_add", from, to, sorted), || {
        let defines: [(_, &dyn std::fmt::Display); 7] = [
            ("LIST", &dtype_token(from)),
            ("TABLE", &dtype_token(to)),
            ("TOTAL", &format!("VALUE({total})")),
            ("FLOATS", &u8::from(total.is_float())),
            ("HOT_THRESHOLD", &HOT_THRESHOLD),
            ("SORTED", &u8::from(sorted)),
            ("STRIP", &strip),
        ];
        common::source(runtime, "scatter_add", &defines, &[INDICES, SCATTER_ADD])
    })?;

    // `last_fields` are those of the job that depend on `SORTED`, and `more` are the buffers after the three operands.
    let launch = |name: &str, pieces: usize, last_fields: &[usize], more: &[&Buffer]| {
        let kernel = program.kernel(name)?;
        let strips = inner.div_ceil(strip);
        let tasks = outer * pieces * strips;
        let tasks_each = if gpu { 1 } else { CPU_STRETCH.div_ceil(count.div_ceil(pieces) * inner.min(strip)) };
        let job = Job {
            tasks: tasks as u64,
            tasks_each: tasks_each as u64,
            strips: common::divisor(strips as u64, 64),
            pieces: common::divisor(pieces as u64, 64),
            operands: [table, index, list].map(operand),
            count: count as u64,
            inner: inner as u64,
            size: table.layout.shape[1] as u64,
            index_bytes: index.dtype.size() as u64,
        };
        let mut words = SmallVec::<[u64; 27]>::from_slice(bytemuck::cast_slice(std::slice::from_ref(&job)));
        words.extend(last_fields.iter().map(|&field| field as u64));
        let mut args: SmallVec<[Arg<'_>; 6]> = smallvec![Arg::Value(bytemuck::cast_slice(&words))];
        args.extend([table.buffer, index.buffer, list.buffer].map(Arg::Buffer));
        args.extend(more.iter().copied().map(Arg::Buffer));
        let group_size = common::group_size_in_style(runtime, kernel);
        let grid = Grid { groups: tasks.div_ceil(tasks_each * group_size), group_size };
        // Each addition reads and writes a sector of its own.
        let cost = common::moving(3 * list.bytes()).as_slow_as(1024 * list.layout.numel() as u64);
        runtime.launch(kernel, &args, grid, cost.in_place(name != "add_chunks"))
    };
    match plan.sharing {
        Sharing::Parts(parts) => {
            let whole_rows = [table, index, list].map(|operand| operand.layout.strides[2]) == [1, 0, 1];
            let steps = count.div_ceil(parts);
            let columns = inner.min(strip);
            let width = if whole_rows { columns } else { 1 };
            let part_stride = table.layout.numel();
            if gpu || !total.is_float() || steps < 2 * HOT_THRESHOLD {
                // With no hot sums there is no scratch, and the table stands in for it.
                return launch("add_lines", parts, &[part_stride, width, 0], &[table.buffer]);
            }
            let slots = (2 * steps * (columns / width) / HOT_THRESHOLD).next_power_of_two().max(16);
            let slot_bytes = 2 * width * total.size() + size_of::<u64>() + size_of::<u16>();
            let hot_sums = runtime.allocate(outer * parts * inner.div_ceil(strip) * slots * slot_bytes)?;
            launch("add_lines", parts, &[part_stride, width, slots.ilog2() as usize], &[&hot_sums])
        }
        Sharing::Sorted { order } => {
            // A chunk is about half the square root of `count`. That balances the steps over whole chunks with the
            // single steps at both ends of a run.
            let chunk_log2 = (count.ilog2() as usize / 2).max(6) - 1;
            let chunks = runtime.allocate((outer * (count >> chunk_log2) * inner).max(1) * total.size())?;
            if count >> chunk_log2 > 0 {
                launch("add_chunks", count >> chunk_log2, &[chunk_log2], &[order, &chunks])?;
            }
            launch("add_runs", count, &[chunk_log2], &[order, &chunks])
        }
    }
}
