//! ONNX's element types, as cltensor's dtypes.

use cltensor::{DType, Tensor};
use ort::sys::ONNXTensorElementDataType as ElementType;

use crate::error::{Error, Result};
use crate::value::Elements;

macro_rules! dtypes {
    ($($dtype:ident $rust:ty = $element_type:ident;)*) => {
        /// The dtype that has this number in ONNX.
        pub fn from_number(number: i32) -> Option<DType> {
            $(if number == ElementType::$element_type as i32 {
                return Some(DType::$dtype);
            })*
            None
        }

        pub fn to_element_type(dtype: DType) -> Result<ElementType> {
            match dtype {
                $(DType::$dtype => Ok(ElementType::$element_type),)*
                other => Err(Error::unsupported(format_args!("tensors of {other}"))),
            }
        }

        /// Reads a tensor as its own Rust type, since `to_bytes` would not align the elements.
        pub fn download(tensor: &Tensor) -> Result<Elements> {
            match tensor.dtype() {
                $(DType::$dtype => Ok(Elements::owned(tensor.to_vec::<$rust>()?)),)*
                other => Err(Error::unsupported(format_args!("tensors of {other}"))),
            }
        }
    };
}

dtypes! {
    Bool bool           = ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL;
    U8   u8             = ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8;
    I8   i8             = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8;
    U16  u16            = ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16;
    I16  i16            = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16;
    U32  u32            = ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32;
    I32  i32            = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32;
    U64  u64            = ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64;
    I64  i64            = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;
    F16  cltensor::f16  = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16;
    BF16 cltensor::bf16 = ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16;
    F32  f32            = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    F64  f64            = ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE;
}

pub fn from_element_type(element_type: ElementType) -> Result<DType> {
    from_number(element_type as i32).ok_or_else(|| Error::unsupported(format_args!("tensors of {element_type:?}")))
}
