//! Three ways for one thread to multiply a tile: packed panels for many rows, and two kinds of GEMV for a few.

use std::array::from_fn;
use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use half::{bf16, f16};
use multiversion::multiversion;
use ndarray::ArrayViewMut2;
use ndarray::linalg::general_mat_mul;

use super::accumulator::Sum;
use super::operand::Operand;
use crate::DType;
use crate::backend::plain_rust::halves::Half;
use crate::plan::gemm::{B, Product};

/// Up to this many rows, packing b costs more than it saves.
pub(in crate::backend::plain_rust) const FEW_ROWS: usize = 8;
/// Up to this many multiplications, setting up the packed product costs more than it saves.
const TINY_WORK: usize = 512;
/// Positions of k that ndarray is given at a time. It packs that many itself.
const PACKED_DEPTH: usize = 256;
/// Positions of k in one dot product, so that the rows of a stay in cache.
const DOT_DEPTH: usize = 4096;
/// Positions of k of a that are converted at a time while rows of b are added: a multiple of four.
const AXPY_DEPTH: usize = 256;
/// Independent sums in a dot product: two vector registers of f32.
const DOT_LANES: usize = 16;

#[derive(Debug, Clone, Copy)]
pub(in crate::backend::plain_rust) enum Method {
    /// ndarray's packed product.
    Packed,
    /// Adds multiples of the rows of b.
    Axpy,
    /// Takes dot products with the columns of b.
    Dot,
}

/// Memory that one thread reuses from tile to tile.
pub(in crate::backend::plain_rust) struct Scratch<S> {
    /// Row-major.
    pub sums: Vec<S>,
    /// For operands that must be converted or gathered: one for a, and four for lines of b.
    pub copies: [Vec<S>; 5],
}

impl<S> Default for Scratch<S> {
    fn default() -> Self {
        Scratch { sums: Vec::new(), copies: from_fn(|_| Vec::new()) }
    }
}

impl Method {
    pub fn of<S: Sum>(product: &Product) -> Method {
        let Product { m, n, k, .. } = *product;
        let b = product.matrices[B];
        let must_unpack = product.windowed.is_some() || product.blocks.is_some();
        let packing_pays = m > FEW_ROWS && (m * n).saturating_mul(k) > TINY_WORK;
        let is_b_column_major = b.row.unsigned_abs() < b.column.unsigned_abs();
        if S::IS_FLOAT && (must_unpack || packing_pays) {
            Method::Packed
        } else if k >= 2 * DOT_LANES && (n < 8 || is_b_column_major) {
            Method::Dot
        } else {
            Method::Axpy
        }
    }

    /// The most rows and columns in a tile that has this many rows now.
    pub fn largest_tile(self, rows: usize) -> (usize, usize) {
        match self {
            Method::Packed => (768, 1024),
            Method::Axpy => (64, (8192 / rows).max(512)),
            Method::Dot => (32, 2048),
        }
    }

    /// Leaves a * b in `scratch.sums`.
    pub fn multiply<S: Sum>(self, a: Operand<'_>, b: Operand<'_>, Scratch { sums, copies }: &mut Scratch<S>) {
        sums.clear();
        sums.resize(a.rows * b.columns, Zeroable::zeroed());
        // `step` is the stride along the lines of b that the method streams.
        let (depth, step) = match self {
            Method::Packed => (PACKED_DEPTH, 0),
            Method::Axpy => (AXPY_DEPTH, b.matrix.column),
            Method::Dot => (DOT_DEPTH, b.matrix.row),
        };
        for k in (0..a.columns).step_by(depth) {
            let a = a.take_columns(k, depth);
            let b = b.take_rows(k, depth);
            match self {
                Method::Packed if S::IS_FLOAT => packed(sums, a, b, copies),
                _ if b.dtype == DType::BF16 && step == 1 => self.stream_halves::<bf16>(cast_slice_mut(sums), a, b),
                _ if b.dtype == DType::F16 && step == 1 => self.stream_halves::<f16>(cast_slice_mut(sums), a, b),
                _ => {
                    let [a_copy, b_copies @ ..] = copies;
                    a.copy_rows(a_copy);
                    self.stream::<S>(sums, a_copy, b, b_copies);
                }
            }
        }
    }

    fn stream_halves<H: Half>(self, sums: &mut [f32], a: Operand<'_>, b: Operand<'_>) {
        let mut a_copy = Vec::new();
        a.copy_rows(&mut a_copy);
        self.stream::<InPlace<H>>(sums, &a_copy, b, &mut Default::default());
    }

    /// Reads b once, a line at a time. `a` is row-major.
    fn stream<E: Element>(self, sums: &mut [E::Sum], a: &[E::Sum], b: Operand<'_>, copies: &mut [Vec<E::Sum>; 4]) {
        if matches!(self, Method::Axpy) {
            axpy_rows::<E>(sums, a, b, copies)
        } else {
            dot_columns::<E>(sums, a, b, copies)
        }
    }
}

/// How the loops that stream b find its elements.
trait Element {
    type Stored: Pod;
    type Sum: Sum;

    fn widen(stored: Self::Stored) -> Self::Sum;
    fn line<'a>(of: Operand<'a>, row: usize, copy: &'a mut Vec<Self::Sum>) -> &'a [Self::Stored];
}

impl<S: Sum> Element for S {
    type Stored = S;
    type Sum = S;

    #[inline(always)]
    fn widen(stored: S) -> S {
        stored
    }

    #[inline]
    fn line<'a>(of: Operand<'a>, row: usize, copy: &'a mut Vec<S>) -> &'a [S] {
        of.line(row, copy)
    }
}

/// Contiguous lines of halves, which cost less to widen in registers than to copy.
struct InPlace<H>(PhantomData<H>);

impl<H: Half> Element for InPlace<H> {
    type Stored = H;
    type Sum = f32;

    #[inline(always)]
    fn widen(stored: H) -> f32 {
        stored.widen()
    }

    #[inline]
    fn line<'a>(of: Operand<'a>, row: usize, _: &'a mut Vec<f32>) -> &'a [H] {
        of.row(row).in_place(of.columns).expect("a contiguous line")
    }
}

fn packed<S: Sum>(sums: &mut [S], a: Operand<'_>, b: Operand<'_>, [a_copy, b_copy, ..]: &mut [Vec<S>; 5]) {
    let mut sums = ArrayViewMut2::from_shape((a.rows, b.columns), sums).expect("a sum for each result");
    general_mat_mul(S::one(), &a.view(a_copy), &b.view(b_copy), S::one(), &mut sums);
}

fn axpy_rows<E: Element>(sums: &mut [E::Sum], a: &[E::Sum], b: Operand<'_>, copies: &mut [Vec<E::Sum>; 4]) {
    let whole = b.rows / 4 * 4;
    for k in (0..whole).step_by(4) {
        let mut copies = copies.iter_mut();
        let lines = from_fn(|i| E::line(b, k + i, copies.next().expect("four copies")));
        for (row, sums) in sums.chunks_exact_mut(b.columns).enumerate() {
            axpy::<E, 4>(sums, from_fn(|i| a[row * b.rows + k + i]), lines);
        }
    }
    for k in whole..b.rows {
        let lines = [E::line(b, k, &mut copies[0])];
        for (row, sums) in sums.chunks_exact_mut(b.columns).enumerate() {
            axpy::<E, 1>(sums, [a[row * b.rows + k]], lines);
        }
    }
}

/// Takes a column from each quarter of b at a time. That makes four long streams, where four neighbours that are short
/// would end before the CPU's prefetcher has found them.
fn dot_columns<E: Element>(sums: &mut [E::Sum], a: &[E::Sum], b: Operand<'_>, copies: &mut [Vec<E::Sum>; 4]) {
    let quarter = b.columns.div_ceil(4);
    for first in 0..quarter {
        let mut copies = copies.iter_mut();
        let column = |i: usize| (first + i * quarter).min(b.columns - 1);
        let right = from_fn(|i| E::line(b.transposed(), column(i), copies.next().expect("four copies")));
        for (left, sums) in a.chunks_exact(b.rows).zip(sums.chunks_exact_mut(b.columns)) {
            let sums = sums[first..].iter_mut().step_by(quarter);
            sums.zip(dots::<E>(left, right)).for_each(|(sum, dot)| *sum = *sum + dot);
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn axpy<E: Element, const N: usize>(sums: &mut [E::Sum], factors: [E::Sum; N], lines: [&[E::Stored]; N]) {
    let lines: [&[E::Stored]; N] = from_fn(|i| &lines[i][..sums.len()]);
    for (place, sum) in sums.iter_mut().enumerate() {
        *sum = (0..N).fold(*sum, |sum, i| sum + factors[i] * E::widen(lines[i][place]));
    }
}

/// Four at a time, because memory serves several streams faster than one.
fn dots<E: Element>(left: &[E::Sum], right: [&[E::Stored]; 4]) -> [E::Sum; 4] {
    let (vectors, rest) = left.as_chunks();
    let lanes = dots_by_lane::<E>(vectors, right.map(|right| right.as_chunks().0));
    from_fn(|column| {
        let total = lanes[column].into_iter().fold(E::Sum::zeroed(), |total, lane| total + lane);
        let right_rest = &right[column][left.len() - rest.len()..];
        rest.iter().zip(right_rest).fold(total, |total, (&left, &right)| total + left * E::widen(right))
    })
}

/// Where the sums of the lanes are in sight, the compiler vectorises across the four products, which is far slower.
#[multiversion(targets("x86_64+avx2"))]
#[inline(never)]
fn dots_by_lane<E: Element>(
    left: &[[E::Sum; DOT_LANES]],
    right: [&[[E::Stored; DOT_LANES]]; 4],
) -> [[E::Sum; DOT_LANES]; 4] {
    let mut lanes = [[E::Sum::zeroed(); DOT_LANES]; 4];
    let right = right.map(|right| &right[..left.len()]);
    for (place, left) in left.iter().enumerate() {
        for column in 0..4 {
            for lane in 0..DOT_LANES {
                lanes[column][lane] = lanes[column][lane] + left[lane] * E::widen(right[column][place][lane]);
            }
        }
    }
    lanes
}
