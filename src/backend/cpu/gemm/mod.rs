//! Matrix products in plain Rust: the result is cut into blocks, which threads share out.
//!
//! The order of each sum depends on the product's shape alone, so the number of threads changes no bit.

mod number;
mod sums;

use half::{bf16, f16};
use ndarray::{ArrayView2, ArrayViewMut2, Axis, ShapeBuilder, Zip};
use rayon::prelude::*;

use super::memory::{read, write};
use crate::DType;
use crate::plan::gemm::{A, ADDEND, B, Gemm, Matrix, OUT, Product, arithmetic};
use number::Number;
use sums::{Method, Scratch};

/// Fewer multiplications than this are not worth another thread.
const WORK_PER_THREAD: usize = 1 << 17;
/// With no more results than this, threads share out k instead.
const FEW_RESULTS: usize = 256;

pub(super) fn run(gemm: &Gemm<'_>) {
    // With the short side in a, the methods for few rows serve few columns too.
    let Product { m, n, .. } = gemm.product;
    let gemm = if n < m && n <= sums::FEW_ROWS { &gemm.transposed() } else { gemm };
    match arithmetic(gemm.dtype) {
        DType::F16 => run_as::<f16>(gemm),
        DType::BF16 => run_as::<bf16>(gemm),
        DType::F32 => run_as::<f32>(gemm),
        DType::F64 => run_as::<f64>(gemm),
        DType::U8 => run_as::<u8>(gemm),
        DType::U16 => run_as::<u16>(gemm),
        DType::U32 => run_as::<u32>(gemm),
        _ => run_as::<u64>(gemm),
    }
}

fn run_as<T: Number>(gemm: &Gemm<'_>) {
    let product = &gemm.product;
    let Product { m, n, k, .. } = *product;
    let (a, b, addend, mut out) = (read(gemm.a), read(gemm.b), gemm.addend.map(read), write(gemm.out));
    let (a, b, addend) = (a.elements::<T>(), b.elements::<T>(), addend.as_ref().map(|addend| addend.elements::<T>()));
    let [alpha, beta] = gemm.factors().map(T::factor);
    let solver = Solver { method: Method::of::<T>(product), splits_k: m * n <= FEW_RESULTS, alpha, beta };
    let threads = rayon::current_num_threads();
    let threads_each = if product.batches() >= 4 * threads { 1 } else { threads };

    let solve = |scratch: &mut Scratch<T::Sum>, (batch, out): (usize, &mut [T])| {
        let matrices = product.matrices_of(batch);
        let out = ArrayViewMut2::from_shape((m, n).set_f(matrices[OUT].column > 1), out).expect("m * n results");
        let addend = addend.map(|addend| view(addend, matrices[ADDEND], m, n));
        let block = Block { a: view(a, matrices[A], m, k), b: view(b, matrices[B], k, n), addend, out };
        solver.solve(block, threads_each, scratch);
    };
    let out = &mut out.elements::<T>()[..product.results()];
    if product.batches() == 1 || product.work() < 2 * WORK_PER_THREAD {
        let mut scratch = Scratch::default();
        out.chunks_mut(m * n).enumerate().for_each(|batch| solve(&mut scratch, batch));
    } else {
        let together = WORK_PER_THREAD.div_ceil((m * n).saturating_mul(k));
        out.par_chunks_mut(m * n).enumerate().with_min_len(together).for_each_init(Scratch::default, solve);
    }
}

fn view<T>(elements: &[T], matrix: Matrix, rows: usize, columns: usize) -> ArrayView2<'_, T> {
    // ndarray takes negative strides as wrapped ones, with a slice that starts at the lowest address.
    let lowest =
        matrix.offset + (rows as isize - 1) * matrix.row.min(0) + (columns as isize - 1) * matrix.column.min(0);
    let shape = (rows, columns).strides((matrix.row as usize, matrix.column as usize));
    ArrayView2::from_shape(shape, &elements[lowest as usize..]).expect("a matrix lies inside its buffer")
}

/// A block of the result, with the parts of the inputs that it depends on.
struct Block<'a, T> {
    a: ArrayView2<'a, T>,
    b: ArrayView2<'a, T>,
    addend: Option<ArrayView2<'a, T>>,
    out: ArrayViewMut2<'a, T>,
}

impl<'a, T> Block<'a, T> {
    fn split_at(self, axis: Axis, at: usize) -> (Block<'a, T>, Block<'a, T>) {
        let a = if axis == Axis(0) { self.a.split_at(axis, at) } else { (self.a, self.a) };
        let b = if axis == Axis(1) { self.b.split_at(axis, at) } else { (self.b, self.b) };
        let addend = self.addend.map(|addend| addend.split_at(axis, at)).unzip();
        let out = self.out.split_at(axis, at);
        (Block { a: a.0, b: b.0, addend: addend.0, out: out.0 }, Block { a: a.1, b: b.1, addend: addend.1, out: out.1 })
    }
}

struct Solver<T: Number> {
    method: Method,
    splits_k: bool,
    alpha: T::Sum,
    beta: T::Sum,
}

impl<T: Number> Solver<T> {
    /// Halves a block until it suits the cache and there is one for each thread.
    fn solve(&self, mut block: Block<'_, T>, threads: usize, scratch: &mut Scratch<T::Sum>) {
        let ((rows, columns), depth) = (block.out.dim(), block.a.ncols());
        let (most_rows, most_columns) = self.method.largest_block(rows);
        let is_much = (rows * columns).saturating_mul(depth) >= 2 * WORK_PER_THREAD;
        let is_shared = threads > 1 && is_much && !self.splits_k && rows.max(columns) > 16;
        if rows > most_rows || columns > most_columns || is_shared {
            let axis = Axis(usize::from(rows <= most_rows && (columns > most_columns || columns > rows)));
            let at = (block.out.len_of(axis) / 2).next_multiple_of(16);
            let (first, second) = block.split_at(axis, at);
            let threads = threads.div_ceil(2);
            if is_much {
                let second = || self.solve(second, threads, &mut Scratch::default());
                rayon::join(|| self.solve(first, threads, scratch), second);
            } else {
                self.solve(first, threads, scratch);
                self.solve(second, threads, scratch);
            }
            return;
        }

        self.sum(block.a, block.b, scratch);
        let sums = ArrayView2::from_shape((rows, columns), &scratch.sums).expect("a sum for each result");
        let results = Zip::from(&mut block.out).and(sums);
        match block.addend {
            None => results.for_each(|out, &sum| *out = T::narrow(self.alpha * sum)),
            Some(addend) => results.and(addend).for_each(|out, &sum, &addend| {
                *out = T::narrow(self.alpha * sum + self.beta * addend.widen());
            }),
        }
    }

    /// Leaves a * b in `scratch.sums`.
    fn sum(&self, a: ArrayView2<'_, T>, b: ArrayView2<'_, T>, scratch: &mut Scratch<T::Sum>) {
        if !self.splits_k || a.len().saturating_mul(b.ncols()) < 8 * WORK_PER_THREAD {
            return self.method.multiply(a, b, scratch);
        }
        let (a, b) = (a.split_at(Axis(1), a.ncols() / 2), b.split_at(Axis(0), a.ncols() / 2));
        let mut other = Scratch::default();
        rayon::join(|| self.sum(a.0, b.0, scratch), || self.sum(a.1, b.1, &mut other));
        scratch.sums.iter_mut().zip(other.sums).for_each(|(sum, more)| *sum = *sum + more);
    }
}

#[cfg(test)]
mod tests {
    use crate::backend::gemm_cases::{Case, Lay::*, assortment};
    use crate::{DType, Device, Tensor};

    fn check(case: &Case) {
        case.check(Device::cpu().backend(), |gemm| {
            super::run(gemm);
            Ok(())
        });
    }

    #[test]
    fn every_dtype_and_kind_of_product_is_right() {
        DType::ALL[1..].iter().flat_map(|&dtype| assortment(dtype)).for_each(|case| check(&case));
    }

    #[test]
    fn products_of_several_blocks_are_right() {
        for dtype in [DType::F32, DType::F16, DType::I16] {
            check(&Case::new(dtype, [790, 1050, 20], [Columns, Rows]).adding(Rows));
            check(&Case::new(dtype, [70, 130, 600], [Rows, Columns]));
        }
    }

    #[test]
    fn the_number_of_threads_changes_no_bit() {
        for [m, n, k] in [[200, 300, 700], [1, 900, 900], [4, 4, 300_000]] {
            let wave = |shape: [usize; 2]| {
                Tensor::from_vec((0..shape[0] * shape[1]).map(|i| (i as f32).sin()).collect(), shape, &Device::cpu())
            };
            let (a, b) = (wave([m, k]).unwrap(), wave([k, n]).unwrap());
            let [one, many] = [1, 5].map(|threads| {
                let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
                pool.install(|| a.matmul(&b).unwrap().to_vec::<f32>().unwrap())
            });
            assert!(one == many, "{m} x {n} x {k}");
        }
    }
}
