//! Launches the kernels of `kernels/quantized`.

mod check;

use std::fmt::Display;

use bytemuck::{Pod, Zeroable};

use super::fixed::{self, CPU_STRETCH, INDICES};
use super::fused::{self, define};
use crate::Result;
use crate::backend::opencl::{Arg, Cost, Grid, Runtime, Source};
use crate::plan::{Expand, Packed, Project, Rows};
use crate::quantization::{PANEL, Planes, Quantization, SLICE};
use check::Use;

const DECODE: &str = include_str!("../../../../../kernels/quantized/decode.cl");
const EXPAND: &str = include_str!("../../../../../kernels/quantized/expand.cl");
const PROJECT: &str = include_str!("../../../../../kernels/quantized/project.cl");

/// The rows of input that share a reading of the weights, where there are several.
const TILE_ROWS: usize = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct ExpandJob {
    from: u64,
    first: u64,
    count: u64,
    planes: [u32; 6],
    first_slice: u32,
    slices: u32,
    each: u32,
    index_bytes: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct ProjectJob {
    outputs: u64,
    first: u64,
    planes: [u32; 6],
    slices: u32,
    count: u32,
}

pub(super) fn expand(runtime: &Runtime, plan: &Expand<'_>) -> Result<()> {
    check::once(runtime, plan.part.format, Use::Expand).and_then(|()| launch_expand(runtime, plan))
}

pub(super) fn project(runtime: &Runtime, plan: &Project<'_>) -> Result<()> {
    let used = if plan.count == 1 { Use::OneRow } else { Use::FewRows };
    check::once(runtime, plan.part.format, used).and_then(|()| launch_project(runtime, plan))
}

/// A part is small enough for 32 bits.
fn planes(part: &Packed<'_>) -> [u32; 6] {
    let Planes { rows, items, starts } = part.planes();
    [rows, items[0], items[1], items[2], starts[1], starts[2]].map(|number| number as u32)
}

fn source(runtime: &Runtime, name: &str, format: Quantization, width: usize) -> Source {
    let packing = format.packing();
    let defines: [(_, &dyn Display); 8] = [
        ("WIDTH", &width),
        ("BITS", &packing.bits),
        ("ZERO", &packing.zero()),
        ("BLOCK", &packing.block),
        ("SPAN", &packing.span),
        ("FLOAT", &if packing.is_bf16 { "bf16" } else { "f16" }),
        ("HAS_OFFSET", &u8::from(packing.has_offset)),
        ("SCALES", &(packing.scales as u8)),
    ];
    let mut source = fixed::source(runtime, &format!("{name}({format})"), &defines, &[]);
    if let Some(levels) = packing.levels {
        let bytes = levels.map(|level| level as u8 ^ 128);
        let words = bytes.as_chunks().0.iter().map(|&word| format!("{:#x}u", u32::from_le_bytes(word)));
        define(&mut source.text, "LEVELS", Vec::from_iter(words).join(", "));
    }
    source.text.push_str(DECODE);
    source
}

fn launch_expand(runtime: &Runtime, plan: &Expand<'_>) -> Result<()> {
    let &Expand { ref part, ref rows, count, ref slices, output } = plan;
    let program = runtime.program(&("expand", part.format), || {
        fixed::continued(source(runtime, "expand", part.format, 1), &[], &[INDICES, EXPAND])
    })?;
    let kernel = program.kernel("expand")?;
    let (each, group_size) =
        if fixed::is_gpu(runtime) { (1, fused::group_size(kernel)) } else { (CPU_STRETCH / SLICE, 1) };
    let (from, indices, index_bytes) = match rows {
        Rows::From(from) => (*from, part.buffer, 0),
        Rows::Picked(indices) => (0, indices.buffer, indices.dtype.size()),
    };
    let job = ExpandJob {
        from: from as u64,
        first: part.first as u64,
        count: count as u64,
        planes: planes(part),
        first_slice: slices.start as u32,
        slices: slices.len() as u32,
        each: each as u32,
        index_bytes: index_bytes as u32,
    };
    let [packed, indices, output] = [part.buffer, indices, output].map(Arg::Buffer);
    let grid = Grid { groups: (count * slices.len().div_ceil(each)).div_ceil(group_size), group_size };
    runtime.launch(kernel, &[Arg::value(&job), packed, indices, output], grid, fixed::moving(plan.bytes()))
}

fn launch_project(runtime: &Runtime, plan: &Project<'_>) -> Result<()> {
    let &Project { ref part, input, count, output, outputs } = plan;
    let (gpu, tile_rows) = (fixed::is_gpu(runtime), if count == 1 { 1 } else { TILE_ROWS });
    let program = runtime.program(&("project", part.format, tile_rows), || {
        let decoder = source(runtime, "project", part.format, if gpu { 1 } else { PANEL });
        fixed::continued(decoder, &[("ROWS", &tile_rows)], &[PROJECT])
    })?;
    let kernel = program.kernel("project")?;
    let group_size = if gpu { fused::group_size(kernel) } else { 1 };
    let lanes = if gpu { group_size.min(PANEL) } else { PANEL };
    let job = ProjectJob {
        outputs: outputs as u64,
        first: part.first as u64,
        planes: planes(part),
        slices: (part.columns / SLICE) as u32,
        count: count as u32,
    };
    let [packed, input, output] = [part.buffer, input, output].map(Arg::Buffer);
    let grid = Grid { groups: part.rows.div_ceil(lanes) * count.div_ceil(tile_rows), group_size };
    let cost = Cost::new(plan.bytes() as u64, plan.flops()).as_slow_as(4 * plan.flops());
    runtime.launch(kernel, &[Arg::value(&job), packed, input, output], grid, cost)
}
