//! Launches `kernels/accumulate.cl`.

use smallvec::{SmallVec, smallvec};

use super::fixed::{self, CPU_STRETCH, INDICES, MAX_ITEMS};
use super::{fused, space};
use crate::backend::opencl::{Arg, Cost, Grid, Runtime, dtype_token};
use crate::backend::{Backend, Buffer};
use crate::plan::{Accumulate, Indexed, Sharing};
use crate::{DType, Result};

const ACCUMULATE: &str = include_str!("../../../../kernels/accumulate.cl");

/// The neighbours that a CPU's work-item takes abreast.
const CPU_STRIP: usize = 512;

pub(super) fn run(runtime: &Runtime, plan: &Accumulate<'_>) -> Result<()> {
    let Indexed { table, index, list } = &plan.operands;
    let ([outer, count, inner], gpu) = (plan.operands.shape(), fixed::is_gpu(runtime));
    let (from, to) = (list.dtype.wrapping(), table.dtype.wrapping());
    let total = if from.is_float() { from.computed_in() } else { DType::U64 };
    let (sorted, strip) = (matches!(plan.sharing, Sharing::Sorted { .. }), if gpu { 1 } else { CPU_STRIP });
    let program = runtime.program(&("scatter_add", from, to, sorted), || {
        let defines: [(_, &dyn std::fmt::Display); 5] = [
            ("LIST", &dtype_token(from)),
            ("TABLE", &dtype_token(to)),
            ("TOTAL", &format!("VALUE({total})")),
            ("SORTED", &u8::from(sorted)),
            ("STRIP", &strip),
        ];
        fixed::source(runtime, "scatter_add", &defines, &[INDICES, ACCUMULATE])
    })?;

    let launch = |name: &str, pieces: usize, last_word: usize, more: &[&Buffer]| {
        let (kernel, strips) = (program.kernel(name)?, inner.div_ceil(strip));
        let tasks = outer * pieces * strips;
        let least = if gpu { 1 } else { CPU_STRETCH.div_ceil(count.div_ceil(pieces) * inner.min(strip)) };
        let tasks_each = least.max(tasks.div_ceil(MAX_ITEMS));
        let mut job: SmallVec<[u64; 25]> = smallvec![tasks as u64, tasks_each as u64];
        job.extend([strips, pieces].into_iter().flat_map(|size| space::divisor(size as u64, 64)));
        for layout in [&table.layout, &index.layout, &list.layout] {
            job.push(layout.offset as u64);
            job.extend(layout.strides.iter().rev().map(|&stride| stride as u64));
        }
        job.extend([count, inner, table.layout.shape[1], index.dtype.size(), last_word].map(|word| word as u64));
        let mut args: SmallVec<[Arg<'_>; 6]> = smallvec![Arg::Value(bytemuck::cast_slice(&job))];
        args.extend([table.buffer, index.buffer, list.buffer].into_iter().chain(more.iter().copied()).map(Arg::Buffer));
        let group_size = if gpu { fused::group_size(kernel) } else { 1 };
        let grid = Grid { groups: tasks.div_ceil(tasks_each * group_size), group_size };
        runtime.launch(kernel, &args, grid, Cost { splittable: false, ..fixed::moving(3 * list.bytes()) })
    };
    match plan.sharing {
        Sharing::Parts(parts) => launch("add_lines", parts, table.layout.numel(), &[]),
        Sharing::Sorted { order } => {
            // A run is walked in at most two chunks' single steps, and a step for each whole chunk.
            let chunk_log2 = (count.ilog2() as usize / 2).max(6) - 1;
            let chunks = runtime.allocate((outer * (count >> chunk_log2) * inner).max(1) * total.size())?;
            if count >> chunk_log2 > 0 {
                launch("add_chunks", count >> chunk_log2, chunk_log2, &[order, &chunks])?;
            }
            launch("add_runs", count, chunk_log2, &[order, &chunks])
        }
    }
}
