//! Launches the kernels of `kernels/scan`. A long line takes reduce-then-scan: the tiles' totals, a scan of those, and
//! then the tiles.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::checks;
use super::common::{self, CPU_STRETCH, GROUP_SCAN, VECTORS};
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Grid, Program, Runtime, dtype_token};
use crate::layout::Layout;
use crate::plan::{Running, Scan, Strided};
use crate::{DType, Result};

const TILES: &str = include_str!("../../../../kernels/scan/tiles.cl");
const SCALED: &str = include_str!("../../../../kernels/scan/scaled.cl");
const FLOAT_PRODUCT: &str = include_str!("../../../../kernels/scan/float_product.cl");
const SCAN: &str = include_str!("../../../../kernels/scan/scan.cl");

/// Across lines, the vectors that a CPU's work-item takes side by side.
const CPU_STRIP: usize = 64;
/// Across lines, the rows in a tile.
const TILE_ROWS: std::ops::RangeInclusive<usize> = 32..=2048;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Job {
    outer: u64,
    length: u64,
    inner: u64,
    offset: u64,
    tile: u64,
    tiles: u64,
    writes_totals: u64,
    sharing_log2: u64,
    tasks_each: u64,
    of_totals: u64,
}

pub(super) fn run(runtime: &Runtime, plan: &Scan<'_>) -> Result<()> {
    scan(runtime, plan, false)
}

/// What follows from a scan's input.
#[derive(Clone, Copy)]
struct Variant {
    result: DType,
    total: DType,
    /// Whether a total is a significand and an exponent.
    scaled: bool,
    width: usize,
    steps: usize,
    strip: usize,
}

impl Variant {
    fn of(runtime: &Runtime, running: Running, input: DType) -> Variant {
        let gpu = common::is_gpu(runtime);
        let result = if input.is_float() { input } else { DType::U64 };
        let total = result.computed_in();
        Variant {
            result,
            total,
            scaled: running == Running::Product && result.is_float(),
            width: if gpu && result.size() > 2 { 4 } else { 8 },
            steps: 16 / total.size(),
            strip: if gpu { 1 } else { CPU_STRIP },
        }
    }
}

/// Builds the programs for long lines, whose totals are scanned too, and for later axes that shrink to size 1.
pub(super) fn build_for_any_size(runtime: &Runtime, plan: &Scan<'_>) -> Result<()> {
    let [_, _, inner] = plan.shape();
    for dtype in [plan.input.dtype, Variant::of(runtime, plan.running, plan.input.dtype).total] {
        program(runtime, plan, dtype, inner == 1)?;
        program(runtime, plan, dtype, true)?;
    }
    Ok(())
}

/// The program for this plan's operation, on an input of this dtype.
fn program(runtime: &Runtime, plan: &Scan<'_>, dtype: DType, along_rows: bool) -> Result<Arc<Program>> {
    let Variant { result, total, scaled, width, steps, strip } = Variant::of(runtime, plan.running, dtype);
    runtime.program(&(plan.name(), dtype, along_rows), || {
        let defines: [(_, &dyn std::fmt::Display); 7] = [
            ("INPUT", &dtype_token(dtype)),
            ("OUTPUT", &result),
            ("TOTAL", &total),
            ("ALONG_ROWS", &u8::from(along_rows)),
            ("WIDTH", &width),
            ("STEPS", &steps),
            ("STRIP", &strip),
        ];
        if scaled {
            return common::source(
                runtime,
                plan.name(),
                &defines,
                &[VECTORS, SCALED, GROUP_SCAN, TILES, FLOAT_PRODUCT],
            );
        }
        let (combine, identity) = match plan.running {
            Running::Sum => ("((x) + (y))", "0"),
            Running::Product => ("((x) * (y))", "1"),
            Running::Maximum => {
                ("((x) > (y) ? (x) : (y))", if total.is_float() { "((VALUE(TOTAL))(-INFINITY))" } else { "0" })
            }
        };
        let arithmetic: [(_, &dyn std::fmt::Display); 4] = [
            ("COMBINE(x, y)", &combine),
            ("IDENTITY", &identity),
            ("ADDS_FLOATS", &u8::from(total.is_float() && plan.running == Running::Sum)),
            ("SCANNED", &"VECTOR(VALUE(TOTAL), STEPS)"),
        ];
        common::source(runtime, plan.name(), &[&defines[..], &arithmetic].concat(), &[VECTORS, GROUP_SCAN, TILES, SCAN])
    })
}

/// With `of_totals`, the input and the output hold totals. Those of a product of floats take two numbers each.
fn scan(runtime: &Runtime, plan: &Scan<'_>, of_totals: bool) -> Result<()> {
    let Scan { running, input, output } = plan;
    let [outer, length, inner] = plan.shape();
    let gpu = common::is_gpu(runtime);
    let Variant { result, total, scaled, width, steps, strip } = Variant::of(runtime, *running, input.dtype);
    let program = program(runtime, plan, input.dtype, inner == 1)?;
    let kernel = program.kernel("scan")?;

    let group_size = common::group_size_in_style(runtime, kernel);
    let vectors = length.div_ceil(width);
    let strips = inner.div_ceil(strip * width);
    let (tile, sharing) = match (inner, gpu) {
        (1, true) => {
            // At least 8 work-items share a tile, to cover a 128-byte cache line.
            let sharing = vectors.div_ceil(steps).max(vectors.min(8)).next_power_of_two().min(group_size);
            (sharing * steps * width, sharing)
        }
        (1, false) => (CPU_STRETCH, 1),
        _ => {
            // Lines are cut short only to fill the device, since that costs a second reading.
            let wanted = runtime.work_items_to_fill().unwrap_or(runtime.info().cores()).div_ceil(outer * strips);
            (length.div_ceil(wanted).clamp(*TILE_ROWS.start(), *TILE_ROWS.end()), 1)
        }
    };
    checks::rows::scan(runtime, plan, tile)?;
    let tiles = length.div_ceil(tile);
    let tasks_each = if gpu { 1 } else { CPU_STRETCH.div_ceil(tile.min(length) * inner.min(strip * width)) };
    let grid = Grid { groups: (outer * tiles * strips * sharing).div_ceil(tasks_each * group_size), group_size };
    let launch = |totals, writes_totals: bool| {
        let job = Job {
            outer: outer as u64,
            length: length as u64,
            inner: inner as u64,
            offset: input.layout.offset as u64,
            tile: tile as u64,
            tiles: tiles as u64,
            writes_totals: writes_totals.into(),
            sharing_log2: sharing.ilog2().into(),
            tasks_each: tasks_each as u64,
            of_totals: of_totals.into(),
        };
        let args = [Arg::value(&job), Arg::Buffer(input.buffer), Arg::Buffer(totals), Arg::Buffer(output)];
        let written = if writes_totals { 0 } else { input.layout.numel() * result.size() };
        runtime.launch(kernel, &args, grid, common::moving(input.bytes() + written))
    };
    if tiles == 1 {
        // No totals are read or written, and the output stands in for their buffer.
        return launch(output, false);
    }
    let layout = Layout::contiguous(&[outer, tiles, inner]);
    let bytes = layout.numel() * total.size() * if scaled { 2 } else { 1 };
    let totals = runtime.allocate(bytes)?;
    let scanned = runtime.allocate(bytes)?;
    launch(&totals, true)?;
    let input = Strided { buffer: &totals, dtype: total, layout };
    scan(runtime, &Scan { running: *running, input, output: &scanned }, true)?;
    launch(&scanned, false)
}
