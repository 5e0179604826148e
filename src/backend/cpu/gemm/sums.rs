//! Three ways for one thread to multiply two blocks.

use std::array::from_fn;

use bytemuck::Zeroable;
use multiversion::multiversion;
use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView1, ArrayView2, ArrayViewMut2, Axis, ShapeBuilder};

use super::number::{Number, Sum};
use crate::plan::gemm::{B, Product};

/// Up to this many rows, packing b costs more than it saves.
pub(super) const FEW_ROWS: usize = 8;
/// Up to this many multiplications, so does setting up for it.
const TINY_WORK: usize = 512;
/// Positions of k that ndarray is given at a time. It packs that many itself.
const PACKED_DEPTH: usize = 256;
/// Positions of k in one dot product, so that the rows of a stay in cache.
const DOT_DEPTH: usize = 4096;
/// Independent sums in a dot product: two vector registers of f32.
const DOT_LANES: usize = 16;

#[derive(Debug, Clone, Copy)]
pub(super) enum Method {
    /// ndarray's packed product.
    Packed,
    /// Adds multiples of the rows of b.
    ByRows,
    /// Takes dot products with the columns of b.
    ByColumns,
}

/// Memory that one thread reuses from block to block.
pub(super) struct Scratch<S> {
    /// Row-major.
    pub sums: Vec<S>,
    copies: [Vec<S>; 5],
}

impl<S> Default for Scratch<S> {
    fn default() -> Self {
        Scratch { sums: Vec::new(), copies: from_fn(|_| Vec::new()) }
    }
}

impl Method {
    pub fn of<T: Number>(product: &Product) -> Method {
        let Product { m, n, k, .. } = *product;
        let b = product.matrices[B];
        if T::IS_FLOAT && m > FEW_ROWS && (m * n).saturating_mul(k) > TINY_WORK {
            Method::Packed
        } else if k >= 2 * DOT_LANES && (n < 8 || b.row.unsigned_abs() < b.column.unsigned_abs()) {
            Method::ByColumns
        } else {
            Method::ByRows
        }
    }

    /// The most rows and columns in a block that has this many rows now.
    pub fn largest_block(self, rows: usize) -> (usize, usize) {
        match self {
            Method::Packed => (768, 1024),
            Method::ByRows => (64, (8192 / rows).max(512)),
            Method::ByColumns => (32, 2048),
        }
    }

    /// Leaves a * b in `scratch.sums`.
    pub fn multiply<T: Number>(self, a: ArrayView2<'_, T>, b: ArrayView2<'_, T>, scratch: &mut Scratch<T::Sum>) {
        scratch.sums.clear();
        scratch.sums.resize(a.nrows() * b.ncols(), Zeroable::zeroed());
        match self {
            Method::Packed => packed(a, b, scratch),
            Method::ByRows => by_rows(a, b, scratch),
            Method::ByColumns => by_columns(a, b, scratch),
        }
    }
}

fn packed<T: Number>(a: ArrayView2<'_, T>, b: ArrayView2<'_, T>, scratch: &mut Scratch<T::Sum>) {
    let Scratch { sums, copies: [a_copy, b_copy, ..] } = scratch;
    let mut sums = ArrayViewMut2::from_shape((a.nrows(), b.ncols()), sums).expect("a sum for each result");
    for (a, b) in a.axis_chunks_iter(Axis(1), PACKED_DEPTH).zip(b.axis_chunks_iter(Axis(0), PACKED_DEPTH)) {
        add_product(&mut sums, matrix(a, a_copy), matrix(b, b_copy));
    }
}

fn add_product<S: Sum>(sums: &mut ArrayViewMut2<'_, S>, a: ArrayView2<'_, S>, b: ArrayView2<'_, S>) {
    general_mat_mul(S::one(), &a, &b, S::one(), sums);
}

fn by_rows<T: Number>(a: ArrayView2<'_, T>, b: ArrayView2<'_, T>, Scratch { sums, copies }: &mut Scratch<T::Sum>) {
    let whole = a.ncols() / 4 * 4;
    for k in (0..whole).step_by(4) {
        let mut copies = copies.iter_mut();
        let lines = from_fn(|i| line(b.index_axis_move(Axis(0), k + i), copies.next().expect("four copies")));
        for (row, sums) in sums.chunks_exact_mut(b.ncols()).enumerate() {
            add_multiples::<_, 4>(sums, from_fn(|i| a[[row, k + i]].widen()), lines);
        }
    }
    for k in whole..a.ncols() {
        let lines = [line(b.row(k), &mut copies[0])];
        for (row, sums) in sums.chunks_exact_mut(b.ncols()).enumerate() {
            add_multiples(sums, [a[[row, k]].widen()], lines);
        }
    }
}

fn by_columns<T: Number>(a: ArrayView2<'_, T>, b: ArrayView2<'_, T>, scratch: &mut Scratch<T::Sum>) {
    let Scratch { sums, copies: [a_copy, b_copies @ ..] } = scratch;
    for (a, b) in a.axis_chunks_iter(Axis(1), DOT_DEPTH).zip(b.axis_chunks_iter(Axis(0), DOT_DEPTH)) {
        copy_rows(a, a_copy);
        for first in (0..b.ncols()).step_by(4) {
            let mut copies = b_copies.iter_mut();
            let column = |i: usize| b.index_axis_move(Axis(1), (first + i).min(b.ncols() - 1));
            let right = from_fn(|i| line(column(i), copies.next().expect("four copies")));
            for (left, sums) in a_copy.chunks_exact(a.ncols()).zip(sums.chunks_exact_mut(b.ncols())) {
                sums[first..].iter_mut().zip(dots(left, right)).for_each(|(sum, dot)| *sum = *sum + dot);
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn add_multiples<S: Sum, const N: usize>(sums: &mut [S], factors: [S; N], lines: [&[S]; N]) {
    let lines: [&[S]; N] = from_fn(|i| &lines[i][..sums.len()]);
    for (place, sum) in sums.iter_mut().enumerate() {
        *sum = (0..N).fold(*sum, |sum, i| sum + factors[i] * lines[i][place]);
    }
}

/// Four at a time, because memory serves several streams faster than one.
fn dots<S: Sum>(left: &[S], right: [&[S]; 4]) -> [S; 4] {
    let (vectors, rest) = left.as_chunks();
    let lanes = dots_by_lane(vectors, right.map(|right| right.as_chunks().0));
    from_fn(|column| {
        let total = lanes[column].into_iter().fold(S::zeroed(), |total, lane| total + lane);
        let right_rest = &right[column][left.len() - rest.len()..];
        rest.iter().zip(right_rest).fold(total, |total, (&left, &right)| total + left * right)
    })
}

/// Where the sums of the lanes are in sight, the compiler vectorises across the four products, which is far slower.
#[multiversion(targets("x86_64+avx2"))]
#[inline(never)]
fn dots_by_lane<S: Sum>(left: &[[S; DOT_LANES]], right: [&[[S; DOT_LANES]]; 4]) -> [[S; DOT_LANES]; 4] {
    let (mut lanes, right) = ([[S::zeroed(); DOT_LANES]; 4], right.map(|right| &right[..left.len()]));
    for (place, left) in left.iter().enumerate() {
        for column in 0..4 {
            for lane in 0..DOT_LANES {
                lanes[column][lane] = lanes[column][lane] + left[lane] * right[column][place][lane];
            }
        }
    }
    lanes
}

/// A row or column as contiguous sums: where it lies if it can be, else in `copy`.
#[inline]
fn line<'a, T: Number>(from: ArrayView1<'a, T>, copy: &'a mut Vec<T::Sum>) -> &'a [T::Sum] {
    match from.to_slice() {
        Some(elements) if T::IS_SUM => bytemuck::cast_slice(elements),
        _ => {
            copy.resize(from.len(), Zeroable::zeroed());
            copy_line(from, copy);
            copy
        }
    }
}

/// A matrix as sums: where it lies if it can be, else in `copy`.
fn matrix<'a, T: Number>(from: ArrayView2<'a, T>, copy: &'a mut Vec<T::Sum>) -> ArrayView2<'a, T::Sum> {
    if let Some(sums) = T::as_sums(from) {
        return sums;
    }
    let is_column_major = from.stride_of(Axis(0)).unsigned_abs() < from.stride_of(Axis(1)).unsigned_abs();
    copy_rows(if is_column_major { from.reversed_axes() } else { from }, copy);
    ArrayView2::from_shape(from.dim().set_f(is_column_major), copy).expect("a copy of each element")
}

fn copy_rows<T: Number>(from: ArrayView2<'_, T>, copy: &mut Vec<T::Sum>) {
    copy.resize(from.len(), Zeroable::zeroed());
    from.rows().into_iter().zip(copy.chunks_exact_mut(from.ncols())).for_each(|(row, to)| copy_line(row, to));
}

fn copy_line<T: Number>(from: ArrayView1<'_, T>, to: &mut [T::Sum]) {
    match from.to_slice() {
        Some(elements) => T::widen_all(elements, to),
        None => to.iter_mut().enumerate().for_each(|(place, sum)| *sum = from[place].widen()),
    }
}
