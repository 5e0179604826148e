//! Expands quantised weights, and lends their decoder to the matrix products.

use std::fmt::Display;

use bytemuck::{Pod, Zeroable};

use super::checks;
use super::common::{self, CPU_STRETCH, INDICES, define};
use crate::Result;
use crate::backend::opencl::{Arg, Grid, Runtime, dtype_token};
use crate::plan::{Expand, Rows};
use crate::quantization::{Format, SLICE, WHOLE_ROW};

const DECODE: &str = include_str!("../../../../kernels/quantized/dequantize.cl");
const EXPAND: &str = include_str!("../../../../kernels/quantized/expand.cl");

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct ExpandJob {
    from: u64,
    first: u64,
    count: u64,
    shape: [u32; 2],
    first_slice: u32,
    slices: u32,
    each: u32,
    index_bytes: u32,
}

/// `dequantize.cl` and its definitions, for `width` rows at a time. `is_aligned` is its `IS_ALIGNED`.
pub(super) fn decoder(format: Format, width: usize, is_aligned: bool) -> String {
    let packing = format.packing();
    let defines: [(_, &dyn Display); 10] = [
        ("DECODED", &width),
        ("IS_ALIGNED", &u8::from(is_aligned)),
        ("BITS", &packing.bits),
        ("ZERO", &packing.zero()),
        ("BLOCK", &packing.block),
        ("WHOLE_ROW", &WHOLE_ROW),
        ("SPAN", &packing.span),
        ("FLOAT", &dtype_token(packing.float)),
        ("HAS_OFFSET", &u8::from(packing.has_offset)),
        ("SCALES", &(packing.scales as u8)),
    ];
    let mut text = String::new();
    defines.iter().for_each(|(name, value)| define(&mut text, name, value));
    if let Some(levels) = packing.levels {
        let bytes = levels.map(|level| level as u8 ^ 128);
        let words = bytes.as_chunks().0.iter().map(|&word| format!("{:#x}u", u32::from_le_bytes(word)));
        define(&mut text, "LEVELS", Vec::from_iter(words).join(", "));
    }
    text + DECODE
}

pub(super) fn expand(runtime: &Runtime, plan: &Expand<'_>) -> Result<()> {
    let &Expand { ref part, ref rows, count, ref slices, output } = plan;
    checks::storage::expand(runtime, part.format)?;
    let program = runtime.program(&("expand", part.format), || {
        common::source(
            runtime,
            &format!("expand({})", part.format),
            &[],
            &[&decoder(part.format, 1, false), INDICES, EXPAND],
        )
    })?;
    let kernel = program.kernel("expand")?;
    let each = if common::is_gpu(runtime) { 1 } else { CPU_STRETCH / SLICE };
    let group_size = common::group_size_in_style(runtime, kernel);
    let (from, indices, index_bytes) = match rows {
        Rows::From(from) => (*from, part.buffer, 0),
        Rows::Picked(indices) => (0, indices.buffer, indices.dtype.size()),
    };
    let job = ExpandJob {
        from: from as u64,
        first: part.first as u64,
        count: count as u64,
        shape: [part.rows, part.columns].map(|size| size as u32),
        first_slice: slices.start as u32,
        slices: slices.len() as u32,
        each: each as u32,
        index_bytes: index_bytes as u32,
    };
    let [packed, indices, output] = [part.buffer, indices, output].map(Arg::Buffer);
    let grid = Grid { groups: (count * slices.len().div_ceil(each)).div_ceil(group_size), group_size };
    runtime.launch(kernel, &[Arg::value(&job), packed, indices, output], grid, common::moving(plan.bytes()))
}
