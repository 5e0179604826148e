//! `cat`, `stack`, `repeat`, `roll`, `pad`, `tril` and `triu` against ndarray.

use cltensor::ndarray::{self, ArrayD, Axis, Dimension, IxDyn};
use cltensor::{DType, Device, Error, Result, Tensor};

use crate::common::{self, random::Random};

fn counting(shape: &[usize]) -> ArrayD<i32> {
    ArrayD::from_shape_vec(shape, (1..=shape.iter().product::<usize>() as i32).collect()).unwrap()
}

/// An array whose element at each index is the one of `source` at the index that `from` makes of it.
fn gathered(source: &ArrayD<i32>, shape: &[usize], from: impl Fn(&[usize]) -> Vec<usize>) -> ArrayD<i32> {
    ArrayD::from_shape_fn(shape, |index| source[IxDyn(&from(index.slice()))])
}

fn repeated(a: &ArrayD<i32>, times: &[usize]) -> ArrayD<i32> {
    let added = times.len() - a.ndim();
    let mut shape = times.to_vec();
    shape[added..].iter_mut().zip(a.shape()).for_each(|(count, size)| *count *= size);
    gathered(a, &shape, |index| index[added..].iter().zip(a.shape()).map(|(at, size)| at % size).collect())
}

/// Checks every copy of `x`, which holds `a`, along one axis.
fn check(x: &Tensor, a: &ArrayD<i32>, axis: usize, shift: isize, times: &[usize]) -> Result<()> {
    let along = Axis(axis);
    let size = a.shape()[axis];
    let y = x.narrow(axis, 0, size / 2)? * -1;
    let b = a.slice_axis(along, (..size / 2).into()).mapv(|value| -value);
    let joined = ndarray::concatenate(along, &[a.view(), b.view(), a.view()]).unwrap();
    assert_eq!(Tensor::cat(&[x, &y, x], axis)?.to_ndarray::<i32>()?, joined, "cat");

    let stacked = ndarray::stack(Axis(axis + 1), &[a.view(), (a * -1).view()]).unwrap();
    assert_eq!(Tensor::stack(&[x.clone(), x * -1], axis + 1)?.to_ndarray::<i32>()?, stacked, "stack");

    assert_eq!(x.repeat(times)?.to_ndarray::<i32>()?, repeated(a, times), "repeat");

    let rolled = gathered(a, a.shape(), |index| {
        let mut index = index.to_vec();
        index[axis] = (index[axis] as isize - shift).rem_euclid(size as isize) as usize;
        index
    });
    assert_eq!(x.roll(shift, axis)?.to_ndarray::<i32>()?, rolled, "roll");

    let before = shift.unsigned_abs() % 3;
    let after = shift.unsigned_abs() / 3;
    let mut shape = a.shape().to_vec();
    shape[axis] += before + after;
    let mut padded = ArrayD::from_elem(shape, -7);
    padded.slice_axis_mut(along, (before..before + size).into()).assign(a);
    assert_eq!(x.pad(axis, before, after, -7)?.to_ndarray::<i32>()?, padded, "pad");

    if let last @ 1.. = a.ndim() - 1 {
        let triangle = |keeps: fn(&isize, &isize) -> bool| {
            let kept = |index: &IxDyn| keeps(&(index[last] as isize - index[last - 1] as isize), &shift);
            ArrayD::from_shape_fn(a.shape(), |index| if kept(&index) { a[index] } else { 0 })
        };
        assert_eq!(x.tril(shift)?.to_ndarray::<i32>()?, triangle(isize::le), "tril");
        assert_eq!(x.triu(shift)?.to_ndarray::<i32>()?, triangle(isize::ge), "triu");
    }
    Ok(())
}

#[test]
fn copies_of_any_view_match_ndarray() -> Result<()> {
    for seed in 0..400 {
        let mut random = Random(seed);
        let shape: Vec<usize> = (0..=random.below(4)).map(|_| random.below(6)).collect();
        let [axis, flipped, swapped] = [(); 3].map(|()| random.below(shape.len()));
        let mut a = counting(&shape);
        let x = Tensor::from_ndarray(&a, &Device::cpu())?.flip(flipped)?.transpose(0, swapped)?;
        a.invert_axis(Axis(flipped));
        a.swap_axes(0, swapped);
        let counts = shape.len() + random.below(2);
        let times: Vec<usize> = (0..counts).map(|_| if random.one_in(13) { 0 } else { 1 + random.below(2) }).collect();
        check(&if random.one_in(2) { x + 0 } else { x }, &a, axis, random.between(-9, 8), &times)?;
    }
    Ok(())
}

#[test]
fn copies_cross_tiles_and_vectors_on_every_device() -> Result<()> {
    let a = counting(&[131, 259]);
    for device in common::devices() {
        check(&Tensor::from_ndarray(&a, &device)?, &a, 1, -5, &[2, 2])?;
    }
    Ok(())
}

#[test]
fn repeat_tiles_sixteen_axes() -> Result<()> {
    // With both its halves, each of nine axes makes two: more than a tensor may have.
    let mut shape = [1; 16];
    let mut times = [1; 16];
    shape[6..].fill(2);
    times[7..].fill(2);
    let a = counting(&shape);
    let expected = repeated(&a, &times);
    for device in common::devices() {
        assert!(Tensor::from_ndarray(&a, &device)?.repeat(times)?.to_ndarray::<i32>()? == expected, "on {device}");
    }
    Ok(())
}

#[test]
fn every_dtype_is_kept() -> Result<()> {
    for &dtype in DType::ALL {
        let x = Tensor::ones([1, 2], dtype, &Device::cpu())?;
        let y = Tensor::cat(&[x.pad(1, 1, 0, 0)?.roll(1, 1)?, x.pad(1, 0, 1, 1)?], 0)?.repeat([1, 1])?.triu(0)?;
        assert_eq!(y.dtype(), dtype);
        assert_eq!(y.to_dtype(DType::U8)?.to_vec::<u8>()?, [1, 0, 1, 0, 1, 1], "{dtype}");
    }
    Ok(())
}

#[test]
fn copies_keep_every_bit_of_f16_and_bf16() -> Result<()> {
    let bits: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    for device in common::devices() {
        for dtype in [DType::F16, DType::BF16] {
            let x = Tensor::from_bytes(&bits, [1 << 16], dtype, &device)?;
            assert!(x.copy().roll(1, 0)?.roll(-1, 0)?.to_bytes()? == bits, "{dtype} on {device}");
        }
    }
    Ok(())
}

#[test]
fn edge_cases_follow_pytorch() -> Result<()> {
    let device = Device::cpu();
    let x = Tensor::full([2, 2], f32::NAN, DType::F32, &device)?;
    assert_eq!(x.tril(isize::MIN)?.to_vec::<f32>()?, [0.0; 4]);
    assert_eq!(x.triu(isize::MAX)?.to_vec::<f32>()?, [0.0; 4]);
    assert!(x.tril(isize::MAX)?.roll(isize::MIN + 1, 0)?.isnan().all(..)?.item::<bool>()?);

    let nothing = Tensor::zeros([0], DType::F64, &device)?;
    let joined = Tensor::cat(&[&nothing, &x], 1)?;
    assert_eq!((joined.shape(), joined.dtype()), (&[2, 2][..], DType::F64));

    let one = |dtype| Tensor::ones([], dtype, &device).unwrap();
    assert_eq!(Tensor::stack(&[DType::U64, DType::I8, DType::F32].map(one), 0)?.to_vec::<f32>()?, [1.0; 3]);
    assert_eq!(one(DType::U8).repeat([])?.shape(), [0usize; 0]);
    Ok(())
}

#[test]
fn wrong_arguments_are_named() -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::U8, &Device::cpu());
    let x = zeros(&[2, 3])?;
    let scalar = zeros(&[])?;
    let huge = zeros(&[1 << 59])?;
    let cases = [
        (Tensor::cat(&[] as &[Tensor], 0), "cat: the list of tensors is empty"),
        (Tensor::cat(&[&x, &x.t()], 0), "cat: cannot join part 1, [3, 2], to [2, 3]: only axis 0 may differ"),
        (Tensor::cat(&[&x, &x.flatten()], 1), "cat: cannot join part 1, [6], to [2, 3]"),
        (Tensor::cat(&[&scalar], 0), "cat: axis 0 is out of range"),
        (Tensor::cat(&[&huge; 32], 0), "is too large"),
        (Tensor::stack(&[&x, &x.t()], 0), "stack: part 1 is [3, 2] and part 0 is [2, 3]"),
        (Tensor::stack(&[zeros(&[1; 16])?], 0), "has 17 axes"),
        (x.repeat([2]), "repeat: the counts [2] are too few"),
        (x.repeat([usize::MAX, 2]), "is too large"),
        (x.pad(0, usize::MAX, 1, 0), "is too large"),
        (x.pad(0, 1, 1, 256), "pad: the scalar 256 does not fit u8"),
        (x.roll(1, 2), "roll: axis 2 is out of range"),
        (x.flatten().tril(0), "tril: needs two axes or more"),
    ];
    for (result, expected) in cases {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    if let [best, _] = &common::devices()[..] {
        assert!(matches!(Tensor::cat(&[&x, &x.to_device(best)?], 0), Err(Error::DeviceMismatch { .. })));
    }
    Ok(())
}
