//! Runs one choice: copies the operands that its kernel cannot read, multiplies, and reduces split-K's partial sums.

use super::arguments::{Arguments, ExpressionArguments};
use super::choose::Choice;
use super::config::{Config, GEMV_MAX_ITEMS, USUAL_ITEMS, WINOGRAD_TILE, acc_bytes};
use super::enqueue::{FusedArguments, Launch, allowed_group_size};
use super::partition::{
    GemvGroup, cpu_quantized_columns, cpu_work_tile, gemv_dots_columns, gemv_group, routed_tile_count, split_depth,
    tile_count,
};
use super::programs::{Key, prepare};
use super::variant::{Variant, needs_copy};
use super::{copies, winograd};
use crate::backend::Backend;
use crate::backend::opencl::{Cost, Grid, Kernel, Runtime};
use crate::plan::Expression;
use crate::plan::gemm::{A, B, Gemm, Product};
use crate::quantization::PANEL;
use crate::{DeviceInfo, Result};

/// Into how many parts a choice really cuts k.
pub(super) fn splits(choice: Choice, product: &Product) -> usize {
    product.k.div_ceil(split_depth(choice.variant.config, product, choice.splits))
}

/// Whether the kernel adds in the same order with this epilogue as with none. In a GPU's GEMV, that order depends on
/// the largest work-group, which the compiler picks for each program.
pub(super) fn sums_as_bare(runtime: &Runtime, variant: Variant, expression: &Expression) -> Result<bool> {
    if !matches!(
        variant.config,
        Config::GemvGpu | Config::GemvDots { .. } | Config::GemvQuantized { is_gpu_style: true }
    ) {
        return Ok(true);
    }
    let group_size = |expression| -> Result<usize> {
        Ok(allowed_group_size(prepare(runtime, variant, expression)?.kernel("gemm")?, GEMV_MAX_ITEMS))
    };
    Ok(group_size(Some(expression))? == group_size(None)?)
}

/// Builds every program that a choice runs with no epilogue.
pub(super) fn prepare_all(runtime: &Runtime, choice: Choice, product: &Product) -> Result<()> {
    let variant = choice.variant;
    prepare(runtime, variant, None)?;
    if splits(choice, product) > 1 {
        Key::SplitK(variant.dtype, None).program(runtime)?;
    }
    if [A, B].into_iter().any(|operand| needs_copy(variant.config, variant.dtype, product, operand)) {
        Key::of_copy(variant).program(runtime)?;
    }
    Ok(())
}

/// The operands' dtypes are taken from the choice.
pub(super) fn run(runtime: &Runtime, gemm: &Gemm<'_>, choice: Choice) -> Result<()> {
    multiply(runtime, gemm, choice, true)
}

/// Runs the same programs as [`run`], with the epilogue's expression switched off.
pub(super) fn run_for_check(runtime: &Runtime, gemm: &Gemm<'_>, choice: Choice) -> Result<()> {
    multiply(runtime, gemm, choice, false)
}

fn multiply(runtime: &Runtime, gemm: &Gemm<'_>, choice: Choice, applies_expression: bool) -> Result<()> {
    let Choice { variant, transposed, .. } = choice;
    let mut product = if transposed { gemm.product.transposed() } else { gemm.product.clone() };
    let [a, b] = if transposed { [gemm.b, gemm.a] } else { [gemm.a, gemm.b] };
    let depth = split_depth(variant.config, &product, choice.splits);
    let splits = product.k.div_ceil(depth);
    // The kernel that has the whole sums applies the expression. With split-K, that is the second.
    let expression = gemm.epilogue.map(|epilogue| epilogue.expression);
    let program = prepare(runtime, variant, expression.filter(|_| splits == 1))?;
    let kernel = program.kernel("gemm")?;

    let a_copy = copies::arrange(runtime, variant, &mut product, A, a)?;
    let b_copy = copies::arrange(runtime, variant, &mut product, B, b)?;
    let a = a_copy.as_ref().unwrap_or(a);
    let b = b_copy.as_ref().unwrap_or(b);
    if variant.config.is_winograd() {
        product = winograd::in_patches(&product);
    }
    // With no addend the kernel reads none, but still needs some buffer for the argument.
    let addend = gemm.addend.unwrap_or(a);

    let (work_tile, grid) = work_tile_and_grid(runtime.info(), variant, &product, splits, kernel);
    let arguments = Arguments {
        split_depth: depth as u64,
        splits: splits as u32,
        work_tile: work_tile.map(|size| size as u16),
        factors: gemm.factors(),
        ..Arguments::new(&product)
    };
    let second_step = gemm.second_output.map(|second| second.step);
    let epilogue = gemm.epilogue.map(|epilogue| FusedArguments {
        epilogue,
        second_output: gemm.second_output.map(|second| second.buffer),
        values: ExpressionArguments::new(epilogue, second_step, transposed, applies_expression),
    });
    let window = product.windowed.as_ref().map(|windowed| &windowed.window);
    let launch = Launch { kernel, arguments, epilogue, window, grid, cost: cost(gemm, variant) };
    if splits == 1 {
        return launch.run(runtime, &[a, b, addend, gemm.out]);
    }

    let partial_bytes = product.results() * splits * acc_bytes(variant.dtype);
    let partial = runtime.allocate(partial_bytes)?;
    let reduction = Key::SplitK(variant.dtype, expression.cloned()).program(runtime)?;
    Launch { epilogue: None, ..launch }.run(runtime, &[a, b, addend, &partial])?;

    let kernel = reduction.kernel("reduce_split_k")?;
    let group_size = allowed_group_size(kernel, USUAL_ITEMS);
    let grid = Grid { groups: product.results().div_ceil(group_size), group_size };
    let cost = Cost::new(partial_bytes as u64, 0);
    Launch { kernel, arguments, epilogue, window: None, grid, cost }.run(runtime, &[&partial, addend, gemm.out])
}

/// The rows and columns of a work tile, and the grid that has one for each split of each part of the result.
fn work_tile_and_grid(
    info: &DeviceInfo,
    variant: Variant,
    product: &Product,
    splits: usize,
    kernel: &Kernel,
) -> ([usize; 2], Grid) {
    let Variant { config, gemv, .. } = variant;
    let even = &*product.evenly_routed();
    let (work_tile, group_size) = match config {
        Config::Tiled { tile, .. }
        | Config::Mma { tile, .. }
        | Config::Wgmma { tile }
        | Config::Waves { tile, .. }
        | Config::Packed { tile, .. }
        | Config::TiledDots { tile, .. } => ([tile.m, tile.n], config.group_size().unwrap_or(1)),
        Config::WinogradGpu => ([WINOGRAD_TILE.m, WINOGRAD_TILE.n], config.group_size().unwrap_or(1)),
        Config::Panels { .. }
        | Config::WinogradCpu { .. }
        | Config::GemvCpu { .. }
        | Config::Depthwise { vector_bytes: Some(_) } => (cpu_work_tile(info, variant, even), 1),
        Config::GemvGpu => {
            let max_items = allowed_group_size(kernel, GEMV_MAX_ITEMS);
            let GemvGroup { teams, lanes } = gemv_group(info, variant, even, max_items);
            ([gemv.rows, teams * gemv.columns], teams * lanes)
        }
        Config::GemvQuantized { is_gpu_style: false } => ([gemv.rows, cpu_quantized_columns(product.k)], 1),
        Config::GemvQuantized { .. } => {
            let items = allowed_group_size(kernel, GEMV_MAX_ITEMS);
            ([gemv.rows, items.min(PANEL)], items)
        }
        Config::GemvDots { .. } => {
            let items = allowed_group_size(kernel, GEMV_MAX_ITEMS);
            ([gemv.rows, gemv_dots_columns(info, even, items)], items)
        }
        Config::Direct => ([4, 4], allowed_group_size(kernel, USUAL_ITEMS)),
        Config::Depthwise { vector_bytes: None } => ([4, variant.pieces[A]], allowed_group_size(kernel, USUAL_ITEMS)),
    };
    let tiles = match product.routes {
        Some(routes) => routed_tile_count(product, routes, work_tile),
        None => tile_count(product, work_tile) * splits,
    };
    let has_tile_per_item = matches!(config, Config::Direct | Config::Depthwise { .. });
    let groups = if has_tile_per_item { tiles.div_ceil(group_size) } else { tiles };
    (work_tile, Grid { groups, group_size })
}

fn cost(gemm: &Gemm<'_>, variant: Variant) -> Cost {
    let multiplications = gemm.product.work() as u64;
    // Dequantising a weight takes three times as long as multiplying by it.
    let with_dequantising =
        if matches!(variant.config, Config::GemvQuantized { .. }) { 8 * multiplications } else { 0 };
    Cost::new(gemm.bytes() as u64, multiplications.saturating_mul(2))
        .computed_in(variant.dtype)
        .as_slow_as(with_dequantising)
}
