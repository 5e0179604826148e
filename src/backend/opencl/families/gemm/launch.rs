//! Runs one choice: copies operands that tensor cores cannot read, multiplies, and joins the splits of k.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::choose::{Choice, USUAL_ITEMS, cpu_block, depth, teams_and_lanes};
use super::method::{Method, ROWS_ITEMS, sum_bytes};
use super::variant::{Lines, Variant, scratch_program};
use crate::backend::opencl::{Arg, Cost, Grid, Kernel, Program, Runtime};
use crate::backend::{Backend, Buffer};
use crate::error::bail;
use crate::plan::gemm::{A, B, BatchAxis, Gemm, Matrix, OUT, Product};
use crate::{DType, Result};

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

    fn launch(&self, runtime: &Runtime, kernel: &Kernel, buffers: [&Buffer; 4], grid: Grid, cost: Cost) -> Result<()> {
        let [a, b, addend, out] = buffers.map(Arg::Buffer);
        runtime.launch(kernel, &[a, b, addend, out, Arg::value(self)], grid, cost)
    }
}

/// Builds a variant, and refuses it if the driver will not run a whole work-group of it.
pub(super) fn prepare(runtime: &Runtime, variant: Variant) -> Result<Arc<Program>> {
    let program = runtime.program(&variant, || variant.source(runtime.info()))?;
    let allowed = program.kernel("product")?.max_group_size();
    if let Some(items) = variant.method.items().filter(|&items| items > allowed) {
        bail!(Unsupported, "matmul", "it needs {items} work-items in a group, and the driver allows {allowed}");
    }
    Ok(program)
}

pub(super) fn run(runtime: &Runtime, gemm: &Gemm<'_>, choice: Choice) -> Result<()> {
    let (info, variant) = (runtime.info(), choice.variant);
    let program = prepare(runtime, variant)?;
    let kernel = program.kernel("product")?;

    let Gemm { mut product, a, b, addend, out, .. } = if choice.transposed { gemm.transposed() } else { gemm.clone() };
    let mut copies = [None, None];
    for (operand, buffer) in [(A, a), (B, b)] {
        if variant.method.uses_tensor_cores() && !Lines::of(&product, operand).is_aligned(16 / variant.dtype.size()) {
            copies[operand] = Some(align(runtime, variant.dtype, &mut product, operand, buffer)?);
        }
    }
    let (a, b, addend) = (copies[A].as_ref().unwrap_or(a), copies[B].as_ref().unwrap_or(b), addend.unwrap_or(a));

    let depth = depth(variant.method, &product, choice.splits);
    let splits = product.k.div_ceil(depth);
    let (block, group_size) = match variant.method {
        Method::Panels { .. } | Method::Streams { .. } => (cpu_block(info, variant, &product), 1),
        Method::Tiled { tile, .. } | Method::Mma { tile, .. } | Method::Wgmma { tile } => {
            ([tile.m, tile.n], variant.method.items().unwrap_or(1))
        }
        Method::Rows => {
            let (teams, lanes) = teams_and_lanes(info, variant, &product, items(kernel, ROWS_ITEMS));
            ([variant.own[0], teams * variant.own[1]], teams * lanes)
        }
        Method::Direct => ([4, 4], items(kernel, USUAL_ITEMS)),
    };
    let blocks = product.m.div_ceil(block[0]) * product.n.div_ceil(block[1]) * product.batches() * splits;
    let groups = if variant.method == Method::Direct { blocks.div_ceil(group_size) } else { blocks };
    let grid = Grid { groups, group_size };
    let arguments = Arguments {
        depth: depth as u64,
        splits: splits as u32,
        block: block.map(|size| size as u16),
        factors: gemm.factors(),
        ..Arguments::new(&product)
    };
    let read = ((product.m + product.n) * product.batches()).saturating_mul(product.k);
    let bytes = read.saturating_add(product.results()).saturating_mul(variant.dtype.size()) as u64;
    let cost = Cost { bytes, flops: (product.work() as u64).saturating_mul(2), splittable: true };
    if splits == 1 {
        return arguments.launch(runtime, kernel, [a, b, addend, out], grid, cost);
    }

    let partial_bytes = product.results() * splits * sum_bytes(variant.dtype);
    let (partial, program) = (runtime.allocate(partial_bytes)?, scratch_program(runtime, variant.dtype)?);
    arguments.launch(runtime, kernel, [a, b, addend, &partial], grid, cost)?;
    let join = program.kernel("join")?;
    let group_size = items(join, USUAL_ITEMS);
    let grid = Grid { groups: product.results().div_ceil(group_size), group_size };
    arguments.launch(runtime, join, [&partial, b, addend, out], grid, moving(partial_bytes))
}

/// Copies an operand so that its lines start at multiples of 16 bytes, and makes `product` describe the copy.
fn align(runtime: &Runtime, dtype: DType, product: &mut Product, operand: usize, from: &Buffer) -> Result<Buffer> {
    let (lines, piece) = (Lines::of(product, operand), 16 / dtype.size());
    let pitch = lines.length.next_multiple_of(piece);
    let mut copy = Product { m: lines.count, n: lines.length, k: 1, ..product.clone() };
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
    let (to, program) = (runtime.allocate(bytes)?, scratch_program(runtime, dtype)?);
    let kernel = program.kernel("align")?;
    let group_size = items(kernel, USUAL_ITEMS);
    let columns = (pitch / piece).next_power_of_two().min(group_size).min(32);
    let rows = group_size / columns;
    let grid =
        Grid { groups: lines.count.div_ceil(rows) * (pitch / piece).div_ceil(columns) * copy.batches(), group_size };
    let arguments = Arguments { block: [rows as u16, columns as u16], ..Arguments::new(&copy) };
    arguments.launch(runtime, kernel, [from, from, from, &to], grid, moving(2 * bytes))?;
    Ok(to)
}

/// The largest power of two that is at most `wanted` and that the kernel allows.
fn items(kernel: &Kernel, wanted: usize) -> usize {
    1 << wanted.min(kernel.max_group_size()).ilog2()
}

fn moving(bytes: usize) -> Cost {
    Cost { bytes: bytes as u64, flops: 0, splittable: true }
}
