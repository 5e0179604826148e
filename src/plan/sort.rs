//! The plan of `sort` and `topk`.

use super::Fused;
use crate::buffer::Buffer;
use crate::dtype::Kind;
use crate::{DType, bf16, f16};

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
