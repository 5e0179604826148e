//! The plan of a scan, such as `cumsum`.

use super::Strided;
use crate::buffer::Buffer;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Running {
    Sum,
    Product,
    /// Of floats or of u64. From a line's first NaN on, the results may be any of its elements.
    Maximum,
}

/// Running results along the middle of three axes, into a contiguous output. Floats keep their dtype, and
/// the rest give 64-bit integers that wrap.
pub(crate) struct Scan<'a> {
    pub running: Running,
    /// Contiguous, at any offset.
    pub input: Strided<'a>,
    pub output: &'a Buffer,
}

impl Scan<'_> {
    pub fn name(&self) -> &'static str {
        match self.running {
            Running::Sum => "cumsum",
            Running::Product => "cumprod",
            Running::Maximum => "cummax",
        }
    }

    pub fn shape(&self) -> [usize; 3] {
        std::array::from_fn(|axis| self.input.layout.shape[axis])
    }
}
