//! Launches `kernels/indexed/scatter_add.cl`.

use smallvec::{SmallVec, smallvec};

use crate::backend::Backend;
use crate::backend::opencl::families::checks;
use crate::backend::opencl::families::common::{self, CPU_STRETCH, INDICES};
use crate::backend::opencl::{Arg, Grid, Runtime, dtype_token};
use crate::buffer::Buffer;
use crate::plan::{Indexed, ScatterAdd, Sharing};
use crate::{DType, Result};

const SCATTER_ADD: &str = include_str!("../../../../../kernels/indexed/scatter_add.cl");

/// The neighbours that a CPU's work-item takes abreast.
const CPU_STRIP: usize = 512;
/// A CPU's walk with twice this many steps watches for crowded places, and adds no more than this to any one directly.
const DIRECT: usize = 1024;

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
            ("DIRECT", &DIRECT),
            ("SORTED", &u8::from(sorted)),
            ("STRIP", &strip),
        ];
        common::source(runtime, "scatter_add", &defines, &[INDICES, SCATTER_ADD])
    })?;

    let launch = |name: &str, pieces: usize, last_words: &[usize], more: &[&Buffer]| {
        let kernel = program.kernel(name)?;
        let strips = inner.div_ceil(strip);
        let tasks = outer * pieces * strips;
        let tasks_each = if gpu { 1 } else { CPU_STRETCH.div_ceil(count.div_ceil(pieces) * inner.min(strip)) };
        let mut job: SmallVec<[u64; 27]> = smallvec![tasks as u64, tasks_each as u64];
        job.extend([strips, pieces].into_iter().flat_map(|size| common::divisor(size as u64, 64)));
        for layout in [&table.layout, &index.layout, &list.layout] {
            job.push(layout.offset as u64);
            job.extend(layout.strides.iter().rev().map(|&stride| stride as u64));
        }
        job.extend(
            [count, inner, table.layout.shape[1], index.dtype.size()].iter().chain(last_words).map(|&word| word as u64),
        );
        let mut args: SmallVec<[Arg<'_>; 6]> = smallvec![Arg::Value(bytemuck::cast_slice(&job))];
        args.extend([table.buffer, index.buffer, list.buffer].into_iter().chain(more.iter().copied()).map(Arg::Buffer));
        let group_size = if gpu { common::group_size(kernel) } else { 1 };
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
            if gpu || !total.is_float() || steps < 2 * DIRECT {
                return launch("add_lines", parts, &[table.layout.numel(), width, 0], &[table.buffer]);
            }
            let slots = (2 * steps * (columns / width) / DIRECT).next_power_of_two().max(16);
            let slot_bytes = 2 * width * total.size() + size_of::<u64>() + size_of::<u16>();
            let crowds = runtime.allocate(outer * parts * inner.div_ceil(strip) * slots * slot_bytes)?;
            launch("add_lines", parts, &[table.layout.numel(), width, slots.ilog2() as usize], &[&crowds])
        }
        Sharing::Sorted { order } => {
            // A run is walked in at most two chunks' single steps, and a step for each whole chunk.
            let chunk_log2 = (count.ilog2() as usize / 2).max(6) - 1;
            let chunks = runtime.allocate((outer * (count >> chunk_log2) * inner).max(1) * total.size())?;
            if count >> chunk_log2 > 0 {
                launch("add_chunks", count >> chunk_log2, &[chunk_log2], &[order, &chunks])?;
            }
            launch("add_runs", count, &[chunk_log2], &[order, &chunks])
        }
    }
}
