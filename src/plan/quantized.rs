//! Plans that read quantised weights. Their other operands are contiguous f32.

use std::ops::Range;

use super::Strided;
use crate::buffer::Buffer;
use crate::quantization::{Planes, Quantization};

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

impl Packed<'_> {
    pub fn planes(&self) -> Planes {
        self.format.packing().planes(self.rows, self.columns)
    }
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

/// `input @ part.T` for `count` rows of input, into the part's columns of an output that has `outputs`.
#[derive(Clone, Copy)]
pub(crate) struct Project<'a> {
    pub part: Packed<'a>,
    pub input: &'a Buffer,
    pub count: usize,
    pub output: &'a Buffer,
    pub outputs: usize,
}

impl Project<'_> {
    pub fn bytes(&self) -> usize {
        4 * (self.part.planes().words() + self.count * (self.part.rows + self.part.columns))
    }

    pub fn flops(&self) -> u64 {
        2 * self.count as u64 * self.part.rows as u64 * self.part.columns as u64
    }
}
