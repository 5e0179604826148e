//! Launches the kernels of `kernels/sort`: a pass that sorts parts of each row, and more passes until a row is one
//! part.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::common::{self, CPU_STRETCH, INDICES};
use super::fused::space::{Space, Tiling};
use super::fused::{self, Key};
use super::prologue::{self, Storing};
use super::{checks, general};
use crate::Result;
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Cost, Grid, Program, ProgramSource, Readiness, Runtime, dtype_token};
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::plan::Sort;

const PASS: &str = include_str!("../../../../kernels/sort/pass.cl");
const BITONIC: &str = include_str!("../../../../kernels/sort/bitonic.cl");
const RADIX: &str = include_str!("../../../../kernels/sort/radix.cl");
const MERGE_PATH: &str = include_str!("../../../../kernels/sort/merge_path.cl");

/// The longest part for one work-item of the CPU style.
const CPU_PART: usize = 1 << 22;
/// The most keys that the CPU style sorts by insertion.
const INSERTION: usize = 48;
/// Ordering two keys takes as long as this many additions.
const COMPARISON: u64 = 32;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Job {
    rows: u64,
    length: u64,
    offset: u64,
    input_index_bytes: u64,
    span: u64,
    parts: u64,
    kept: u64,
    output_length: u64,
    output_index_bytes: u64,
    sign: u64,
    infinity: u64,
    largest: u64,
    flip: u64,
    extra: [u64; 2],
}

const JOB_WORDS: usize = size_of::<Job>() / 8;

/// Cuts rows of `length` into parts of `span`, and writes the first `kept` of each in order.
#[derive(Clone, Copy)]
struct Pass {
    /// Whether the two halves of each part are sorted already.
    merges: bool,
    length: usize,
    span: usize,
    kept: usize,
}

impl Pass {
    /// A pass that sorts rows of `length` which are in no order yet.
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

    /// The pass after this one. While a pass drops most of its input, sorting what is left takes fewer launches than
    /// merging it.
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

/// The input or the output of a pass.
#[derive(Clone, Copy)]
struct Rows<'a> {
    values: &'a Buffer,
    offset: usize,
    /// With the size of one index. The first pass's input has none.
    indices: Option<(&'a Buffer, usize)>,
}

pub(super) fn run(runtime: &Runtime, plan: &Sort<'_>) -> Result<()> {
    let [rows, length] = plan.input.rows_and_length();
    let index_bytes = if u32::try_from(length).is_ok() { 4 } else { 8 };
    let mut pass = Pass::of_parts(runtime, plan, length);
    let mut earlier = None;
    let stored = plan.input.as_stored().filter(|stored| stored.layout.is_contiguous());
    let scratch = if stored.is_none() { store_unless_specialised(runtime, plan, pass)? } else { None };
    let stored = stored.map(|stored| (stored.buffer, stored.layout.offset));
    let stored = stored.or(scratch.as_ref().map(|scratch| (scratch, 0)));
    let first = stored.map(|(values, offset)| Rows { values, offset, indices: None });
    loop {
        let from = earlier.as_ref().map_or(first, |pair| Some(Rows::between_passes(pair, index_bytes)));
        if pass.parts() == 1 {
            let to = Rows { values: plan.values, offset: 0, indices: Some((plan.indices, 8)) };
            return launch(runtime, plan, pass, from, to);
        }
        let count = rows * pass.output_length();
        let pair = [runtime.allocate(count * plan.input.dtype().size())?, runtime.allocate(count * index_bytes)?];
        launch(runtime, plan, pass, from, Rows::between_passes(&pair, index_bytes))?;
        pass = pass.next(runtime, plan);
        earlier = Some(pair);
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

/// What a program's text depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Variant {
    merges: bool,
    key_bytes: usize,
    fused: Option<Key>,
}

impl Variant {
    /// With a space, the pass computes the plan's expression.
    fn of(runtime: &Runtime, plan: &Sort<'_>, merges: bool, space: Option<&Space>) -> Variant {
        let fused = space.map(|space| Key::new(runtime, &plan.input, space, JOB_WORDS + 5));
        Variant { merges, key_bytes: plan.input.dtype().size(), fused }
    }

    fn name(&self) -> &'static str {
        if self.merges { "sort_merge" } else { "sort_parts" }
    }

    fn program(&self, runtime: &Runtime, plan: &Sort<'_>) -> Result<Arc<Program>> {
        checks::rows::sort(runtime, self.key_bytes, tile(runtime, plan), self.merges)?;
        runtime.program(self, || self.source(runtime, plan))
    }

    fn source(&self, runtime: &Runtime, plan: &Sort<'_>) -> ProgramSource {
        let text = match (self.merges, common::is_gpu(runtime)) {
            (true, _) => MERGE_PATH,
            (false, true) => BITONIC,
            (false, false) => RADIX,
        };
        let dtype = dtype_token(plan.input.dtype());
        let start = match &self.fused {
            Some(key) => common::continued(key.source(self.name(), false), &[("FUSED", &1), ("DTYPE", &dtype)], &[]),
            None => common::source(runtime, self.name(), &[("FUSED", &0)], &[INDICES]),
        };
        let defines: [(_, &dyn std::fmt::Display); 3] =
            [("KEY", &common::bits_type(self.key_bytes)), ("TILE", &tile(runtime, plan)), ("INSERTION", &INSERTION)];
        common::continued(start, &defines, &[PASS, text])
    }
}

/// Builds the fixed programs for rows of any length.
pub(super) fn build_for_any_size(runtime: &Runtime, plan: &Sort<'_>) -> Result<()> {
    for merges in [false, true] {
        Variant::of(runtime, plan, merges, None).program(runtime, plan)?;
    }
    Ok(())
}

fn space_of(runtime: &Runtime, plan: &Sort<'_>) -> Space {
    // On a GPU, neighbouring work-items take neighbouring elements.
    let width =
        if common::is_gpu(runtime) { 1 } else { fused::vector_width(runtime, [plan.input.dtype()].into_iter()) };
    Space::along_last_axis(&plan.input, width)
}

/// The plan's expression in a contiguous buffer, unless the first pass has a program that computes it.
fn store_unless_specialised(runtime: &Runtime, plan: &Sort<'_>, first: Pass) -> Result<Option<Buffer>> {
    let input = &plan.input;
    if !prologue::fits_scratch(runtime, input) {
        return Ok(None);
    }
    let own = Variant::of(runtime, plan, first.merges, Some(&space_of(runtime, plan)));
    match runtime.own_program(&own, || general::stakes_of_prologue(runtime, input), || own.source(runtime, plan)) {
        Readiness::NotYet => {
            Storing::ForNow.store_in_scratch(runtime, input, Layout::contiguous(input.shape)).map(Some)
        }
        Readiness::Ready(_) | Readiness::BuildNow => Ok(None),
    }
}

/// With no rows to read `from`, the pass computes the plan's expression.
fn launch(runtime: &Runtime, plan: &Sort<'_>, pass: Pass, from: Option<Rows<'_>>, to: Rows<'_>) -> Result<()> {
    let [rows, _] = plan.input.rows_and_length();
    let space = from.is_none().then(|| space_of(runtime, plan));
    let variant = Variant::of(runtime, plan, pass.merges, space.as_ref());
    let program = variant.program(runtime, plan)?;
    let name = variant.name();
    let packed = variant
        .fused
        .zip(space)
        .map(|(key, space)| key.space_argument(runtime, &plan.input, &space, Tiling::NONE, None))
        .transpose()?;
    // A fused pass reads no rows, and the output stands in for their buffers.
    let from = from.unwrap_or(Rows { indices: None, ..to });
    let kernel = program.kernel(name)?;
    let Division { groups, extra, scratch } = divide(runtime, plan, pass)?;

    let (inputs, input_index_bytes) = from.args();
    let (outputs, output_index_bytes) = to.args();
    let job = Job {
        rows: rows as u64,
        length: pass.length as u64,
        offset: from.offset as u64,
        input_index_bytes: input_index_bytes as u64,
        span: pass.span as u64,
        parts: pass.parts() as u64,
        kept: pass.kept as u64,
        output_length: pass.output_length() as u64,
        output_index_bytes: output_index_bytes as u64,
        sign: plan.keys.sign,
        infinity: plan.keys.infinity,
        largest: plan.keys.largest,
        flip: plan.keys.flip,
        extra: extra.map(|word| word as u64),
    };
    let mut args =
        packed.as_ref().map(|packed| fused::reading_args(packed, &plan.input, to.values)).unwrap_or_default();
    args.push(Arg::value(&job));
    args.extend(inputs.into_iter().chain(outputs).chain(scratch.as_ref().map(Arg::Buffer)));
    let grid = Grid { groups, group_size: common::group_size_in_style(runtime, kernel) };
    runtime.launch(kernel, &args, grid, cost(plan, pass, &job, packed.is_some()))
}

/// How a pass is divided among work-groups.
struct Division {
    groups: usize,
    /// The job's last two words, which each kernel explains.
    extra: [usize; 2],
    scratch: Option<Buffer>,
}

fn divide(runtime: &Runtime, plan: &Sort<'_>, pass: Pass) -> Result<Division> {
    let [rows, _] = plan.input.rows_and_length();
    let parts = rows * pass.parts();
    let tile = tile(runtime, plan);
    if pass.merges {
        let tiles_per_part = pass.kept.min(pass.length).div_ceil(tile);
        return Ok(Division { groups: parts * tiles_per_part, extra: [tiles_per_part, 0], scratch: None });
    }
    if common::is_gpu(runtime) {
        let log2 = |count: usize| count.next_power_of_two().ilog2() as usize;
        let groups = parts.div_ceil(tile / pass.span);
        return Ok(Division { groups, extra: [log2(pass.span), log2(pass.kept)], scratch: None });
    }
    let capacity = if 2 * pass.kept < INSERTION { INSERTION } else { 16 * pass.kept }.min(pass.span);
    // Several work-items for each core even out the load, unless their scratch would be large.
    let items = runtime.info().cores() * if capacity > CPU_STRETCH { 1 } else { 8 };
    let parts_each = parts.div_ceil(items).max(CPU_STRETCH / pass.span);
    let groups = parts.div_ceil(parts_each);
    let entry_bytes = 2 * plan.input.dtype().size().max(4);
    let scratch = runtime.allocate(groups * 2 * capacity * entry_bytes)?;
    Ok(Division { groups, extra: [parts_each, capacity], scratch: Some(scratch) })
}

fn cost(plan: &Sort<'_>, pass: Pass, job: &Job, is_fused: bool) -> Cost {
    let [rows, _] = plan.input.rows_and_length();
    let size = plan.input.dtype().size();
    let read_per_row = pass.length * (size + job.input_index_bytes as usize);
    let written_per_row = pass.output_length() * (size + job.output_index_bytes as usize);
    // For each element. A bitonic network makes about log2(span)^2 / 2.
    let comparisons = if pass.merges { 2 } else { u64::from(pass.span.max(2).ilog2()).pow(2) / 2 + 1 };
    if is_fused {
        return fused::cost(&plan.input, rows * written_per_row, COMPARISON * comparisons);
    }
    let bytes = (read_per_row + written_per_row).saturating_mul(rows);
    common::moving(bytes).as_slow_as(COMPARISON * comparisons * (rows * pass.length) as u64)
}

/// The elements for one work-group. On a GPU their keys and 16-bit positions take at most 12 KiB.
fn tile(runtime: &Runtime, plan: &Sort<'_>) -> usize {
    if common::is_gpu(runtime) { 8192 / plan.input.dtype().size().max(4) } else { CPU_STRETCH }
}
