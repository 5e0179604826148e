//! A matrix of any dtype and strides, which is read as sums a line or a tile at a time.

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use ndarray::{ArrayView2, ShapeBuilder};

use super::accumulator::{Run, Sum};
use crate::DType;
use crate::backend::plain_rust::quantized::{Decoder, expand_transposed};
use crate::plan::gemm::Matrix;
use crate::plan::{Spot, Window};

#[derive(Clone, Copy)]
pub(in crate::backend::plain_rust) struct Operand<'a> {
    /// The whole buffer.
    pub words: &'a [u64],
    pub dtype: DType,
    pub matrix: Matrix,
    pub rows: usize,
    pub columns: usize,
    /// In an implicit GEMM, the window and where its images start. `matrix` then describes a part of the im2col matrix,
    /// which is not stored. Only `view` and `copy_rows` can read such an operand.
    pub window: Option<(&'a Window, isize)>,
    /// Quantised weights, of whose transpose it is a part. Only `view` can read such an operand.
    pub blocks: Option<&'a Decoder<'a>>,
}

impl<'a> Operand<'a> {
    pub fn transposed(self) -> Self {
        let matrix = Matrix { row: self.matrix.column, column: self.matrix.row, ..self.matrix };
        Operand { matrix, rows: self.columns, columns: self.rows, ..self }
    }

    /// At most `count` rows, from `first` on.
    pub fn take_rows(self, first: usize, count: usize) -> Self {
        let matrix = Matrix { offset: self.row(first).start, ..self.matrix };
        Operand { matrix, rows: count.min(self.rows - first), ..self }
    }

    pub fn take_columns(self, first: usize, count: usize) -> Self {
        self.transposed().take_rows(first, count).transposed()
    }

    #[inline]
    pub fn row(self, row: usize) -> Run<'a> {
        let start = self.matrix.offset + row as isize * self.matrix.row;
        Run { words: self.words, dtype: self.dtype, start, step: self.matrix.column }
    }

    /// A row as contiguous sums: where it lies if it can be, else in `copy`.
    #[inline]
    pub fn line<S: Sum>(self, row: usize, copy: &'a mut Vec<S>) -> &'a [S] {
        self.row(row).in_place(self.columns).unwrap_or_else(|| {
            copy.resize(self.columns, Zeroable::zeroed());
            S::widen(self.row(row), copy);
            copy
        })
    }

    /// Makes `copy` its rows, one after another.
    pub fn copy_rows<S: Sum>(self, copy: &mut Vec<S>) {
        if let Some((window, start)) = self.window {
            return self.im2col(window, start, copy);
        }
        copy.resize(self.rows * self.columns, Zeroable::zeroed());
        copy.chunks_exact_mut(self.columns).enumerate().for_each(|(row, to)| S::widen(self.row(row), to));
    }

    /// `copy_rows`, for a part of a window's im2col matrix.
    fn im2col<S: Sum>(self, window: &Window, start: isize, copy: &mut Vec<S>) {
        let corner = self.matrix.offset as usize;
        let length = window.length();
        let channels = window.channels;
        let first = corner % length;
        let end = corner % length + self.columns;
        // Each tap, with those of its channels that lie among these columns.
        let taps: Vec<_> = (first / channels..end.div_ceil(channels))
            .map(|tap| (window.tap(tap), (tap * channels).max(first)..((tap + 1) * channels).min(end)))
            .collect();
        // Taps whose pixels are neighbours are copied together, unless one of them is padding.
        let inner = window.axes.last().expect("a window has an axis");
        let are_neighbours = inner.stride.checked_mul(inner.dilation as isize) == Some(channels as isize);
        let runs =
            Vec::from_iter(taps.chunk_by(|_, next| are_neighbours && next.1.start % (inner.taps * channels) != 0));
        copy.resize(self.rows * self.columns, Zeroable::zeroed());
        for (position, line) in (corner / length..).zip(copy.chunks_exact_mut(self.columns)) {
            let position = window.position(position);
            let is_inside = |tap: &(Spot, _)| window.find(&position, &tap.0).is_some();
            for run in &runs {
                let is_whole = run.len() > 1 && is_inside(&run[0]) && is_inside(&run[run.len() - 1]);
                for taps in run.chunks(if is_whole { run.len() } else { 1 }) {
                    let tap = &taps[0].0;
                    let from = taps[0].1.start;
                    let until = taps[taps.len() - 1].1.end;
                    let to = &mut line[from - first..until - first];
                    let skipped = if from == first { first % channels } else { 0 };
                    match window.find(&position, tap).map(|pixel| start + pixel + skipped as isize) {
                        Some(start) => S::widen(Run { words: self.words, dtype: self.dtype, start, step: 1 }, to),
                        None => to.fill(Zeroable::zeroed()),
                    }
                }
            }
        }
    }

    /// The matrix as sums: where it lies if it can be, else in `copy`.
    pub fn view<S: Sum>(self, copy: &'a mut Vec<S>) -> ArrayView2<'a, S> {
        let Matrix { offset, row, column } = self.matrix;
        let shape = (self.rows, self.columns);
        if let Some((window, start)) = self.window {
            self.im2col(window, start, copy);
            return ArrayView2::from_shape(shape, copy).expect("a copy of each element");
        }
        if let Some(decoder) = self.blocks {
            copy.resize(self.rows * self.columns, Zeroable::zeroed());
            expand_transposed(decoder, offset as usize, self.columns, cast_slice_mut(copy));
            return ArrayView2::from_shape(shape, copy).expect("a copy of each element");
        }
        if self.dtype.size() == size_of::<S>() {
            // ndarray takes negative strides as wrapped ones, with a slice that starts at the lowest address.
            let lowest = offset + (shape.0 as isize - 1) * row.min(0) + (shape.1 as isize - 1) * column.min(0);
            let elements = &cast_slice(self.words)[lowest as usize..];
            let view = ArrayView2::from_shape(shape.strides((row as usize, column as usize)), elements);
            return view.expect("a matrix lies inside its buffer");
        }
        let is_column_major = row.unsigned_abs() < column.unsigned_abs();
        if is_column_major { self.transposed() } else { self }.copy_rows(copy);
        ArrayView2::from_shape(shape.set_f(is_column_major), copy).expect("a copy of each element")
    }
}
