//! The plan that expands quantised weights to contiguous f32.

use std::ops::Range;

use super::Strided;
use crate::buffer::Buffer;
use crate::quantization::Quantization;

/// Some rows of a matrix, packed in a buffer of their own.
#[derive(Clone, Copy)]
pub(crate) struct Packed<'a> {
    pub buffer: &'a Buffer,
    pub format: Quantization,
    /// Their place in the whole matrix.
    pub first: usize,
    pub rows: usize,
    pub columns: usize,
}

/// Decodes `count` rows of the whole matrix. The output's rows that other parts hold are left alone.
pub(crate) struct Expand<'a> {
    pub part: Packed<'a>,
    pub rows: Rows<'a>,
    pub count: usize,
    /// The columns, in slices.
    pub slices: Range<usize>,
    pub output: &'a Buffer,
}

#[derive(Clone)]
pub(crate) enum Rows<'a> {
    From(usize),
    /// Dense integers, which are in range.
    Picked(Strided<'a>),
}

impl Expand<'_> {
    pub fn bytes(&self) -> usize {
        4 * self.count * self.slices.len() * crate::quantization::SLICE
    }
}
