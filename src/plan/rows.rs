//! Plans that work along one axis.

use super::{Fused, Strided};
use crate::buffer::Buffer;
use crate::dtype::Kind;
use crate::{DType, bf16, f16};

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

impl Fused<'_> {
    /// The number of lines along the last axis, and their length.
    pub fn rows_and_length(&self) -> [usize; 2] {
        let length = self.shape[self.shape.len() - 1];
        [self.numel() / length, length]
    }
}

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

/// Writes the first `kept` elements of each row in the order of their keys, and their positions as i64. It is stable.
pub(crate) struct Sort<'a> {
    /// Its last axis holds the rows.
    pub input: Fused<'a>,
    pub keys: Keys,
    pub kept: usize,
    pub values: &'a Buffer,
    pub indices: &'a Buffer,
}

/// The masks that turn an element's bits into an unsigned key, so that one sort serves every dtype of a size.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Keys {
    /// The sign bit, if there is one.
    pub sign: u64,
    /// A float's infinity, and 0 for other dtypes.
    pub infinity: u64,
    pub largest: u64,
    /// Every bit for a descending sort, and otherwise none.
    pub flip: u64,
}

impl Keys {
    pub fn new(dtype: DType, descending: bool) -> Keys {
        let all = u64::MAX >> (64 - 8 * dtype.size());
        let infinity = match dtype {
            DType::F16 => f16::INFINITY.to_bits().into(),
            DType::BF16 => bf16::INFINITY.to_bits().into(),
            DType::F32 => f32::INFINITY.to_bits().into(),
            DType::F64 => f64::INFINITY.to_bits(),
            _ => 0,
        };
        Keys {
            sign: if matches!(dtype.kind(), Kind::Signed | Kind::Float) { all / 2 + 1 } else { 0 },
            infinity,
            largest: if dtype == DType::Bool { 1 } else { all },
            flip: if descending { all } else { 0 },
        }
    }

    /// Both zeros have one key, and so have all NaNs.
    #[inline]
    pub fn of(self, bits: u64) -> u64 {
        let magnitude = bits & !self.sign;
        let key = if self.infinity == 0 {
            (bits ^ self.sign).min(self.largest)
        } else if magnitude > self.infinity {
            self.largest
        } else if bits & self.sign == 0 {
            self.sign + magnitude
        } else {
            self.sign - magnitude
        };
        key ^ self.flip
    }
}
