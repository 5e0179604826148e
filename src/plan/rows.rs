//! Plans that work along one axis.

use super::Strided;
use crate::backend::Buffer;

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

/// Normalises each row of a float matrix, into a contiguous output of its dtype.
pub(crate) struct Normalize<'a> {
    pub kind: Normalization,
    /// Each row is contiguous, and at most [`Normalize::LONGEST_ROW`] long.
    pub input: Strided<'a>,
    /// Contiguous rows of one dtype: the input's, or the one that it is computed in.
    pub weight: Option<Strided<'a>>,
    pub bias: Option<Strided<'a>>,
    pub eps: f64,
    pub output: &'a Buffer,
}

impl Normalize<'_> {
    pub const LONGEST_ROW: usize = 1 << 22;
}
