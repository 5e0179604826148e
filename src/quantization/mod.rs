//! The formats of quantised weights: their blocks in a file, and the one packed form in which a device holds them all.

mod affine;
mod blocks;
mod packing;
mod rounding;
mod sample;

use std::fmt;

use crate::DType;
pub(crate) use affine::{AffineFormat, AffineRows, SMALLEST_BLOCK};
pub(crate) use packing::{PANEL, Packing, Planes, SLICE, Scales, WHOLE_ROW};
pub(crate) use rounding::rounding;
pub(crate) use sample::Sample;

/// A format of quantised blocks, with the name and the bytes that it has in GGUF files.
///
/// A block holds 32 or 256 neighbours in a row. `docs/quantised.md` lists the sizes.
#[allow(non_camel_case_types)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Quantization {
    /// 4 bits and a scale.
    Q4_0,
    /// 4 bits, a scale and a minimum.
    Q4_1,
    /// 5 bits and a scale.
    Q5_0,
    /// 5 bits, a scale and a minimum.
    Q5_1,
    /// 8 bits and a scale.
    Q8_0,
    /// 2 bits, with a scale and a minimum for every 16.
    Q2_K,
    /// 3 bits, with a scale for every 16.
    Q3_K,
    /// 4 bits, with a scale and a minimum for every 32.
    Q4_K,
    /// 5 bits, with a scale and a minimum for every 32.
    Q5_K,
    /// 6 bits, with a scale for every 16.
    Q6_K,
    /// One of 16 uneven levels, and a scale.
    IQ4_NL,
    /// One of 16 uneven levels, with a scale for every 32.
    IQ4_XS,
    /// 4-bit floats, and a power of two.
    MXFP4,
}

use Quantization::*;

impl Quantization {
    /// Every format. A later release may add more.
    pub const ALL: &'static [Quantization] =
        &[Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, MXFP4];

    /// The weights in a block. A row is a whole number of blocks.
    pub fn block_len(self) -> usize {
        self.packing().block
    }

    /// The bytes of a block in a file.
    pub fn block_bytes(self) -> usize {
        match self {
            MXFP4 => 17,
            Q4_0 | IQ4_NL => 18,
            Q4_1 => 20,
            Q5_0 => 22,
            Q5_1 => 24,
            Q8_0 => 34,
            Q2_K => 84,
            Q3_K => 110,
            IQ4_XS => 136,
            Q4_K => 144,
            Q5_K => 176,
            Q6_K => 210,
        }
    }

    /// The bytes of a row of `columns` weights in a file.
    pub(crate) fn row_bytes(self, columns: usize) -> usize {
        columns / self.block_len() * self.block_bytes()
    }

    pub(crate) fn packing(self) -> Packing {
        const UNEVEN: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
        // The 4-bit floats of MXFP4 (E2M1), doubled so that they are whole.
        const FLOATS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
        let (bits, block, span, scales, has_offset) = match self {
            Q4_0 | IQ4_NL | MXFP4 => (4, 32, 32, Scales::None, false),
            Q4_1 => (4, 32, 32, Scales::None, true),
            Q5_0 => (5, 32, 32, Scales::None, false),
            Q5_1 => (5, 32, 32, Scales::None, true),
            Q8_0 => (8, 32, 32, Scales::None, false),
            Q2_K => (2, 256, 16, Scales::Nibbles, true),
            Q3_K => (3, 256, 16, Scales::Signed, false),
            Q4_K => (4, 256, 32, Scales::Pairs, true),
            Q5_K => (5, 256, 32, Scales::Pairs, true),
            Q6_K => (6, 256, 16, Scales::Signed, false),
            IQ4_XS => (4, 256, 32, Scales::Signed, false),
        };
        let levels = match self {
            IQ4_NL | IQ4_XS => Some(&UNEVEN),
            MXFP4 => Some(&FLOATS),
            _ => None,
        };
        let float = if self == MXFP4 { DType::BF16 } else { DType::F16 };
        Packing { bits, block, span, scales, has_offset, levels, float }
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

/// Any format that a device can hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    Gguf(Quantization),
    Affine(AffineFormat),
}

impl Format {
    pub fn packing(self) -> Packing {
        match self {
            Format::Gguf(format) => format.packing(),
            Format::Affine(format) => format.packing(),
        }
    }
}

impl From<Quantization> for Format {
    fn from(format: Quantization) -> Format {
        Format::Gguf(format)
    }
}

impl From<AffineFormat> for Format {
    fn from(format: AffineFormat) -> Format {
        Format::Affine(format)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Format::Gguf(format) => format.fmt(f),
            Format::Affine(format) => format.fmt(f),
        }
    }
}
