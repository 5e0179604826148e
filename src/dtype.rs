//! The thirteen element types, and how they promote.

use std::convert::identity;
use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};

use crate::error::{Error, bail, quote};

pub(crate) mod sealed {
    /// How an element crosses to and from device memory.
    pub trait Sealed: bytemuck::NoUninit {
        /// The dtype of this type.
        const STORED_AS: super::DType;
        /// The same bytes as a type for which every bit pattern is valid, as `bool`'s are not.
        type Stored: bytemuck::Pod + Send + Sync;
        /// Reads a stored element.
        fn from_stored(stored: Self::Stored) -> Self;
    }
}

macro_rules! dtypes {
    ($($variant:ident $rust:ident $stored:ident $kind:ident $read:expr, $doc:literal;)*) => {
        /// The type of a tensor's elements. Every device offers all of them, except `F64` where the driver lacks it.
        ///
        /// ```
        /// use cltensor::DType;
        ///
        /// assert_eq!((DType::BF16.size(), DType::BF16.to_string()), (2, "bf16".into()));
        /// ```
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = $doc] $variant,)*
        }

        impl DType {
            /// Every dtype.
            pub const ALL: &'static [DType] = &[$(DType::$variant),*];

            /// The size of one element in bytes.
            pub const fn size(self) -> usize {
                match self { $(DType::$variant => size_of::<$rust>(),)* }
            }

            /// The name of the Rust type, such as `"f32"`.
            pub const fn name(self) -> &'static str {
                match self { $(DType::$variant => stringify!($rust),)* }
            }

            pub(crate) const fn kind(self) -> Kind {
                match self { $(DType::$variant => Kind::$kind,)* }
            }
        }

        $(
            impl sealed::Sealed for $rust {
                const STORED_AS: DType = DType::$variant;
                type Stored = $stored;
                #[inline(always)]
                fn from_stored(stored: $stored) -> $rust {
                    $read(stored)
                }
            }
        )*
    };
}

dtypes! {
    Bool bool u8   Bool     |byte| byte != 0, "One byte; any value but zero reads as true.";
    U8   u8   u8   Unsigned identity, "An unsigned 8-bit integer.";
    I8   i8   i8   Signed   identity, "A signed 8-bit integer.";
    U16  u16  u16  Unsigned identity, "An unsigned 16-bit integer.";
    I16  i16  i16  Signed   identity, "A signed 16-bit integer.";
    U32  u32  u32  Unsigned identity, "An unsigned 32-bit integer.";
    I32  i32  i32  Signed   identity, "A signed 32-bit integer.";
    U64  u64  u64  Unsigned identity, "An unsigned 64-bit integer.";
    I64  i64  i64  Signed   identity, "A signed 64-bit integer.";
    F16  f16  f16  Float    identity, "An IEEE half-precision float, computed in f32.";
    BF16 bf16 bf16 Float    identity, "The upper 16 bits of an f32, computed in f32.";
    F32  f32  f32  Float    identity, "An IEEE single-precision float.";
    F64  f64  f64  Float    identity, "An IEEE double-precision float.";
}

/// Evaluates `$body` with `$T` standing for the Rust type of a dtype.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::dtype::with_element!(@ $dtype, $T, $body, Bool bool, U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32,
            U64 u64, I64 i64, F16 half::f16, BF16 half::bf16, F32 f32, F64 f64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($variant:ident $rust:ty),*) => {
        match $dtype { $($crate::DType::$variant => { type $T = $rust; $body })* }
    };
}
pub(crate) use with_element;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Bool,
    Unsigned,
    Signed,
    Float,
}

impl DType {
    /// Whether this is one of the four floating-point types.
    #[doc(alias("is_floating_point", "isdtype"))]
    pub const fn is_float(self) -> bool {
        matches!(self.kind(), Kind::Float)
    }

    /// Whether this is one of the eight integer types. `Bool` is not.
    pub const fn is_integer(self) -> bool {
        matches!(self.kind(), Kind::Signed | Kind::Unsigned)
    }

    /// The dtype whose registers hold this one: kernels compute in 32 or 64 bits, and round after each operation.
    pub(crate) const fn computed_in(self) -> DType {
        match self {
            DType::Bool | DType::U8 | DType::I8 | DType::U16 | DType::I16 => DType::I32,
            DType::F16 | DType::BF16 => DType::F32,
            wide => wide,
        }
    }

    /// The unsigned dtype of a signed integer's width, whose wrapping sums have the same bits. Any other dtype is
    /// unchanged.
    pub(crate) const fn wrapping(self) -> DType {
        match self {
            DType::I8 => DType::U8,
            DType::I16 => DType::U16,
            DType::I32 => DType::U32,
            DType::I64 => DType::U64,
            other => other,
        }
    }

    /// The dtype of a result that must be a float.
    pub(crate) const fn or_f32(self) -> DType {
        if self.is_float() { self } else { DType::F32 }
    }

    /// The values that an integer dtype or `Bool` can hold.
    pub(crate) fn integer_range(self) -> std::ops::RangeInclusive<i128> {
        let bits = self.size() * 8;
        match self.kind() {
            Kind::Bool => 0..=1,
            Kind::Unsigned => 0..=(1 << bits) - 1,
            Kind::Signed | Kind::Float => -(1 << (bits - 1))..=(1 << (bits - 1)) - 1,
        }
    }

    /// The dtype that two tensors are promoted to. `None` for u64 with a signed integer, since no dtype holds both.
    #[doc(alias("result_type", "promote_types", "can_cast"))]
    pub fn promote(self, other: DType) -> Option<DType> {
        let wider = if self.size() >= other.size() { self } else { other };
        match (self.kind(), other.kind()) {
            _ if self == other => Some(self),
            (Kind::Float, Kind::Float) if self.size() == other.size() => Some(DType::F32),
            (left, right) if left == right => Some(wider),
            (Kind::Float, _) | (_, Kind::Bool) => Some(self),
            (_, Kind::Float) | (Kind::Bool, _) => Some(other),
            _ if wider.kind() == Kind::Signed && self.size() != other.size() => Some(wider),
            _ => [DType::I16, DType::I32, DType::I64].into_iter().find(|signed| signed.size() > wider.size()),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The names that PyTorch and NumPy use. `float` and `int` are left out, since the two give them different widths.
const FOREIGN_NAMES: [(&str, DType); 17] = [
    ("uint8", DType::U8),
    ("int8", DType::I8),
    ("uint16", DType::U16),
    ("int16", DType::I16),
    ("short", DType::I16),
    ("uint32", DType::U32),
    ("int32", DType::I32),
    ("uint64", DType::U64),
    ("int64", DType::I64),
    ("long", DType::I64),
    ("float16", DType::F16),
    ("half", DType::F16),
    ("bfloat16", DType::BF16),
    ("float32", DType::F32),
    ("single", DType::F32),
    ("float64", DType::F64),
    ("double", DType::F64),
];

/// Parses a dtype's [`name`](DType::name), or its name in PyTorch or NumPy. Case and a leading `torch.` are ignored.
///
/// `float` and `int` are refused, since PyTorch and NumPy give them different widths. NumPy's type codes are not
/// understood: `i8` is Rust's 8-bit integer.
///
/// ```
/// use cltensor::DType;
///
/// assert_eq!("bf16".parse::<DType>()?, DType::BF16);
/// assert_eq!("torch.float32".parse::<DType>()?, DType::F32);
/// assert!("float".parse::<DType>().is_err());
/// # Ok::<(), cltensor::Error>(())
/// ```
impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<DType, Error> {
        let lowercase = text.to_ascii_lowercase();
        let wanted = lowercase.strip_prefix("torch.").unwrap_or(&lowercase);
        let known = DType::ALL.iter().map(|&dtype| (dtype.name(), dtype)).chain(FOREIGN_NAMES);
        if let Some((_, dtype)) = known.clone().find(|&(name, _)| name == wanted) {
            return Ok(dtype);
        }
        let names: Vec<&str> = known.map(|(name, _)| name).collect();
        bail!(InvalidArgument, "DType::from_str", "{} is not a dtype; use one of {}", quote(text), names.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::DType::{self, *};

    #[test]
    fn every_dtype_parses_from_its_own_name_and_from_pytorch_s() {
        let in_pytorch = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64";
        assert_eq!(in_pytorch.split(' ').count(), DType::ALL.len());
        for (&dtype, name) in DType::ALL.iter().zip(in_pytorch.split(' ')) {
            for text in [dtype.to_string(), format!("{dtype:?}"), name.into(), format!("torch.{name}")] {
                assert_eq!(text.parse::<DType>().unwrap(), dtype, "{text}");
            }
        }
        let from_c = ["short", "long", "half", "single", "double"].map(|name| name.parse::<DType>().unwrap());
        assert_eq!(from_c, [I16, I64, F16, F32, F64]);
    }

    #[test]
    fn an_unknown_or_ambiguous_name_is_refused_with_the_known_ones() {
        for text in ["", "float", "int", "f4", "f32 ", "torch.", "complex64"] {
            let message = text.parse::<DType>().unwrap_err().to_string();
            assert!(message.contains(&format!("{text:?} is not a dtype; use one of bool, u8, ")), "{message}");
            assert!(message.contains("bf16") && message.contains("float32"), "{message}");
        }
    }

    #[test]
    fn wide_unsigned_integers_promote_as_in_numpy() {
        let table = [
            (U16, I8, Some(I32)),
            (U16, I16, Some(I32)),
            (U16, I32, Some(I32)),
            (U32, I8, Some(I64)),
            (U32, I64, Some(I64)),
            (U32, U8, Some(U32)),
            (U64, I8, None),
            (U64, I64, None),
            (U64, Bool, Some(U64)),
            (U64, F16, Some(F16)),
        ];
        for (left, right, expected) in table {
            assert_eq!((left.promote(right), right.promote(left)), (expected, expected), "{left} with {right}");
        }
    }
}
