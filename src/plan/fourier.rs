//! The plan of an FFT.

use super::Strided;
use crate::buffer::Buffer;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    /// The forward transform of complex numbers. With the parts swapped on both sides, it is the inverse.
    Complex,
    /// The forward transform of an even number of reals, up to the Nyquist frequency.
    FromReal,
    /// The inverse of that. The imaginary parts of the zero and the Nyquist frequency are ignored.
    ToReal,
}

/// Transforms along the middle of three axes, in f32 or f64. A line that is too short is continued with zeros.
pub(crate) struct Fourier<'a> {
    pub direction: Direction,
    pub length: usize,
    /// The parts have the same shape and strides.
    pub re: Strided<'a>,
    pub im: Option<Strided<'a>>,
    /// How many results of each line are wanted, from the first.
    pub results: usize,
    pub scale: f64,
    /// The real parts and then any imaginary ones, each contiguous.
    pub output: &'a Buffer,
}

impl Fourier<'_> {
    /// The shape of the input.
    pub fn shape(&self) -> [usize; 3] {
        std::array::from_fn(|axis| self.re.layout.shape[axis])
    }

    pub fn bytes(&self) -> usize {
        let [outer, _, inner] = self.shape();
        let written = self.direction.parts() * outer * self.results * inner * self.re.dtype.size();
        let input_parts = if self.im.is_some() { 2 } else { 1 };
        input_parts * self.re.bytes() + written
    }
}

impl Direction {
    /// The parts of a result: 1 if it is real, and 2 if it is complex.
    pub fn parts(self) -> usize {
        if self == Direction::ToReal { 1 } else { 2 }
    }
}
