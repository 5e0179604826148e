//! Runs one choice: aligns the operands that matrix units cannot read, multiplies, and reduces split-K's partial sums.

use std::sync::Arc;

use bytemuck::bytes_of;
use smallvec::SmallVec;

use super::super::common::window;
use super::arguments::{Arguments, ExpressionArguments, window_needs_buffer};
use super::choose::Choice;
use super::config::{Config, GEMV_MAX_ITEMS, USUAL_ITEMS, acc_bytes};
use super::partition::{GemvGroup, cpu_quantized_columns, cpu_work_tile, gemv_group, split_depth, tile_count};
use super::source;
use super::variant::{Lines, Variant};
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Cost, Grid, Kernel, Program, ProgramSource, Runtime};
use crate::buffer::Buffer;
use crate::error::bail;
use crate::plan::gemm::{A, B, BatchAxis, Epilogue, Gemm, MAX_EPILOGUE_INPUTS, Matrix, OUT, Product};
use crate::plan::{Expression, Window};
use crate::quantization::PANEL;
use crate::{DType, DeviceInfo, Result};

/// What a program's text depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Gemm(Variant, Option<Expression>),
    SplitK(DType, Option<Expression>),
    Align(DType),
}

impl Key {
    /// The program that applies an epilogue: the one that has the whole sums.
    pub fn with_expression(variant: Variant, is_split: bool, expression: &Expression) -> Key {
        let expression = Some(expression.clone());
        if is_split { Key::SplitK(variant.dtype, expression) } else { Key::Gemm(variant, expression) }
    }

    pub fn source(&self, info: &DeviceInfo) -> ProgramSource {
        match self {
            Key::Gemm(variant, expression) => source::gemm(*variant, expression.as_ref(), info),
            Key::SplitK(dtype, expression) => source::split_k(*dtype, expression.as_ref()),
            Key::Align(dtype) => source::align(*dtype),
        }
    }

    fn program(&self, runtime: &Runtime) -> Result<Arc<Program>> {
        runtime.program(self, || self.source(runtime.info()))
    }
}

/// Into how many parts a choice really cuts k.
pub(super) fn splits(choice: Choice, product: &Product) -> usize {
    product.k.div_ceil(split_depth(choice.variant.config, product, choice.splits))
}

/// Whether the kernel adds in the same order with this epilogue as with none. In a GPU's GEMV, that order depends on the
/// largest work-group, which the compiler picks for each program.
pub(super) fn sums_as_bare(runtime: &Runtime, variant: Variant, expression: &Expression) -> Result<bool> {
    if !matches!(variant.config, Config::GemvGpu | Config::GemvQuantized { is_gpu_style: true, .. }) {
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
    let is_aligned = |operand| Lines::of(product, operand).suit_matrix_units(variant.config, variant.dtype);
    if variant.config.uses_matrix_units() && !(is_aligned(A) && is_aligned(B)) {
        Key::Align(variant.dtype).program(runtime)?;
    }
    Ok(())
}

/// Builds a variant, and refuses it if the driver will not run a whole work-group of it.
pub(super) fn prepare(runtime: &Runtime, variant: Variant, expression: Option<&Expression>) -> Result<Arc<Program>> {
    let program = Key::Gemm(variant, expression.cloned()).program(runtime)?;
    let allowed = program.kernel("gemm")?.max_group_size();
    if let Some(items) = variant.config.group_size().filter(|&items| items > allowed) {
        bail!(Unsupported, "matmul", "it needs {items} work-items in a group, and the driver allows {allowed}");
    }
    Ok(program)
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

    let aligned_a = align_if_needed(runtime, variant, &mut product, A, a)?;
    let aligned_b = align_if_needed(runtime, variant, &mut product, B, b)?;
    let a = aligned_a.as_ref().unwrap_or(a);
    let b = aligned_b.as_ref().unwrap_or(b);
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
    let (work_tile, group_size) = match config {
        Config::Tiled { tile, .. } | Config::Mma { tile, .. } | Config::Wgmma { tile } | Config::Waves { tile, .. } => {
            ([tile.m, tile.n], config.group_size().unwrap_or(1))
        }
        Config::Panels { .. } | Config::GemvCpu { .. } | Config::Depthwise { vector_bytes: Some(_) } => {
            (cpu_work_tile(info, variant, product), 1)
        }
        Config::GemvGpu => {
            let max_items = allowed_group_size(kernel, GEMV_MAX_ITEMS);
            let GemvGroup { teams, lanes } = gemv_group(info, variant, product, max_items);
            ([gemv.rows, teams * gemv.columns], teams * lanes)
        }
        Config::GemvQuantized { is_gpu_style: false, .. } => ([gemv.rows, cpu_quantized_columns(product.k)], 1),
        Config::GemvQuantized { .. } => {
            let items = allowed_group_size(kernel, GEMV_MAX_ITEMS);
            ([gemv.rows, items.min(PANEL)], items)
        }
        Config::Direct => ([4, 4], allowed_group_size(kernel, USUAL_ITEMS)),
        Config::Depthwise { vector_bytes: None } => ([4, variant.pieces[A]], allowed_group_size(kernel, USUAL_ITEMS)),
    };
    let tiles = tile_count(product, work_tile) * splits;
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

/// The largest power of two that is at most `wanted` and that the kernel allows.
fn allowed_group_size(kernel: &Kernel, wanted: usize) -> usize {
    1 << wanted.min(kernel.max_group_size()).ilog2()
}

/// If matrix units cannot read an operand where it lies, copies it so that each line starts at a multiple of 16 bytes.
/// `product` then describes the copy.
fn align_if_needed(
    runtime: &Runtime,
    Variant { config, dtype, .. }: Variant,
    product: &mut Product,
    operand: usize,
    from: &Buffer,
) -> Result<Option<Buffer>> {
    if !config.uses_matrix_units() {
        return Ok(None);
    }
    let lines = Lines::of(product, operand);
    if lines.suit_matrix_units(config, dtype) {
        return Ok(None);
    }

    // The kernel takes the copy as a `Product`, whose a and out have a row for each line.
    let piece = 16 / dtype.size();
    let pitch = lines.length.next_multiple_of(piece);
    let mut copy = Product { m: lines.count, n: lines.length, k: 1, windowed: None, ..product.clone() };
    copy.matrices[A] = Matrix { offset: product.matrices[operand].offset, row: lines.stride, column: lines.step };
    copy.matrices[OUT] = Matrix { offset: 0, row: pitch as isize, column: 1 };
    let mut elements = lines.count * pitch;
    for (axis, copied) in product.batch.iter_mut().zip(&mut copy.batch).rev() {
        // An operand that the batches share is copied once.
        let is_shared = axis.strides[operand] == 0;
        let size = if is_shared { 1 } else { axis.size };
        let stride = if is_shared { 0 } else { elements as isize };
        *copied = BatchAxis { size, strides: [axis.strides[operand], 0, 0, stride] };
        axis.strides[operand] = stride;
        elements = elements.saturating_mul(size);
    }
    let lines_are_rows = lines.along_k == (operand == A);
    product.matrices[operand] = match lines_are_rows {
        true => Matrix { offset: 0, row: pitch as isize, column: 1 },
        false => Matrix { offset: 0, row: 1, column: pitch as isize },
    };

    let bytes = elements.saturating_mul(dtype.size());
    let aligned = runtime.allocate(bytes)?;
    let program = Key::Align(dtype).program(runtime)?;
    let kernel = program.kernel("align")?;
    let group_size = allowed_group_size(kernel, USUAL_ITEMS);
    let pieces_per_line = pitch / piece;
    let columns = pieces_per_line.next_power_of_two().min(group_size).min(32);
    let rows = group_size / columns;
    let groups = lines.count.div_ceil(rows) * pieces_per_line.div_ceil(columns) * copy.batches();
    let launch = Launch {
        kernel,
        arguments: Arguments { work_tile: [rows as u16, columns as u16], ..Arguments::new(&copy) },
        epilogue: None,
        window: None,
        grid: Grid { groups, group_size },
        cost: Cost::new(2 * bytes as u64, 0),
    };
    launch.run(runtime, &[from, &aligned])?;
    Ok(Some(aligned))
}

/// One launch of a kernel whose last argument is a `Product`.
struct Launch<'a> {
    kernel: &'a Kernel,
    arguments: Arguments,
    epilogue: Option<FusedArguments<'a>>,
    window: Option<&'a Window>,
    grid: Grid,
    cost: Cost,
}

/// What a kernel takes if its epilogue has a fused expression.
#[derive(Clone, Copy)]
struct FusedArguments<'a> {
    epilogue: &'a Epilogue<'a>,
    second_output: Option<&'a Buffer>,
    values: ExpressionArguments,
}

impl Launch<'_> {
    /// The kernel takes `buffers`, then those of its fused expression if it has one, and then the `Product`.
    fn run(self, runtime: &Runtime, buffers: &[&Buffer]) -> Result<()> {
        let mut product = SmallVec::<[u8; 1024]>::from_slice(bytes_of(&self.arguments));
        if let Some(fused) = &self.epilogue {
            product.extend_from_slice(bytes_of(&fused.values));
        }
        let mut product_buffer = None;
        if let Some(window) = self.window {
            product.extend_from_slice(bytes_of(&window::Arguments::new(window)));
            if window_needs_buffer(runtime.info()) {
                product_buffer = Some(runtime.upload(&product)?);
            }
        }

        let mut args: SmallVec<[Arg<'_>; 12]> = buffers.iter().map(|buffer| Arg::Buffer(buffer)).collect();
        if let Some(FusedArguments { epilogue, second_output, .. }) = self.epilogue {
            // A buffer that the kernel does not touch still needs some argument.
            args.push(Arg::Buffer(second_output.unwrap_or(buffers[0])));
            for index in 0..MAX_EPILOGUE_INPUTS {
                let input = epilogue.inputs.get(index).and_then(|input| input.buffer);
                args.push(Arg::Buffer(input.unwrap_or(buffers[0])));
            }
        }
        args.push(product_buffer.as_ref().map_or(Arg::Value(&product), Arg::Buffer));
        runtime.launch(self.kernel, &args, self.grid, self.cost)
    }
}
