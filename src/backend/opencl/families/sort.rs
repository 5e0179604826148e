//! Launches the passes of a sort: `kernels/sort_parts.cl`, and then `kernels/sort_merge.cl` until a row is one part.

use std::sync::Arc;

use super::fixed::{self, CPU_STRETCH, INDICES};
use super::fused;
use crate::Result;
use crate::backend::opencl::{Arg, Grid, Program, Runtime};
use crate::backend::{Backend, Buffer};
use crate::plan::Sort;

const PASS: &str = include_str!("../../../../kernels/sort_pass.cl");
const PARTS: &str = include_str!("../../../../kernels/sort_parts.cl");
const MERGE: &str = include_str!("../../../../kernels/sort_merge.cl");

/// The longest part for one work-item of the CPU shape, and the most keys that it sorts by insertion.
const CPU_PART: usize = 1 << 22;
const INSERTION: usize = 48;

/// Cuts rows of `length` into parts of `span`, and writes the first `kept` of each in order.
#[derive(Clone, Copy)]
struct Pass {
    merges: bool,
    length: usize,
    span: usize,
    kept: usize,
}

impl Pass {
    fn of_parts(runtime: &Runtime, plan: &Sort<'_>, length: usize) -> Pass {
        let span = if fixed::is_gpu(runtime) {
            length.next_power_of_two().min(tile(runtime, plan))
        } else {
            // A radix sort beats merging, so rows are cut only to give every core a part.
            let parts = runtime.info().cores().div_ceil(plan.input.layout.shape[0]);
            length.div_ceil(parts.max(length.div_ceil(CPU_PART))).max(CPU_STRETCH).min(length)
        };
        Pass { merges: false, length, span, kept: plan.kept.min(span) }
    }

    /// While a pass drops most of its input, sorting what is left takes fewer launches than merging it.
    fn next(self, runtime: &Runtime, plan: &Sort<'_>) -> Pass {
        let (length, span) = (self.output_length(), 2 * self.kept);
        if 8 * self.kept <= self.span {
            return Pass::of_parts(runtime, plan, length);
        }
        Pass { merges: true, length, span, kept: plan.kept.min(span) }
    }

    fn parts(self) -> usize {
        self.length.div_ceil(self.span)
    }

    fn output_length(self) -> usize {
        self.length / self.span * self.kept + self.kept.min(self.length % self.span)
    }
}

/// Values, and their indices with the size of one. The first input has no indices.
#[derive(Clone, Copy)]
struct Rows<'a> {
    values: &'a Buffer,
    offset: usize,
    indices: Option<(&'a Buffer, usize)>,
}

pub(super) fn run(runtime: &Runtime, plan: &Sort<'_>) -> Result<()> {
    let (input, rows, length) = (&plan.input, plan.input.layout.shape[0], plan.input.layout.shape[1]);
    let index_bytes = if u32::try_from(length).is_ok() { 4 } else { 8 };
    let (mut pass, mut earlier) = (Pass::of_parts(runtime, plan, length), None);
    let first = Rows { values: input.buffer, offset: input.layout.offset, indices: None };
    loop {
        let from = earlier.as_ref().map_or(first, |pair| Rows::between_passes(pair, index_bytes));
        if pass.parts() == 1 {
            let to = Rows { values: plan.values, offset: 0, indices: Some((plan.indices, 8)) };
            return launch(runtime, plan, pass, from, to);
        }
        let count = rows * pass.output_length();
        let pair = [runtime.allocate(count * input.dtype.size())?, runtime.allocate(count * index_bytes)?];
        launch(runtime, plan, pass, from, Rows::between_passes(&pair, index_bytes))?;
        (pass, earlier) = (pass.next(runtime, plan), Some(pair));
    }
}

impl<'a> Rows<'a> {
    fn between_passes([values, indices]: &'a [Buffer; 2], index_bytes: usize) -> Rows<'a> {
        Rows { values, offset: 0, indices: Some((indices, index_bytes)) }
    }

    /// Where there are no indices, the values stand in their place.
    fn args(self) -> ([Arg<'a>; 2], usize) {
        let (indices, index_bytes) = self.indices.unwrap_or((self.values, 0));
        ([Arg::Buffer(self.values), Arg::Buffer(indices)], index_bytes)
    }
}

fn launch(runtime: &Runtime, plan: &Sort<'_>, pass: Pass, from: Rows<'_>, to: Rows<'_>) -> Result<()> {
    let (rows, size, tile) = (plan.input.layout.shape[0], plan.input.dtype.size(), tile(runtime, plan));
    let (name, text) = if pass.merges { ("sort_merge", MERGE) } else { ("sort_parts", PARTS) };
    let program = program(runtime, name, text, size, tile)?;
    let (kernel, gpu, parts) = (program.kernel(name)?, fixed::is_gpu(runtime), rows * pass.parts());

    let mut scratch = None;
    let (share, room, groups) = if pass.merges {
        let tiles = pass.kept.min(pass.length).div_ceil(tile);
        (tiles, 0, parts * tiles)
    } else if gpu {
        let log2 = |count: usize| count.next_power_of_two().ilog2() as usize;
        (log2(pass.span), log2(pass.kept), parts.div_ceil(tile / pass.span))
    } else {
        let room = if 2 * pass.kept < INSERTION { INSERTION } else { 16 * pass.kept }.min(pass.span);
        // Several work-items for each core even out the load, unless their scratch would be large.
        let items = runtime.info().cores() * if room > CPU_STRETCH { 1 } else { 8 };
        let share = parts.div_ceil(items).max(CPU_STRETCH / pass.span);
        let entry_bytes = 2 * size.max(4);
        scratch = Some(runtime.allocate(parts.div_ceil(share) * 2 * room * entry_bytes)?);
        (share, room, parts.div_ceil(share))
    };

    let ((inputs, input_index_bytes), (outputs, output_index_bytes)) = (from.args(), to.args());
    let input = [rows, pass.length, from.offset, input_index_bytes];
    let output = [pass.span, pass.parts(), pass.kept, pass.output_length(), output_index_bytes];
    let mut job: smallvec::SmallVec<[u64; 15]> = input.into_iter().chain(output).map(|word| word as u64).collect();
    let keys = plan.keys;
    job.extend([keys.sign, keys.infinity, keys.largest, keys.flip, share as u64, room as u64]);
    let mut args = smallvec::SmallVec::<[Arg<'_>; 6]>::new();
    args.push(Arg::Value(bytemuck::cast_slice(&job)));
    args.extend(inputs.into_iter().chain(outputs).chain(scratch.as_ref().map(Arg::Buffer)));
    let bytes = rows * (pass.length * (size + input_index_bytes) + pass.output_length() * (size + output_index_bytes));
    let grid = Grid { groups, group_size: if gpu { fused::group_size(kernel) } else { 1 } };
    runtime.launch(kernel, &args, grid, fixed::moving(bytes))
}

/// The elements for one work-group. On a GPU their keys and 16-bit positions take at most 12 KiB.
fn tile(runtime: &Runtime, plan: &Sort<'_>) -> usize {
    if fixed::is_gpu(runtime) { 8192 / plan.input.dtype.size().max(4) } else { CPU_STRETCH }
}

fn program(runtime: &Runtime, name: &'static str, text: &str, size: usize, tile: usize) -> Result<Arc<Program>> {
    runtime.program(&(name, size), || {
        let defines: [(_, &dyn std::fmt::Display); 3] =
            [("KEY", &fixed::bits_type(size)), ("TILE", &tile), ("INSERTION", &INSERTION)];
        fixed::source(runtime, name, &defines, &[INDICES, PASS, text])
    })
}
