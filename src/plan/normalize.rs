//! The plan of softmax and the norms.

use super::{Fused, Strided};
use crate::buffer::Buffer;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Normalization {
    Softmax,
    LogSoftmax,
    LayerNorm,
    RmsNorm,
}

impl Normalization {
    pub fn name(self) -> &'static str {
        match self {
            Normalization::Softmax => "softmax",
            Normalization::LogSoftmax => "log_softmax",
            Normalization::LayerNorm => "layer_norm",
            Normalization::RmsNorm => "rms_norm",
        }
    }
}

/// Normalises the floats of an expression along its last axis, into a contiguous output of its dtype.
pub(crate) struct Normalize<'a> {
    pub kind: Normalization,
    /// That axis is at most [`Normalize::LONGEST_ROW`] long.
    pub input: Fused<'a>,
    /// Contiguous rows of one dtype: the input's, or the one that it is computed in.
    pub weight: Option<Strided<'a>>,
    pub bias: Option<Strided<'a>>,
    pub eps: f64,
    pub output: &'a Buffer,
}

impl Normalize<'_> {
    pub const LONGEST_ROW: usize = 1 << 22;
}
