//! Dequantisation: the plan that expands quantised weights to contiguous f32.

use std::ops::Range;

use super::Strided;
use crate::buffer::Buffer;
use crate::quantization::Format;

/// Some rows of a matrix, packed in a buffer of their own.
#[derive(Clone, Copy)]
pub(crate) struct Packed<'a> {
    pub buffer: &'a Buffer,
    pub format: Format,
    /// The number of the first of them in the whole matrix.
    pub first: usize,
    pub rows: usize,
    pub columns: usize,
}

/// Decodes `count` rows of the whole matrix. The output's rows that other parts hold are left alone.
pub(crate) struct Expand<'a> {
    pub part: Packed<'a>,
    pub rows: Rows<'a>,
    pub count: usize,
    /// The columns, in units of [`SLICE`](crate::quantization::SLICE).
    pub slices: Range<usize>,
    pub output: &'a Buffer,
}

/// Which rows of the whole matrix are decoded.
#[derive(Clone)]
pub(crate) enum Rows<'a> {
    /// Consecutive rows, from this one.
    From(usize),
    /// The rows with these numbers, which are dense integers in range.
    Picked(Strided<'a>),
}

impl Expand<'_> {
    pub fn bytes(&self) -> usize {
        size_of::<f32>() * self.count * self.slices.len() * crate::quantization::SLICE
    }
}
