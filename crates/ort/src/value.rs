//! `OrtValue`: a tensor in host memory, whose elements the caller reads and writes through a pointer.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use cltensor::{DType, Device, Tensor};
use ort::sys::{ONNXTensorElementDataType, OrtMemoryInfo, OrtTensorTypeAndShapeInfo, OrtTypeInfo, OrtValue};

use crate::allocator::Allocator;
use crate::boundary::{Handle, NonConst, Out, calls, read_array};
use crate::dtype;
use crate::error::{Error, Result};
use crate::memory_info::{self, MemoryInfo};
use crate::type_info::{TensorType, TypeInfo};

/// A value's memory. The caller may hold references into it between calls, so it is reached only through `start`.
pub struct Elements {
    start: *mut u8,
    bytes: usize,
    /// The vector that `start` points into, unless the memory is the caller's.
    _owner: Option<Box<dyn Send + Sync>>,
}

// SAFETY: the memory is plain numbers, and by the contract no thread writes to it while another uses it.
unsafe impl Send for Elements {}
// SAFETY: as for `Send`.
unsafe impl Sync for Elements {}

impl Elements {
    pub fn owned<T: Copy + Send + Sync + 'static>(mut elements: Vec<T>) -> Elements {
        let bytes = size_of_val(elements.as_slice());
        // To move a vector leaves pointers to its elements valid.
        Elements { start: elements.as_mut_ptr().cast(), bytes, _owner: Some(Box::new(elements)) }
    }

    fn zeros(bytes: usize) -> Result<Elements> {
        // These words are aligned for every dtype.
        let mut words = Vec::<u64>::new();
        let count = bytes.div_ceil(size_of::<u64>());
        words.try_reserve_exact(count).map_err(|_| Error::out_of_memory(bytes))?;
        words.resize(count, 0);
        Ok(Elements { bytes, ..Elements::owned(words) })
    }
}

/// A clone shares the elements.
#[derive(Clone)]
pub struct Value {
    dtype: DType,
    shape: Vec<usize>,
    /// The dtype and the shape again, as the C API lends them out.
    tensor_type: TensorType,
    memory_info: MemoryInfo,
    /// Exactly the bytes that the dtype and the shape need.
    elements: Arc<Elements>,
}

impl Handle for Value {
    type Opaque = OrtValue;
}

impl Value {
    fn new(dtype: DType, shape: Vec<usize>, memory_info: MemoryInfo, elements: Elements) -> Result<Value> {
        let tensor_type = TensorType::new(dtype, &shape)?;
        Ok(Value { dtype, shape, tensor_type, memory_info, elements: Arc::new(elements) })
    }

    pub fn download(tensor: &Tensor) -> Result<Value> {
        Value::new(tensor.dtype(), tensor.shape().to_vec(), memory_info::HOST, dtype::download(tensor)?)
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// A copy, which later writes to this value do not change.
    pub fn upload(&self, device: &Device) -> Result<Tensor> {
        // SAFETY: the elements live as long as the value, and by the contract nothing writes to them during a call.
        let bytes = unsafe { read_array(self.elements.start, self.elements.bytes) }?;
        Ok(Tensor::from_bytes(bytes, &self.shape, self.dtype, device)?)
    }

    /// Whether this value has the dtype and shape of another, and so can take its elements.
    pub fn matches(&self, other: &Value) -> bool {
        self.dtype == other.dtype && self.shape == other.shape
    }

    /// Such as `f32 [2, 3]`.
    pub fn describe(&self) -> String {
        format!("{} {:?}", self.dtype, self.shape)
    }

    /// # Safety
    ///
    /// Nothing else uses this value's elements meanwhile, and they are writable.
    pub unsafe fn copy_from(&self, source: &Value) {
        assert!(self.matches(source));
        // SAFETY: both have this many bytes, since they match. The rest is this function's condition.
        unsafe { self.elements.start.copy_from(source.elements.start, self.elements.bytes) };
    }

    /// The offset in bytes of the element at an index.
    fn offset(&self, index: &[i64]) -> Result<usize> {
        let is_inside = |(&position, &size): (&i64, &i64)| (0..size).contains(&position);
        if index.len() != self.shape.len() || !index.iter().zip(&self.tensor_type.sizes).all(is_inside) {
            return Err(Error::invalid(format_args!("the index {index:?} is outside the shape {:?}", self.shape)));
        }
        let element =
            index.iter().zip(&self.shape).fold(0, |outer, (&position, size)| outer * size + position as usize);
        Ok(element * self.dtype.size())
    }
}

/// Checks sizes that come from the caller. Gives them as a shape, with the bytes that it needs.
fn check_shape(sizes: &[i64], dtype: DType) -> Result<(Vec<usize>, usize)> {
    let shape: Option<Vec<usize>> = sizes.iter().map(|&size| size.try_into().ok()).collect();
    let shape = shape.ok_or_else(|| Error::invalid(format_args!("the shape {sizes:?} has a size out of range")))?;
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size));
    let bytes = bytes.ok_or_else(|| Error::invalid(format_args!("the shape {sizes:?} is too large")))?;
    Ok((shape, bytes))
}

calls!(
    fn CreateTensorAsOrtValue(
        _allocator: Allocator,
        sizes: *const i64,
        rank: usize,
        element_type: ONNXTensorElementDataType,
        out: Out<*mut OrtValue>,
    ) -> Result<()> {
        let dtype = dtype::from_element_type(element_type)?;
        // SAFETY: by the contract, the array has this length.
        let (shape, bytes) = check_shape(unsafe { read_array(sizes, rank) }?, dtype)?;
        out.set(Value::new(dtype, shape, memory_info::HOST, Elements::zeros(bytes)?)?.into_raw());
        Ok(())
    }

    fn CreateTensorWithDataAsOrtValue(
        memory_info: &MemoryInfo,
        start: *mut c_void,
        given_bytes: usize,
        sizes: *const i64,
        rank: usize,
        element_type: ONNXTensorElementDataType,
        out: Out<*mut OrtValue>,
    ) -> Result<()> {
        let dtype = dtype::from_element_type(element_type)?;
        // SAFETY: by the contract, the array has this length.
        let (shape, bytes) = check_shape(unsafe { read_array(sizes, rank) }?, dtype)?;
        let given_bytes = if start.is_null() { 0 } else { given_bytes };
        if given_bytes < bytes {
            let message = format_args!("{dtype} {shape:?} needs {bytes} bytes, but {given_bytes} were given");
            return Err(Error::invalid(message));
        }
        // The C API has the caller keep this memory for as long as the value is used.
        let elements = Elements { start: start.cast(), bytes, _owner: None };
        out.set(Value::new(dtype, shape, *memory_info, elements)?.into_raw());
        Ok(())
    }

    fn ReleaseValue(_value: Box<Value>) {}

    fn IsTensor(_value: &Value, out: Out<c_int>) -> Result<()> {
        out.set(1);
        Ok(())
    }

    fn GetTensorMutableData(value: NonConst<Value>, out: Out<*mut c_void>) -> Result<()> {
        out.set(value.elements.start.cast());
        Ok(())
    }

    fn TensorAt(value: NonConst<Value>, index: *const i64, rank: usize, out: Out<*mut c_void>) -> Result<()> {
        // SAFETY: by the contract, the array has this length.
        let offset = value.offset(unsafe { read_array(index, rank) }?)?;
        out.set(value.elements.start.wrapping_add(offset).cast());
        Ok(())
    }

    fn GetTensorSizeInBytes(value: &Value, out: Out<usize>) -> Result<()> {
        out.set(value.elements.bytes);
        Ok(())
    }

    fn GetTensorMemoryInfo(value: &Value, out: Out<*const OrtMemoryInfo>) -> Result<()> {
        out.set(value.memory_info.as_raw());
        Ok(())
    }

    fn GetTypeInfo(value: &Value, out: Out<*mut OrtTypeInfo>) -> Result<()> {
        out.set(TypeInfo(value.tensor_type.clone()).into_raw());
        Ok(())
    }

    fn GetTensorTypeAndShape(value: &Value, out: Out<*mut OrtTensorTypeAndShapeInfo>) -> Result<()> {
        out.set(value.tensor_type.clone().into_raw());
        Ok(())
    }

    fn GetTensorElementTypeAndShapeDataReference(
        value: &Value,
        element_type: Out<ONNXTensorElementDataType>,
        sizes: Out<*const i64>,
        rank: Out<usize>,
    ) -> Result<()> {
        element_type.set(value.tensor_type.element_type);
        sizes.set(value.tensor_type.sizes.as_ptr());
        rank.set(value.shape.len());
        Ok(())
    }
);
