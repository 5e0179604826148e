//! The GEMM in plain Rust: the result is cut into tiles, which threads share out.
//!
//! The order of each sum depends on the product's sizes and strides alone, so the number of threads changes no bit.

mod accumulator;
mod depthwise;
mod lone_row;
mod multiply;
mod operand;
mod quantized;
mod routed;

use std::num::Wrapping;

use bytemuck::{cast_slice, cast_slice_mut};
use ndarray::{ArrayViewMut2, Axis};

use super::memory::{read, write};
use super::quantized::Decoder;
use super::tasks::{join, threads};
use crate::plan::gemm::{A, ADDEND, B, Gemm, Matrix, OUT, Product};
use crate::{DType, Result};
pub(super) use accumulator::{Run, Sum};
pub(super) use multiply::{FEW_ROWS, Method, Scratch};
pub(super) use operand::Operand;

/// Fewer multiplications than this are not worth another thread.
pub(super) const WORK_PER_THREAD: usize = 1 << 17;
/// With no more results than this, threads share out k instead (split-K).
const FEW_RESULTS: usize = 256;

/// The buffers that a product reads.
#[derive(Clone, Copy)]
struct Inputs<'a> {
    a: &'a [u64],
    b: &'a [u64],
    addend: Option<&'a [u64]>,
}

/// Stores the product. An epilogue is left to the caller.
pub(super) fn run(gemm: &Gemm<'_>) -> Result<()> {
    if gemm.product.is_depthwise() {
        return if gemm.dtype == DType::F64 { depthwise::run::<f64>(gemm) } else { depthwise::run::<f32>(gemm) };
    }
    let a = read(gemm.a);
    let b = read(gemm.b);
    let addend = gemm.addend.map(read);
    let inputs = Inputs { a: a.elements(), b: b.elements(), addend: addend.as_ref().map(|addend| addend.elements()) };
    let mut out = write(gemm.out);
    let out = &mut out.elements()[..gemm.product.results() * gemm.dtype.size()];
    match gemm.product.routes {
        Some(routes) => routed::run(gemm, routes, inputs, out),
        None => run_on(gemm, inputs, out),
    }
}

/// The product has no routes. The plan's own buffers are not used.
fn run_on(gemm: &Gemm<'_>, inputs: Inputs<'_>, out: &mut [u8]) -> Result<()> {
    if let Some(format) = gemm.product.blocks.filter(|_| gemm.product.m <= quantized::FEW_ROWS) {
        return quantized::multiply(&gemm.product, format, inputs.a, cast_slice(inputs.b), cast_slice_mut(out));
    }
    match gemm.dtype.computed_in() {
        DType::F32 => run_as::<f32>(gemm, inputs, out),
        DType::F64 => run_as::<f64>(gemm, inputs, out),
        DType::I32 | DType::U32 => run_as::<Wrapping<u32>>(gemm, inputs, out),
        _ => run_as::<Wrapping<u64>>(gemm, inputs, out),
    }
    Ok(())
}

fn run_as<S: Sum>(gemm: &Gemm<'_>, Inputs { a, b, addend }: Inputs<'_>, out: &mut [u8]) {
    let mut operands = [(a, gemm.a_dtype()), (b, gemm.b_dtype)];
    // With the short side in a, the methods for few rows serve few columns too.
    let Product { m, n, k, blocks, .. } = gemm.product;
    let transposed = n < m && n <= FEW_ROWS && gemm.product.windowed.is_none() && blocks.is_none();
    let product = if transposed { &gemm.product.transposed() } else { &gemm.product };
    if transposed {
        operands.swap(A, B);
    }
    let threads = threads();
    let [alpha, beta] = gemm.factors().map(S::factor);
    let has_groups = product.window(A).is_some() && product.batches() > 1;
    let solver = Solver {
        product,
        operands,
        blocks: blocks.map(|format| Decoder::new(format, [n, k], cast_slice(b))),
        addend,
        dtype: gemm.dtype,
        method: Method::of::<S>(product),
        is_column_major: product.matrices[OUT].column > 1,
        splits_k: m * n <= FEW_RESULTS && blocks.is_none(),
        threads_per_batch: if product.batches() >= 4 * threads && !has_groups { 1 } else { threads },
        alpha,
        beta,
    };
    if has_groups { solver.solve_groups(out) } else { solver.solve_batches(0, out) }
}

/// A tile of the result, with the parts of the inputs that it depends on.
struct Tile<'a> {
    a: Operand<'a>,
    b: Operand<'a>,
    addend: Option<Operand<'a>>,
    /// The bytes of each line that is contiguous: of the rows, or the columns where the solver is `is_column_major`.
    out: ArrayViewMut2<'a, u8>,
}

/// A plan, with its buffers open.
struct Solver<'a, S> {
    product: &'a Product,
    /// The buffer and the dtype of a and of b.
    operands: [(&'a [u64], DType); 2],
    blocks: Option<Decoder<'a>>,
    addend: Option<&'a [u64]>,
    dtype: DType,
    method: Method,
    /// Whether the result is column-major, as it is when the product has been transposed.
    is_column_major: bool,
    splits_k: bool,
    /// The threads that share one batch.
    threads_per_batch: usize,
    alpha: S,
    beta: S,
}

impl<S: Sum> Solver<'_, S> {
    /// Fills `out` with the results of the batches from `first` on.
    fn solve_batches(&self, first: usize, out: &mut [u8]) {
        let Product { m, n, k, .. } = *self.product;
        let batch_bytes = m * n * self.dtype.size();
        let batches = out.len() / batch_bytes;
        if batches > 1 && (batches * m * n).saturating_mul(k) >= 2 * WORK_PER_THREAD {
            let (low, high) = out.split_at_mut(batches / 2 * batch_bytes);
            join(|| self.solve_batches(first, low), || self.solve_batches(first + batches / 2, high));
            return;
        }
        let mut scratch = Scratch::default();
        let lines = if self.is_column_major { n } else { m };
        for (batch, out) in (first..).zip(out.chunks_exact_mut(batch_bytes)) {
            let out = ArrayViewMut2::from_shape((lines, batch_bytes / lines), out).expect("m * n results");
            self.solve(&mut self.tile(batch, out), self.threads_per_batch, &mut scratch);
        }
    }

    /// Fills `out` with the results of a convolution's groups, which lie side by side.
    fn solve_groups(&self, out: &mut [u8]) {
        let &Product { m, n, .. } = self.product;
        let mut scratch = Scratch::default();
        let mut out = ArrayViewMut2::from_shape((m, out.len() / m), out).expect("a row for each position");
        for (group, out) in out.axis_chunks_iter_mut(Axis(1), n * self.dtype.size()).enumerate() {
            self.solve(&mut self.tile(group, out), self.threads_per_batch, &mut scratch);
        }
    }

    /// The whole of one batch, as a tile.
    fn tile<'a>(&'a self, batch: usize, out: ArrayViewMut2<'a, u8>) -> Tile<'a> {
        let &Product { m, n, k, .. } = self.product;
        let matrices = self.product.matrices_of(batch);
        let operand = |(words, dtype), place: usize, rows, columns: usize| {
            let window = self.product.window(place).map(|window| (window, matrices[place].offset));
            let im2col = Matrix { offset: 0, row: columns as isize, column: 1 };
            Operand {
                words,
                dtype,
                matrix: if window.is_some() { im2col } else { matrices[place] },
                rows,
                columns,
                window,
                blocks: self.blocks.as_ref().filter(|_| place == B),
            }
        };
        let addend = self.addend.map(|words| operand((words, self.dtype), ADDEND, m, n));
        Tile { a: operand(self.operands[A], A, m, k), b: operand(self.operands[B], B, k, n), addend, out }
    }

    /// Halves a tile until it suits the cache and there is one for each thread.
    fn solve(&self, tile: &mut Tile<'_>, threads: usize, scratch: &mut Scratch<S>) {
        let rows = tile.a.rows;
        let columns = tile.b.columns;
        let depth = tile.a.columns;
        let (max_rows, max_columns) = self.method.largest_tile(rows);
        let is_worth_threads = (rows * columns).saturating_mul(depth) >= 2 * WORK_PER_THREAD;
        let needs_sharing = threads > 1 && is_worth_threads && !self.splits_k && rows.max(columns) > 16;
        if rows <= max_rows && columns <= max_columns && !needs_sharing {
            self.accumulate(tile.a, tile.b, scratch);
            return self.epilogue(tile, scratch);
        }
        let cuts_columns = rows <= max_rows && (columns > max_columns || columns > rows);
        let [first, second] = &mut self.halve(tile, cuts_columns);
        let threads = threads.div_ceil(2);
        if is_worth_threads {
            join(|| self.solve(first, threads, scratch), || self.solve(second, threads, &mut Scratch::default()));
        } else {
            self.solve(first, threads, scratch);
            self.solve(second, threads, scratch);
        }
    }

    fn halve<'a>(&self, tile: &'a mut Tile<'_>, cuts_columns: bool) -> [Tile<'a>; 2] {
        let Tile { a, b, addend, .. } = *tile;
        let length = if cuts_columns { b.columns } else { a.rows };
        let middle = (length / 2).next_multiple_of(16);
        let (low, high) = match cuts_columns == self.is_column_major {
            true => tile.out.view_mut().split_at(Axis(0), middle),
            false => tile.out.view_mut().split_at(Axis(1), middle * self.dtype.size()),
        };
        [(low, 0, middle), (high, middle, usize::MAX)].map(|(out, first, count)| {
            let cut = |whole: Operand<'a>| {
                if cuts_columns { whole.take_columns(first, count) } else { whole.take_rows(first, count) }
            };
            let (a, b) = if cuts_columns { (a, cut(b)) } else { (cut(a), b) };
            Tile { a, b, addend: addend.map(cut), out }
        })
    }

    /// Leaves a * b in `scratch.sums`. With split-K, it halves k until a part is too small for two threads.
    fn accumulate(&self, a: Operand<'_>, b: Operand<'_>, scratch: &mut Scratch<S>) {
        if !self.splits_k || (a.rows * b.columns).saturating_mul(a.columns) < 8 * WORK_PER_THREAD {
            return self.method.multiply(a, b, scratch);
        }
        let half = a.columns / 2;
        let mut other = Scratch::default();
        let part =
            |k, depth, scratch: &mut _| self.accumulate(a.take_columns(k, depth), b.take_rows(k, depth), scratch);
        join(|| part(0, half, scratch), || part(half, usize::MAX, &mut other));
        scratch.sums.iter_mut().zip(other.sums).for_each(|(sum, more)| *sum = *sum + more);
    }

    /// Applies alpha and beta to the sums in `scratch` and stores them, a row at a time while that is in cache.
    fn epilogue(&self, tile: &mut Tile<'_>, Scratch { sums, copies: [copy, ..] }: &mut Scratch<S>) {
        let rows = tile.a.rows;
        let columns = tile.b.columns;
        let mut store = |line: usize, sums: &[S]| {
            S::narrow(sums, self.dtype, tile.out.row_mut(line).into_slice().expect("a contiguous line"));
        };
        for (row, sums) in sums.chunks_exact_mut(columns).enumerate() {
            match tile.addend {
                None => sums.iter_mut().for_each(|sum| *sum = self.alpha * *sum),
                Some(addend) => {
                    let pairs = sums.iter_mut().zip(addend.line(row, copy));
                    pairs.for_each(|(sum, &addend)| *sum = self.alpha * *sum + self.beta * addend);
                }
            }
            if !self.is_column_major {
                store(row, sums);
            }
        }
        if self.is_column_major {
            copy.clear();
            (0..columns).for_each(|column| copy.extend(sums[column..].iter().step_by(columns)));
            match tile.out.as_slice_mut() {
                Some(all) => S::narrow(copy, self.dtype, all),
                None => copy.chunks_exact(rows).zip(tile.out.rows_mut()).for_each(|(sums, line)| {
                    S::narrow(sums, self.dtype, line.into_slice().expect("a contiguous line"));
                }),
            }
        }
    }
}
