//! Matrix products in plain Rust: the result is cut into blocks, which threads share out.
//!
//! The order of each sum depends on the product's shape alone, so the number of threads changes no bit.

mod depthwise;
mod number;
mod operand;
mod sums;

use std::num::Wrapping;

use ndarray::{ArrayViewMut2, Axis};

use super::memory::{read, write};
use super::quantized::Decoder;
use super::tasks::{join, threads};
use crate::plan::gemm::{A, ADDEND, B, Gemm, Matrix, OUT, Product};
use crate::{DType, Result};
pub(super) use number::{Run, Sum};
pub(super) use operand::Operand;
pub(super) use sums::{FEW_ROWS, Method, Scratch};

/// Fewer multiplications than this are not worth another thread.
pub(super) const WORK_PER_THREAD: usize = 1 << 17;
/// With no more results than this, threads share out k instead.
const FEW_RESULTS: usize = 256;

/// Stores the product. An epilogue is left to the caller.
pub(super) fn run(gemm: &Gemm<'_>) -> Result<()> {
    match gemm.dtype.computed_in() {
        DType::F32 if gemm.product.is_depthwise() => depthwise::run::<f32>(gemm)?,
        DType::F64 if gemm.product.is_depthwise() => depthwise::run::<f64>(gemm)?,
        DType::F32 => run_as::<f32>(gemm),
        DType::F64 => run_as::<f64>(gemm),
        DType::I32 | DType::U32 => run_as::<Wrapping<u32>>(gemm),
        _ => run_as::<Wrapping<u64>>(gemm),
    }
    Ok(())
}

fn run_as<S: Sum>(gemm: &Gemm<'_>) {
    let a = read(gemm.a);
    let b = read(gemm.b);
    let addend = gemm.addend.map(read);
    let mut out = write(gemm.out);
    let mut operands = [(a.elements(), gemm.dtype), (b.elements(), gemm.b_dtype)];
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
        blocks: blocks.map(|format| Decoder::new(format, [n, k], b.elements())),
        addend: addend.as_ref().map(|addend| addend.elements()),
        dtype: gemm.dtype,
        method: Method::of::<S>(product),
        by_columns: product.matrices[OUT].column > 1,
        splits_k: m * n <= FEW_RESULTS && blocks.is_none(),
        threads_each: if product.batches() >= 4 * threads && !has_groups { 1 } else { threads },
        alpha,
        beta,
    };
    let out = &mut out.elements()[..product.results() * gemm.dtype.size()];
    if has_groups { solver.solve_groups(out) } else { solver.solve_batches(0, out) }
}

/// A block of the result, with the parts of the inputs that it depends on.
struct Block<'a> {
    a: Operand<'a>,
    b: Operand<'a>,
    addend: Option<Operand<'a>>,
    /// The bytes of each line that is contiguous: of the rows, or the columns where the solver is `by_columns`.
    out: ArrayViewMut2<'a, u8>,
}

struct Solver<'a, S> {
    product: &'a Product,
    operands: [(&'a [u64], DType); 2],
    blocks: Option<Decoder<'a>>,
    addend: Option<&'a [u64]>,
    dtype: DType,
    method: Method,
    by_columns: bool,
    splits_k: bool,
    threads_each: usize,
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
        let lines = if self.by_columns { n } else { m };
        for (batch, out) in (first..).zip(out.chunks_exact_mut(batch_bytes)) {
            let out = ArrayViewMut2::from_shape((lines, batch_bytes / lines), out).expect("m * n results");
            self.solve(&mut self.block(batch, out), self.threads_each, &mut scratch);
        }
    }

    /// Fills `out` with the results of a convolution's groups, which lie side by side.
    fn solve_groups(&self, out: &mut [u8]) {
        let &Product { m, n, .. } = self.product;
        let mut scratch = Scratch::default();
        let mut out = ArrayViewMut2::from_shape((m, out.len() / m), out).expect("a row for each position");
        for (group, out) in out.axis_chunks_iter_mut(Axis(1), n * self.dtype.size()).enumerate() {
            self.solve(&mut self.block(group, out), self.threads_each, &mut scratch);
        }
    }

    fn block<'a>(&'a self, batch: usize, out: ArrayViewMut2<'a, u8>) -> Block<'a> {
        let &Product { m, n, k, .. } = self.product;
        let matrices = self.product.matrices_of(batch);
        let of = |(words, dtype), place: usize, rows, columns: usize| {
            let window = self.product.window(place).map(|window| (window, matrices[place].offset));
            let lines = Matrix { offset: 0, row: columns as isize, column: 1 };
            Operand {
                words,
                dtype,
                matrix: if window.is_some() { lines } else { matrices[place] },
                rows,
                columns,
                window,
                blocks: self.blocks.as_ref().filter(|_| place == B),
            }
        };
        let addend = self.addend.map(|words| of((words, self.dtype), ADDEND, m, n));
        Block { a: of(self.operands[A], A, m, k), b: of(self.operands[B], B, k, n), addend, out }
    }

    /// Halves a block until it suits the cache and there is one for each thread.
    fn solve(&self, block: &mut Block<'_>, threads: usize, scratch: &mut Scratch<S>) {
        let rows = block.a.rows;
        let columns = block.b.columns;
        let depth = block.a.columns;
        let (most_rows, most_columns) = self.method.largest_block(rows);
        let is_much = (rows * columns).saturating_mul(depth) >= 2 * WORK_PER_THREAD;
        let is_shared = threads > 1 && is_much && !self.splits_k && rows.max(columns) > 16;
        if rows <= most_rows && columns <= most_columns && !is_shared {
            self.sum(block.a, block.b, scratch);
            return self.finish(block, scratch);
        }
        let cuts_columns = rows <= most_rows && (columns > most_columns || columns > rows);
        let [first, second] = &mut self.halve(block, cuts_columns);
        let threads = threads.div_ceil(2);
        if is_much {
            join(|| self.solve(first, threads, scratch), || self.solve(second, threads, &mut Scratch::default()));
        } else {
            self.solve(first, threads, scratch);
            self.solve(second, threads, scratch);
        }
    }

    fn halve<'a>(&self, block: &'a mut Block<'_>, cuts_columns: bool) -> [Block<'a>; 2] {
        let Block { a, b, addend, .. } = *block;
        let at = (if cuts_columns { b.columns } else { a.rows } / 2).next_multiple_of(16);
        let (low, high) = match cuts_columns == self.by_columns {
            true => block.out.view_mut().split_at(Axis(0), at),
            false => block.out.view_mut().split_at(Axis(1), at * self.dtype.size()),
        };
        [(low, 0, at), (high, at, usize::MAX)].map(|(out, first, count)| {
            let cut = |whole: Operand<'a>| {
                if cuts_columns { whole.take_columns(first, count) } else { whole.take_rows(first, count) }
            };
            let (a, b) = if cuts_columns { (a, cut(b)) } else { (cut(a), b) };
            Block { a, b, addend: addend.map(cut), out }
        })
    }

    /// Leaves a * b in `scratch.sums`.
    fn sum(&self, a: Operand<'_>, b: Operand<'_>, scratch: &mut Scratch<S>) {
        if !self.splits_k || (a.rows * b.columns).saturating_mul(a.columns) < 8 * WORK_PER_THREAD {
            return self.method.multiply(a, b, scratch);
        }
        let half = a.columns / 2;
        let mut other = Scratch::default();
        let part = |k, depth, scratch: &mut _| self.sum(a.take_columns(k, depth), b.take_rows(k, depth), scratch);
        join(|| part(0, half, scratch), || part(half, usize::MAX, &mut other));
        scratch.sums.iter_mut().zip(other.sums).for_each(|(sum, more)| *sum = *sum + more);
    }

    /// Stores the results of the sums in `scratch`, a row at a time while that is in cache.
    fn finish(&self, block: &mut Block<'_>, Scratch { sums, copies: [copy, ..] }: &mut Scratch<S>) {
        let rows = block.a.rows;
        let columns = block.b.columns;
        let mut store = |line: usize, sums: &[S]| {
            S::narrow(sums, self.dtype, block.out.row_mut(line).into_slice().expect("a contiguous line"));
        };
        for (row, sums) in sums.chunks_exact_mut(columns).enumerate() {
            match block.addend {
                None => sums.iter_mut().for_each(|sum| *sum = self.alpha * *sum),
                Some(addend) => {
                    let pairs = sums.iter_mut().zip(addend.line(row, copy));
                    pairs.for_each(|(sum, &addend)| *sum = self.alpha * *sum + self.beta * addend);
                }
            }
            if !self.by_columns {
                store(row, sums);
            }
        }
        if self.by_columns {
            copy.clear();
            (0..columns).for_each(|column| copy.extend(sums[column..].iter().step_by(columns)));
            match block.out.as_slice_mut() {
                Some(all) => S::narrow(copy, self.dtype, all),
                None => copy.chunks_exact(rows).zip(block.out.rows_mut()).for_each(|(sums, line)| {
                    S::narrow(sums, self.dtype, line.into_slice().expect("a contiguous line"));
                }),
            }
        }
    }
}
