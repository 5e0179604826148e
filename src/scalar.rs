//! Scalars: the plain numbers that operations take beside tensors.

use std::fmt;

use half::{bf16, f16};

use crate::DType;
use crate::dtype::Kind;
use crate::error::{Result, bail};

/// Any [`Element`](crate::Element) or `usize`. Its kind (bool, integer, float) counts in promotion; its width does not.
///
/// ```
/// use cltensor::{DType, Device, Tensor};
///
/// let bytes = Tensor::ones([2], DType::U8, &Device::cpu())?;
/// assert_eq!((&bytes * 3i64).dtype(), DType::U8);
/// assert_eq!((&bytes * 0.5f64).dtype(), DType::F32);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Scalar(pub(crate) Number);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Number {
    Bool(bool),
    Integer(i128),
    Float(f64),
}

macro_rules! scalars {
    ($variant:ident $convert:expr, $($from:ty),*) => {$(
        impl From<$from> for Scalar {
            fn from(value: $from) -> Scalar {
                Scalar(Number::$variant($convert(value)))
            }
        }
    )*};
}
scalars!(Bool bool::from, bool);
scalars!(Integer i128::from, u8, i8, u16, i16, u32, i32, u64, i64);
scalars! { Integer |value| value as i128, usize }
scalars!(Float f64::from, f16, bf16, f32, f64);

impl Scalar {
    /// The dtype that this scalar takes when no tensor decides.
    pub(crate) fn default_dtype(self) -> DType {
        match self.0 {
            Number::Bool(_) => DType::Bool,
            Number::Integer(_) => DType::I64,
            Number::Float(_) => DType::F32,
        }
    }

    /// The dtype that this scalar and a tensor promote to: the tensor's, unless the scalar is of a higher kind.
    pub(crate) fn promote(self, tensor: DType) -> DType {
        match (self.0, tensor.kind()) {
            (Number::Bool(_), _) | (_, Kind::Float) | (Number::Integer(_), Kind::Signed | Kind::Unsigned) => tensor,
            _ => self.default_dtype(),
        }
    }

    pub(crate) fn to_f64(self) -> f64 {
        match self.0 {
            Number::Bool(value) => f64::from(u8::from(value)),
            Number::Integer(value) => value as f64,
            Number::Float(value) => value,
        }
    }

    /// Truncates a float towards zero, as `as` does.
    pub(crate) fn to_i128(self) -> i128 {
        match self.0 {
            Number::Bool(value) => value.into(),
            Number::Integer(value) => value,
            Number::Float(value) => value as i128,
        }
    }

    /// Whether an integer dtype can hold this value once it is truncated. Floats and `Bool` take anything.
    pub(crate) fn fits(self, dtype: DType) -> bool {
        !dtype.is_integer() || (!self.to_f64().is_nan() && dtype.integer_range().contains(&self.to_i128()))
    }

    pub(crate) fn check_fits(self, op: &'static str, dtype: DType) -> Result<()> {
        if !self.fits(dtype) {
            let (min, max) = dtype.integer_range().into_inner();
            bail!(DType, op, "the scalar {self} does not fit {dtype}, which holds {min} to {max}; use a wider dtype");
        }
        Ok(())
    }

    /// This value converted to `dtype`, as the bits of the type that `dtype` is computed in.
    /// A 32-bit type is the low half of the word.
    pub(crate) fn to_word(self, dtype: DType) -> u64 {
        let single = match self.0 {
            Number::Integer(value) => value as f32,
            _ => self.to_f64() as f32,
        };
        match dtype {
            DType::Bool => (self.to_f64() != 0.0).into(),
            DType::F16 => f16::from_f32(single).to_f32().to_bits().into(),
            DType::BF16 => bf16::from_f32(single).to_f32().to_bits().into(),
            DType::F32 => single.to_bits().into(),
            DType::F64 => self.to_f64().to_bits(),
            _ => self.to_i128() as u64,
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Number::Bool(value) => value.fmt(f),
            Number::Integer(value) => value.fmt(f),
            Number::Float(value) => fmt::Debug::fmt(&value, f),
        }
    }
}
