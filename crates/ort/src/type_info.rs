//! The type of a tensor, or of a model's input or output.

use std::ffi::{CStr, CString, c_char};

use cltensor::DType;
use cltensor_onnx::{Dim, Port};
use ort::sys::{ONNXTensorElementDataType, ONNXType, OrtTensorTypeAndShapeInfo, OrtTypeInfo};

use crate::boundary::{Handle, Out, calls, read_array, write_array};
use crate::dtype;
use crate::error::{Error, Result};

/// The size that the C API gives for an axis that is not fixed.
const DYNAMIC: i64 = -1;

#[derive(Clone)]
pub struct TensorType {
    pub element_type: ONNXTensorElementDataType,
    pub sizes: Vec<i64>,
    /// The name of each axis, such as `batch`. It is empty where there is none.
    pub symbols: Vec<CString>,
}

impl Handle for TensorType {
    type Opaque = OrtTensorTypeAndShapeInfo;
}

impl TensorType {
    pub fn new(dtype: DType, shape: &[usize]) -> Result<TensorType> {
        Ok(TensorType {
            element_type: dtype::to_element_type(dtype)?,
            sizes: shape.iter().map(|&size| signed(size)).collect::<Result<_>>()?,
            symbols: vec![CString::default(); shape.len()],
        })
    }

    /// A port of unknown rank has no axes, as in ONNX Runtime.
    pub fn of_port(port: &Port) -> Result<TensorType> {
        let mut tensor_type = TensorType::new(port.dtype(), &[])?;
        for dim in port.shape().unwrap_or_default() {
            let (size, symbol) = match dim {
                Dim::Fixed(size) => (signed(*size)?, ""),
                Dim::Named(name) => (DYNAMIC, name.as_str()),
                _ => (DYNAMIC, ""),
            };
            tensor_type.sizes.push(size);
            // A name with a NUL cannot be a C string, so that axis goes unnamed.
            tensor_type.symbols.push(CString::new(symbol).unwrap_or_default());
        }
        Ok(tensor_type)
    }
}

fn signed(size: usize) -> Result<i64> {
    i64::try_from(size).map_err(|_| Error::invalid(format_args!("the size {size} does not fit in an i64")))
}

/// In the C API this may also be the type of a sequence or a map.
pub struct TypeInfo(pub TensorType);

impl Handle for TypeInfo {
    type Opaque = OrtTypeInfo;
}

calls!(
    fn ReleaseTypeInfo(_info: Box<TypeInfo>) {}

    fn ReleaseTensorTypeAndShapeInfo(_tensor_type: Box<TensorType>) {}

    fn GetOnnxTypeFromTypeInfo(_info: &TypeInfo, out: Out<ONNXType>) -> Result<()> {
        out.set(ONNXType::ONNX_TYPE_TENSOR);
        Ok(())
    }

    fn CastTypeInfoToTensorInfo(info: &TypeInfo, out: Out<*const OrtTensorTypeAndShapeInfo>) -> Result<()> {
        out.set(info.0.as_raw());
        Ok(())
    }

    // `ort` builds a type of its own for each input and output of a session, and panics if it cannot.
    fn CreateTensorTypeAndShapeInfo(out: Out<*mut OrtTensorTypeAndShapeInfo>) -> Result<()> {
        let element_type = ONNXTensorElementDataType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
        out.set(TensorType { element_type, sizes: Vec::new(), symbols: Vec::new() }.into_raw());
        Ok(())
    }

    fn SetTensorElementType(tensor_type: &mut TensorType, element_type: ONNXTensorElementDataType) -> Result<()> {
        tensor_type.element_type = element_type;
        Ok(())
    }

    fn SetDimensions(tensor_type: &mut TensorType, sizes: *const i64, rank: usize) -> Result<()> {
        // SAFETY: by the contract, the array has this length.
        tensor_type.sizes = unsafe { read_array(sizes, rank) }?.to_vec();
        tensor_type.symbols.resize(rank, CString::default());
        Ok(())
    }

    fn SetSymbolicDimensions(tensor_type: &mut TensorType, symbols: *mut *const c_char, rank: usize) -> Result<()> {
        // SAFETY: by the contract, the array has this length.
        let symbols = unsafe { read_array(symbols, rank) }?;
        // SAFETY: by the contract, each is a C string.
        let copies = symbols.iter().map(|&symbol| unsafe { <&CStr>::from_raw(symbol) }.map(CString::from));
        tensor_type.symbols = copies.collect::<Result<_>>()?;
        tensor_type.sizes.resize(rank, DYNAMIC);
        Ok(())
    }

    fn GetTensorElementType(tensor_type: &TensorType, out: Out<ONNXTensorElementDataType>) -> Result<()> {
        out.set(tensor_type.element_type);
        Ok(())
    }

    fn GetDimensionsCount(tensor_type: &TensorType, out: Out<usize>) -> Result<()> {
        out.set(tensor_type.sizes.len());
        Ok(())
    }

    fn GetDimensions(tensor_type: &TensorType, out: *mut i64, room: usize) -> Result<()> {
        // SAFETY: by the contract, the array has this room.
        unsafe { write_array(out, room, tensor_type.sizes.iter().copied()) }
    }

    fn GetSymbolicDimensions(tensor_type: &TensorType, out: *mut *const c_char, room: usize) -> Result<()> {
        // SAFETY: by the contract, the array has this room.
        unsafe { write_array(out, room, tensor_type.symbols.iter().map(|symbol| symbol.as_ptr())) }
    }
);
