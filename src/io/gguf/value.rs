//! The values of metadata.

use super::reader::Reader;
use crate::Result;

const MAX_NESTING: usize = 8;
/// The numbers in the file of the two types that `values!` does not list.
const TEXT: u32 = 8;
const ARRAY: u32 = 9;

/// Each row is a type's number in the file, its variant, and how its bytes give a value.
macro_rules! values {
    ($($number:literal $name:ident($type:ty) $from_bytes:expr;)*) => {
        /// A value of a GGUF file's metadata.
        ///
        /// Writers differ in the widths that they choose, which the `as_` methods hide.
        #[derive(Debug, Clone, PartialEq)]
        #[non_exhaustive]
        pub enum GgufValue {
            $(#[doc = concat!("One `", stringify!($type), "`.")] $name($type),)*
            /// Text. Bytes that are not UTF-8 are replaced by U+FFFD.
            String(String),
            /// Values of one type.
            Array(GgufArray),
        }

        /// An array in a GGUF file's metadata.
        #[derive(Debug, Clone, PartialEq)]
        #[non_exhaustive]
        pub enum GgufArray {
            $(#[doc = concat!("Of `", stringify!($type), "`.")] $name(Vec<$type>),)*
            /// Of texts.
            String(Vec<String>),
            /// Of arrays, whose types may differ.
            Array(Vec<GgufArray>),
        }

        impl Reader<'_> {
            pub fn value(&mut self) -> Result<GgufValue> {
                Ok(match self.u32()? {
                    $($number => GgufValue::$name($from_bytes(self.bytes()?)),)*
                    TEXT => GgufValue::String(self.text()?),
                    ARRAY => GgufValue::Array(self.array(1)?),
                    other => return Err(self.error(format!("it has a value of the unknown type {other}"))),
                })
            }

            fn array(&mut self, depth: usize) -> Result<GgufArray> {
                if depth > MAX_NESTING {
                    return Err(self.error(format!("its arrays are nested more than {MAX_NESTING} deep")));
                }
                Ok(match self.u32()? {
                    $($number => {
                        GgufArray::$name(self.list(size_of::<$type>(), |items| items.bytes().map($from_bytes))?)
                    })*
                    // An empty text takes 8 bytes, for its length. An empty array takes 12, for its type and length.
                    TEXT => GgufArray::String(self.list(8, Reader::text)?),
                    ARRAY => GgufArray::Array(self.list(12, |items| items.array(depth + 1))?),
                    other => return Err(self.error(format!("it has an array of the unknown type {other}"))),
                })
            }
        }
    };
}

values! {
    0 U8(u8) u8::from_le_bytes;
    1 I8(i8) i8::from_le_bytes;
    2 U16(u16) u16::from_le_bytes;
    3 I16(i16) i16::from_le_bytes;
    4 U32(u32) u32::from_le_bytes;
    5 I32(i32) i32::from_le_bytes;
    6 F32(f32) f32::from_le_bytes;
    7 Bool(bool) is_set;
    10 U64(u64) u64::from_le_bytes;
    11 I64(i64) i64::from_le_bytes;
    12 F64(f64) f64::from_le_bytes;
}

fn is_set([byte]: [u8; 1]) -> bool {
    byte != 0
}

impl GgufValue {
    /// An integer of any width, if it is not negative.
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            GgufValue::U64(number) => Some(number),
            _ => self.as_i64()?.try_into().ok(),
        }
    }

    /// An integer of any width, if it fits.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            GgufValue::U8(number) => Some(number.into()),
            GgufValue::I8(number) => Some(number.into()),
            GgufValue::U16(number) => Some(number.into()),
            GgufValue::I16(number) => Some(number.into()),
            GgufValue::U32(number) => Some(number.into()),
            GgufValue::I32(number) => Some(number.into()),
            GgufValue::U64(number) => number.try_into().ok(),
            GgufValue::I64(number) => Some(number),
            _ => None,
        }
    }

    /// Any number, rounded if it is a large integer.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            GgufValue::F32(number) => Some(number.into()),
            GgufValue::F64(number) => Some(number),
            GgufValue::U64(number) => Some(number as f64),
            _ => self.as_i64().map(|number| number as f64),
        }
    }

    /// A bool.
    pub fn as_bool(&self) -> Option<bool> {
        if let GgufValue::Bool(truth) = *self { Some(truth) } else { None }
    }

    /// Text.
    pub fn as_str(&self) -> Option<&str> {
        if let GgufValue::String(text) = self { Some(text) } else { None }
    }

    /// An array of texts, such as a vocabulary.
    pub fn as_strings(&self) -> Option<&[String]> {
        if let GgufValue::Array(GgufArray::String(texts)) = self { Some(texts) } else { None }
    }
}
