//! Runs one choice: copies operands that matrix units cannot read, multiplies, and joins the splits of k.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable, bytes_of};
use smallvec::SmallVec;

use super::super::common::window;
use super::choose::{Choice, USUAL_ITEMS, cpu_block, depth, teams_and_lanes};
use super::method::{Method, ROWS_ITEMS, sum_bytes};
use super::variant::{Lines, Variant};
use super::{blocks, epilogue, source};
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Cost, Grid, Kernel, Program, Runtime};
use crate::buffer::Buffer;
use crate::error::bail;
use crate::plan::gemm::{A, B, BatchAxis, Epilogue, Gemm, MAX_EPILOGUE_INPUTS, Matrix, OUT, Product};
use crate::plan::{Expression, Window};
use crate::quantization::PANEL;
use crate::{DType, DeviceInfo, Result};

/// `Product` in `product.cl`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Arguments {
    sizes: [u64; 3],
    depth: u64,
    batches: u32,
    inner_batches: u32,
    splits: u32,
    block: [u16; 2],
    factors: [u64; 2],
    views: [[i64; 5]; 4],
}

/// What a program with an expression needs of a device's `max_parameter_size`.
pub(super) const FUSED_ARGUMENT_BYTES: usize =
    size_of::<Arguments>() + size_of::<epilogue::Arguments>() + (4 + MAX_EPILOGUE_INPUTS) * size_of::<u64>();

/// Whether a program that has a window gets its `Product` in a buffer.
pub(super) fn spills_windows(info: &DeviceInfo) -> bool {
    FUSED_ARGUMENT_BYTES + size_of::<window::Arguments>() > info.max_parameter_size
}

/// The parts of `Product` that only some programs have.
#[derive(Clone, Copy, Default)]
struct More<'a> {
    epilogue: Option<(&'a Epilogue<'a>, epilogue::Arguments)>,
    window: Option<&'a Window>,
}

const _: () = assert!(size_of::<Arguments>() + 4 * size_of::<u64>() <= 256, "the least that a device may allow");

impl Arguments {
    /// For a product with at most two batch axes.
    fn new(product: &Product) -> Arguments {
        let mut axes = product.batch.iter().rev().copied();
        let [inner, outer] = [(); 2].map(|()| axes.next().unwrap_or(BatchAxis { size: 1, strides: [0; 4] }));
        let view = |place: usize| {
            let Matrix { offset, row, column } = product.matrices[place];
            [offset, row, column, outer.strides[place], inner.strides[place]].map(|number| number as i64)
        };
        Arguments {
            sizes: [product.m, product.n, product.k].map(|size| size as u64),
            depth: product.k as u64,
            batches: product.batches() as u32,
            inner_batches: inner.size as u32,
            splits: 1,
            block: [0; 2],
            factors: [0; 2],
            views: std::array::from_fn(view),
        }
    }

    /// Launches a kernel that takes `buffers`, and then `TARGET_PARAMETERS` past `out`.
    fn launch(
        &self,
        runtime: &Runtime,
        kernel: &Kernel,
        buffers: &[&Buffer],
        More { epilogue, window }: More<'_>,
        grid: Grid,
        cost: Cost,
    ) -> Result<()> {
        let mut bytes = SmallVec::<[u8; 1024]>::from_slice(bytes_of(self));
        epilogue.inspect(|(_, arguments)| bytes.extend_from_slice(bytes_of(arguments)));
        window.inspect(|window| bytes.extend_from_slice(bytes_of(&window::Arguments::new(window))));
        let spilled =
            (window.is_some() && spills_windows(runtime.info())).then(|| runtime.upload(&bytes)).transpose()?;
        let mut args: SmallVec<[Arg<'_>; 11]> = buffers.iter().map(|buffer| Arg::Buffer(buffer)).collect();
        if let Some((epilogue, _)) = epilogue {
            let input = |place: usize| epilogue.inputs.get(place).and_then(|input| input.buffer).unwrap_or(buffers[0]);
            args.extend((0..MAX_EPILOGUE_INPUTS).map(|place| Arg::Buffer(input(place))));
        }
        args.push(spilled.as_ref().map_or(Arg::Value(&bytes), Arg::Buffer));
        runtime.launch(kernel, &args, grid, cost)
    }
}

/// What a program's text depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Product(Variant, Option<Expression>),
    Join(DType, Option<Expression>),
    Align(DType),
}

/// Builds a variant, and refuses it if the driver will not run a whole work-group of it.
pub(super) fn prepare(runtime: &Runtime, variant: Variant, expression: Option<&Expression>) -> Result<Arc<Program>> {
    let key = Key::Product(variant, expression.cloned());
    let program = runtime.program(&key, || source::product(variant, expression, runtime.info()))?;
    let allowed = program.kernel("product")?.max_group_size();
    if let Some(items) = variant.method.items().filter(|&items| items > allowed) {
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
    let info = runtime.info();
    let Choice { variant, transposed, .. } = choice;
    let (mut product, a, b) =
        if transposed { (gemm.product.transposed(), gemm.b, gemm.a) } else { (gemm.product.clone(), gemm.a, gemm.b) };
    let depth = depth(variant.method, &product, choice.splits);
    let splits = product.k.div_ceil(depth);
    // The kernel that has the whole sums applies the expression.
    let expression = gemm.epilogue.map(|epilogue| epilogue.expression);
    let epilogue = gemm.epilogue.map(|fused| (fused, epilogue::Arguments::new(fused, transposed, applies_expression)));
    let program = prepare(runtime, variant, expression.filter(|_| splits == 1))?;
    let kernel = program.kernel("product")?;

    let mut copies = [None, None];
    for (operand, buffer) in [(A, a), (B, b)] {
        if variant.method.uses_matrix_units() && !Lines::of(&product, operand).suit(variant.method, variant.dtype) {
            copies[operand] = Some(align(runtime, variant.dtype, &mut product, operand, buffer)?);
        }
    }
    let a = copies[A].as_ref().unwrap_or(a);
    let b = copies[B].as_ref().unwrap_or(b);
    let addend = gemm.addend.unwrap_or(a);
    let out = gemm.out;

    let (block, group_size) = match variant.method {
        Method::Panels { .. } | Method::Streams { .. } | Method::Depthwise { vector_bytes: Some(_) } => {
            (cpu_block(info, variant, &product), 1)
        }
        Method::Tiled { tile, .. } | Method::Mma { tile, .. } | Method::Wgmma { tile } | Method::Waves { tile, .. } => {
            ([tile.m, tile.n], variant.method.items().unwrap_or(1))
        }
        Method::Rows => {
            let (teams, lanes) = teams_and_lanes(info, variant, &product, items(kernel, ROWS_ITEMS));
            ([variant.own[0], teams * variant.own[1]], teams * lanes)
        }
        Method::Blocks { is_gpu_style: false, .. } => ([variant.own[0], blocks::cpu_columns(product.k)], 1),
        Method::Blocks { .. } => {
            let items = items(kernel, ROWS_ITEMS);
            ([variant.own[0], items.min(PANEL)], items)
        }
        Method::Direct => ([4, 4], items(kernel, USUAL_ITEMS)),
        Method::Depthwise { vector_bytes: None } => ([4, variant.widths[A]], items(kernel, USUAL_ITEMS)),
    };
    let blocks = product.m.div_ceil(block[0]) * product.n.div_ceil(block[1]) * product.batches() * splits;
    let is_one_each = matches!(variant.method, Method::Direct | Method::Depthwise { .. });
    let groups = if is_one_each { blocks.div_ceil(group_size) } else { blocks };
    let grid = Grid { groups, group_size };
    let arguments = Arguments {
        depth: depth as u64,
        splits: splits as u32,
        block: block.map(|size| size as u16),
        factors: gemm.factors(),
        ..Arguments::new(&product)
    };
    let cost = Cost::new(gemm.bytes() as u64, (product.work() as u64).saturating_mul(2)).computed_in(variant.dtype);
    // Decoding a weight takes three times as long as multiplying by it.
    let cost =
        cost.as_slow_as(if matches!(variant.method, Method::Blocks { .. }) { 8 * product.work() as u64 } else { 0 });
    let window = product.windowed.as_ref().map(|windowed| &windowed.window);
    if splits == 1 {
        return arguments.launch(runtime, kernel, &[a, b, addend, out], More { epilogue, window }, grid, cost);
    }

    let partial_bytes = product.results() * splits * sum_bytes(variant.dtype);
    let partial = runtime.allocate(partial_bytes)?;
    let key = Key::Join(variant.dtype, expression.cloned());
    let program = runtime.program(&key, || source::join(variant.dtype, expression))?;
    arguments.launch(runtime, kernel, &[a, b, addend, &partial], More { epilogue: None, window }, grid, cost)?;
    let join = program.kernel("join")?;
    let group_size = items(join, USUAL_ITEMS);
    let grid = Grid { groups: product.results().div_ceil(group_size), group_size };
    arguments.launch(
        runtime,
        join,
        &[&partial, addend, out],
        More { epilogue, window: None },
        grid,
        Cost::new(partial_bytes as u64, 0),
    )
}

/// Copies an operand so that its lines start at multiples of 16 bytes, and makes `product` describe the copy.
fn align(runtime: &Runtime, dtype: DType, product: &mut Product, operand: usize, from: &Buffer) -> Result<Buffer> {
    let lines = Lines::of(product, operand);
    let piece = 16 / dtype.size();
    let pitch = lines.length.next_multiple_of(piece);
    let mut copy = Product { m: lines.count, n: lines.length, k: 1, windowed: None, ..product.clone() };
    copy.matrices[A] = Matrix { offset: product.matrices[operand].offset, row: lines.stride, column: lines.step };
    copy.matrices[OUT] = Matrix { offset: 0, row: pitch as isize, column: 1 };
    let mut elements = lines.count * pitch;
    for (axis, copied) in product.batch.iter_mut().zip(&mut copy.batch).rev() {
        // An operand that the batches share is copied once.
        let (size, stride) = if axis.strides[operand] == 0 { (1, 0) } else { (axis.size, elements as isize) };
        *copied = BatchAxis { size, strides: [axis.strides[operand], 0, 0, stride] };
        axis.strides[operand] = stride;
        elements = elements.saturating_mul(size);
    }
    let (row, column) = if lines.along_k == (operand == A) { (pitch as isize, 1) } else { (1, pitch as isize) };
    product.matrices[operand] = Matrix { offset: 0, row, column };

    let bytes = elements.saturating_mul(dtype.size());
    let to = runtime.allocate(bytes)?;
    let program = runtime.program(&Key::Align(dtype), || source::align(dtype))?;
    let kernel = program.kernel("align")?;
    let group_size = items(kernel, USUAL_ITEMS);
    let columns = (pitch / piece).next_power_of_two().min(group_size).min(32);
    let rows = group_size / columns;
    let grid =
        Grid { groups: lines.count.div_ceil(rows) * (pitch / piece).div_ceil(columns) * copy.batches(), group_size };
    let arguments = Arguments { block: [rows as u16, columns as u16], ..Arguments::new(&copy) };
    arguments.launch(runtime, kernel, &[from, &to], More::default(), grid, Cost::new(2 * bytes as u64, 0))?;
    Ok(to)
}

/// The largest power of two that is at most `wanted` and that the kernel allows.
fn items(kernel: &Kernel, wanted: usize) -> usize {
    1 << wanted.min(kernel.max_group_size()).ilog2()
}
