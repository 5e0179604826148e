//! Tensors, and the memory that they are in.

use std::fmt::Debug;

use cltensor::{DType, Device, bf16, f16};
use ort::ErrorCode;
use ort::memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType};
use ort::value::{PrimitiveTensorElementType, Sequence, Tensor, TensorRef, TensorRefMut};

use super::{arithmetic, assert_fails, builder, environment, models, read, rows};

/// Transposes a matrix of two rows, given as an owned, a borrowed, an allocated and a cloned tensor.
fn transpose<T>(elements: [T; 6]) -> ort::Result<()>
where
    T: PrimitiveTensorElementType + Copy + PartialEq + Debug + Send + Sync + 'static,
{
    let element_type = T::into_tensor_element_type();
    let mut session = builder().commit_from_memory(&models::unary("Transpose", element_type.into()))?;
    assert_eq!(session.inputs()[0].dtype().tensor_type(), Some(element_type));

    let owned = Tensor::from_array(([2, 3], elements.to_vec()))?;
    let borrowed = TensorRef::from_array_view(([2, 3], &elements[..]))?;
    let mut allocated = Tensor::<T>::new(session.allocator(), [2_i64, 3])?;
    allocated.extract_tensor_mut().1.copy_from_slice(&elements);
    let cloned = owned.clone();

    let transposed = [0, 3, 1, 4, 2, 5].map(|index| elements[index]);
    for input in [owned.view(), borrowed, allocated.view(), cloned.view()] {
        let outputs = session.run(ort::inputs![input])?;
        assert_eq!(read::<T>(&outputs[0]), (vec![3, 2], transposed.to_vec()), "{element_type}");
        assert!(outputs[0].try_extract_tensor::<T>()?.1.as_ptr().is_aligned());
    }
    Ok(())
}

#[test]
fn every_dtype_goes_through_a_model() -> ort::Result<()> {
    macro_rules! integers {
        ($($type:ty)*) => { $(transpose([<$type>::MIN, <$type>::MAX, 1, 2, 3, <$type>::MAX - 1])?;)* };
    }
    integers!(u8 i8 u16 i16 u32 i32 u64 i64);
    transpose([true, true, false, false, false, true])?;
    let floats = [0.1, -2.5, f32::INFINITY, 0.0, 60000.0, 3.0];
    transpose(floats)?;
    transpose(floats.map(f16::from_f32))?;
    transpose(floats.map(bf16::from_f32))?;
    if Device::best().unwrap().supports(DType::F64) {
        transpose([0.1, -2.5, f64::MAX, 0.0, f64::MIN_POSITIVE, 3.0])?;
    } else {
        eprintln!("skipped f64, which this device lacks");
    }
    Ok(())
}

#[test]
fn a_borrowed_tensor_is_the_memory_that_it_borrows() -> ort::Result<()> {
    environment();
    let mut elements = [0_i16, 1, 2, 3, 4, 5];
    let mut tensor = TensorRefMut::from_array_view_mut(([2, 3], &mut elements[..]))?;
    assert_eq!(tensor.size(), Some(12));
    assert_eq!(tensor[[1, 1]], 4);
    tensor.extract_tensor_mut().1[3] = -7;
    drop(tensor);
    assert_eq!(elements, [0, 1, 2, -7, 4, 5]);
    Ok(())
}

#[test]
#[should_panic(expected = "the index [0, 2] is outside the shape [2, 2]")]
fn an_index_past_the_end_of_its_axis_is_refused() {
    environment();
    let _ = rows(&[0.0; 4])[[0, 2]];
}

#[test]
fn a_copy_has_elements_of_its_own() -> ort::Result<()> {
    environment();
    let mut original = rows(&[1.0, 2.0]);
    let cloned = original.clone();
    let mut target = rows(&[0.0, 0.0]);
    original.copy_into(&mut target)?;
    original[[0, 0]] = 9.0;
    assert_eq!(cloned.extract_tensor().1, [1.0, 2.0]);
    assert_eq!(target.extract_tensor().1, [1.0, 2.0]);

    let scalar = TensorRef::from_array_view(((), &[5_i64][..]))?.to(AllocationDevice::CPU, 0)?;
    assert_eq!(read::<i64>(&scalar.into_dyn()), (vec![], vec![5]));
    Ok(())
}

#[test]
fn tensors_and_allocators_are_on_the_host() -> ort::Result<()> {
    let session = arithmetic();
    let arena = MemoryInfo::new(AllocationDevice::CPU, 0, AllocatorType::Arena, MemoryType::CPUOutput)?;
    assert_eq!((arena.allocator_type(), arena.memory_type()), (AllocatorType::Arena, MemoryType::CPUOutput));
    assert_eq!(arena, arena.clone());
    assert_ne!(arena, MemoryInfo::default());

    let allocator = Allocator::new(&session, arena)?;
    let zeros = Tensor::<f64>::new(&allocator, [3_i64])?;
    assert_eq!(zeros.memory_info().allocation_device(), AllocationDevice::CPU);
    assert!(zeros.memory_info().is_cpu_accessible());
    assert_eq!(zeros.extract_tensor().1, [0.0; 3]);
    assert_eq!(allocator.alloc::<u8>(3)?.as_ptr().addr() % 64, 0);
    Ok(())
}

#[test]
fn an_absurd_size_is_an_error() {
    environment();
    let allocator = Allocator::default();
    assert_fails(Tensor::<f32>::new(&allocator, [-1_i64, 2]), ErrorCode::InvalidArgument, &["[-1, 2]"]);
    assert_fails(Tensor::<f32>::new(&allocator, [i64::MAX, 2]), ErrorCode::InvalidArgument, &["too large"]);
    assert_fails(Tensor::<f32>::new(&allocator, [1_i64 << 58]), ErrorCode::GenericFailure, &["cannot allocate"]);
    assert_fails(allocator.alloc::<u8>(usize::MAX), ErrorCode::GenericFailure, &["cannot allocate"]);
}

#[test]
fn values_that_cltensor_cannot_hold_are_refused_by_name() {
    environment();
    let refused = ErrorCode::NotImplemented;
    assert_fails(Tensor::from_string_array(([1], &["word"][..])), refused, &["CreateTensorAsOrtValue", "STRING"]);
    assert_fails(Sequence::new([rows(&[1.0, 2.0])]), refused, &["CreateValue"]);
    let cuda = MemoryInfo::new(AllocationDevice::CUDA, 0, AllocatorType::Device, MemoryType::Default);
    assert_fails(cuda, refused, &["CreateMemoryInfo", "Cuda"]);
}
