//! Launches the passes of a sort: `kernels/sort/parts.cl`, and then `kernels/sort/merge_path.cl` until a row is one part.

use super::checks;
use super::common::{self, CPU_STRETCH, INDICES};
use super::fused::space::{Space, Tiling};
use super::fused::{self, Key};
use crate::Result;
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Grid, Runtime, dtype_token};
use crate::buffer::Buffer;
use crate::plan::Sort;

const PASS: &str = include_str!("../../../../kernels/sort/pass.cl");
const PARTS: &str = include_str!("../../../../kernels/sort/parts.cl");
const MERGE: &str = include_str!("../../../../kernels/sort/merge_path.cl");

/// The longest part for one work-item of the CPU style, and the most keys that it sorts by insertion.
const CPU_PART: usize = 1 << 22;
const INSERTION: usize = 48;
/// Ordering two keys takes as long as this many additions.
const COMPARISON: u64 = 32;
const JOB_WORDS: usize = 15;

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
        let span = if common::is_gpu(runtime) {
            length.next_power_of_two().min(tile(runtime, plan))
        } else {
            // A radix sort beats merging, so rows are cut only to give every core a part.
            let parts = runtime.info().cores().div_ceil(plan.input.rows_and_length()[0]);
            length.div_ceil(parts.max(length.div_ceil(CPU_PART))).max(CPU_STRETCH).min(length)
        };
        Pass { merges: false, length, span, kept: plan.kept.min(span) }
    }

    /// While a pass drops most of its input, sorting what is left takes fewer launches than merging it.
    fn next(self, runtime: &Runtime, plan: &Sort<'_>) -> Pass {
        let length = self.output_length();
        let span = 2 * self.kept;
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
    let [rows, length] = plan.input.rows_and_length();
    let index_bytes = if u32::try_from(length).is_ok() { 4 } else { 8 };
    let mut pass = Pass::of_parts(runtime, plan, length);
    let mut earlier = None;
    let stored = plan.input.as_stored().filter(|stored| stored.layout.is_contiguous());
    let first = stored.map(|stored| Rows { values: stored.buffer, offset: stored.layout.offset, indices: None });
    loop {
        let from = earlier.as_ref().map_or(first, |pair| Some(Rows::between_passes(pair, index_bytes)));
        if pass.parts() == 1 {
            let to = Rows { values: plan.values, offset: 0, indices: Some((plan.indices, 8)) };
            return launch(runtime, plan, pass, from, to);
        }
        let count = rows * pass.output_length();
        let pair = [runtime.allocate(count * plan.input.dtype().size())?, runtime.allocate(count * index_bytes)?];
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

/// With no rows to read `from`, the pass computes the plan's expression.
fn launch(runtime: &Runtime, plan: &Sort<'_>, pass: Pass, from: Option<Rows<'_>>, to: Rows<'_>) -> Result<()> {
    let [rows, _] = plan.input.rows_and_length();
    let dtype = plan.input.dtype();
    let tile = tile(runtime, plan);
    let size = dtype.size();
    let (name, text) = if pass.merges { ("sort_merge", MERGE) } else { ("sort_parts", PARTS) };
    checks::rows::sort(runtime, size, tile, pass.merges)?;
    // On a GPU, neighbouring work-items take neighbouring elements.
    let width = if common::is_gpu(runtime) { 1 } else { fused::vector_width(runtime, [dtype].into_iter()) };
    let space = from.is_none().then(|| Space::along_last_axis(&plan.input, width));
    let key = space.as_ref().map(|space| Key::new(runtime, &plan.input, space, JOB_WORDS + 5));
    let program = runtime.program(&(name, size, key.clone()), || {
        let start = match &key {
            Some(key) => {
                common::continued(key.source(name, false), &[("FUSED", &1), ("DTYPE", &dtype_token(dtype))], &[])
            }
            None => common::source(runtime, name, &[("FUSED", &0)], &[INDICES]),
        };
        let defines: [(_, &dyn std::fmt::Display); 3] =
            [("KEY", &common::bits_type(size)), ("TILE", &tile), ("INSERTION", &INSERTION)];
        common::continued(start, &defines, &[PASS, text])
    })?;
    let packed = key
        .zip(space)
        .map(|(key, space)| key.space_argument(runtime, &plan.input, &space, Tiling::NONE, None))
        .transpose()?;
    let from = from.unwrap_or(Rows { indices: None, ..to });
    let kernel = program.kernel(name)?;
    let gpu = common::is_gpu(runtime);
    let parts = rows * pass.parts();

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

    let (inputs, input_index_bytes) = from.args();
    let (outputs, output_index_bytes) = to.args();
    let input = [rows, pass.length, from.offset, input_index_bytes];
    let output = [pass.span, pass.parts(), pass.kept, pass.output_length(), output_index_bytes];
    let mut job: smallvec::SmallVec<[u64; JOB_WORDS]> =
        input.into_iter().chain(output).map(|word| word as u64).collect();
    let keys = plan.keys;
    job.extend([keys.sign, keys.infinity, keys.largest, keys.flip, share as u64, room as u64]);
    let mut args =
        packed.as_ref().map(|packed| fused::reading_args(packed, &plan.input, to.values)).unwrap_or_default();
    args.push(Arg::Value(bytemuck::cast_slice(&job)));
    args.extend(inputs.into_iter().chain(outputs).chain(scratch.as_ref().map(Arg::Buffer)));
    let bytes = (pass.length * (size + input_index_bytes) + pass.output_length() * (size + output_index_bytes))
        .saturating_mul(rows);
    let grid = Grid { groups, group_size: if gpu { common::group_size(kernel) } else { 1 } };
    let comparisons = if pass.merges { 2 } else { u64::from(pass.span.max(2).ilog2()).pow(2) / 2 + 1 };
    let cost = match packed.is_some() {
        true => fused::cost(
            &plan.input,
            rows * pass.output_length() * (size + output_index_bytes),
            COMPARISON * comparisons,
        ),
        false => common::moving(bytes).as_slow_as(COMPARISON * comparisons * (rows * pass.length) as u64),
    };
    runtime.launch(kernel, &args, grid, cost)
}

/// The elements for one work-group. On a GPU their keys and 16-bit positions take at most 12 KiB.
fn tile(runtime: &Runtime, plan: &Sort<'_>) -> usize {
    if common::is_gpu(runtime) { 8192 / plan.input.dtype().size().max(4) } else { CPU_STRETCH }
}
