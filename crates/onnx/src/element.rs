//! ONNX's element types, and the dtypes that hold them.

use std::fmt;

use anyhow::{Result, anyhow};
use cltensor::DType;

/// A value of `TensorProto.DataType`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ElementType(pub i64);

/// Each type's name and dtype, by its number.
const TYPES: [(&str, Option<DType>); 29] = [
    ("undefined", None),
    ("float", Some(DType::F32)),
    ("uint8", Some(DType::U8)),
    ("int8", Some(DType::I8)),
    ("uint16", Some(DType::U16)),
    ("int16", Some(DType::I16)),
    ("int32", Some(DType::I32)),
    ("int64", Some(DType::I64)),
    ("string", None),
    ("bool", Some(DType::Bool)),
    ("float16", Some(DType::F16)),
    ("double", Some(DType::F64)),
    ("uint32", Some(DType::U32)),
    ("uint64", Some(DType::U64)),
    ("complex64", None),
    ("complex128", None),
    ("bfloat16", Some(DType::BF16)),
    ("float8e4m3fn", None),
    ("float8e4m3fnuz", None),
    ("float8e5m2", None),
    ("float8e5m2fnuz", None),
    ("uint4", None),
    ("int4", None),
    ("float4e2m1", None),
    ("float8e8m0", None),
    ("uint2", None),
    ("int2", None),
    ("float6e2m3", None),
    ("float6e3m2", None),
];

impl ElementType {
    pub const FLOAT: ElementType = ElementType(1);
    pub const DOUBLE: ElementType = ElementType(11);
    pub const UINT4: ElementType = ElementType(21);
    pub const INT4: ElementType = ElementType(22);
    pub const UINT2: ElementType = ElementType(25);
    pub const INT2: ElementType = ElementType(26);

    fn row(self) -> Option<(&'static str, Option<DType>)> {
        TYPES.get(usize::try_from(self.0).ok()?).copied()
    }

    /// The dtype that is this very type.
    pub fn dtype(self) -> Result<DType> {
        self.row().and_then(|(_, dtype)| dtype).ok_or_else(|| anyhow!("the element type {self}"))
    }

    /// For an integer of less than a byte: its bits, and the dtype that holds one in each element.
    pub fn sub_byte(self) -> Option<(usize, DType)> {
        match self {
            ElementType::UINT4 => Some((4, DType::U8)),
            ElementType::INT4 => Some((4, DType::I8)),
            ElementType::UINT2 => Some((2, DType::U8)),
            ElementType::INT2 => Some((2, DType::I8)),
            _ => None,
        }
    }

    /// The dtype of a constant of this type, once it is loaded.
    pub fn held_as(self) -> Result<DType> {
        self.sub_byte().map_or_else(|| self.dtype(), |(_, dtype)| Ok(dtype))
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.row() {
            Some((name, _)) => f.write_str(name),
            None => write!(f, "number {}", self.0),
        }
    }
}
