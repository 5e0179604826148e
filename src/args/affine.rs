//! The options of `Weight::from_levels`.

use crate::quantization::WHOLE_ROW;

/// Affine quantisation, as in ONNX and PyTorch: a weight is `(level - zero_point) * scale`.
///
/// By default each row has one scale and one zero point.
///
/// ```
/// use cltensor::Affine;
///
/// let per_channel = Affine::new(8);
/// let blockwise = Affine::new(4).block_len(32);
/// assert_ne!(per_channel, blockwise);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[must_use]
pub struct Affine {
    pub(crate) bits: usize,
    pub(crate) block_len: usize,
}

impl Affine {
    /// Levels of 2, 4 or 8 bits.
    pub fn new(bits: usize) -> Affine {
        Affine { bits, block_len: WHOLE_ROW }
    }

    /// The neighbours in a row that share a scale and a zero point: a multiple of 16, or at least the whole row.
    /// A row's last block may be shorter.
    pub fn block_len(self, block_len: usize) -> Affine {
        Affine { block_len, ..self }
    }
}
