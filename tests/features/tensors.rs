//! What the conformance cases do not reach: errors, data in and out, printing, creation and random numbers.

use crate::common;
use cltensor::ndarray::{self, Array3};
use cltensor::{DType, Device, Error, INFER, Result, Rng, Tensor, f16, s};

fn cpu<T: cltensor::Element>(data: &[T], shape: &[usize]) -> Tensor {
    Tensor::from_slice(data, shape, &Device::cpu()).unwrap()
}

#[track_caller]
fn refuses<T: std::fmt::Debug>(result: Result<T>, variant: &str, words: &[&str]) {
    let error = result.unwrap_err();
    let message = error.to_string();
    assert!(format!("{error:?}").starts_with(variant), "{error:?}");
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[test]
fn errors_name_the_operation_and_the_values() {
    let x = cpu(&[1u8, 2, 3, 4, 5, 6], &[2, 3]);
    let device = Device::cpu();
    refuses(x.try_add(x.t()), "Shape", &["add", "[2, 3]", "[3, 2]"]);
    refuses(x.try_add(256), "DType", &["add", "256", "u8"]);
    refuses(x.clamp(-1, 2), "DType", &["clamp", "-1", "u8"]);
    refuses(x.try_bitand(0.5), "DType", &["bitand", "f32"]);
    refuses(cpu(&[1u64], &[]).try_mul(cpu(&[1i8], &[])), "DType", &["mul", "u64", "i8"]);
    refuses(x.where_cond(1, 2), "DType", &["where_cond", "u8"]);
    refuses(x.sum(-3), "Shape", &["sum", "-3", "[2, 3]"]);
    refuses(x.reshape([INFER, 4]), "Shape", &["[2, 3]", "[INFER, 4]"]);
    refuses(x.slice(s![.., 1..4]), "Index", &["4", "axis 1", "size 3"]);
    refuses(x.slice(s![..;0]), "InvalidArgument", &["step 0"]);
    refuses(x.select(0, usize::MAX), "Index", &[&usize::MAX.to_string(), "size 2"]);
    refuses(x.to_vec::<f32>(), "DType", &["u8", "f32"]);
    refuses(x.item::<u8>(), "Shape", &["[2, 3]"]);
    refuses(cpu(&[2.5f32], &[]).item::<i32>(), "DType", &["2.5", "i32"]);
    refuses(cpu(&[(1i64 << 53) + 1], &[]).item::<f64>(), "DType", &["9007199254740993", "f64"]);
    refuses(Tensor::from_vec(vec![1, 2, 3], [2, 2], &device), "Shape", &["[2, 2]", "3"]);
    refuses(Tensor::from_bytes(&[0; 5], [1], DType::F32, &device), "Shape", &["4 bytes", "5"]);
    refuses(Tensor::zeros([1; 17], DType::F32, &device), "Shape", &["17", "16"]);
    refuses(Tensor::zeros([1 << 40, 0, 1 << 40], DType::F32, &device), "Shape", &["too large"]);
    refuses(Tensor::arange(0, 5, 0, DType::I32, &device), "InvalidArgument", &["steps of 0"]);
    refuses(Tensor::arange(0, 300, 1, DType::U8, &device), "DType", &["u8", "299"]);
    refuses(Rng::new(0).uniform([1], DType::I32, &device), "DType", &["uniform", "i32"]);
}

#[test]
fn a_refused_write_changes_nothing() {
    let mut x = cpu(&[1, 2, 3], &[3]);
    refuses(x.try_div_assign(2), "DType", &["div_assign", "f32", "i32"]);
    refuses(x.try_add_assign(cpu(&[1; 6], &[2, 3])), "Shape", &["[2, 3]", "[3]"]);
    refuses(x.assign(s![..2], cpu(&[1; 3], &[3])), "Shape", &["[3]", "[2]"]);
    refuses(x.assign(s![0], 1i64 << 40), "DType", &["1099511627776"]);
    assert_eq!(x.to_vec::<i32>().unwrap(), [1, 2, 3]);
}

#[test]
fn operators_panic_with_the_error_s_message() {
    let x = cpu(&[1, 2], &[2]);
    let y = cpu(&[1, 2, 3], &[3]);
    let message = std::panic::catch_unwind(|| &x + &y).unwrap_err().downcast::<String>().unwrap();
    assert!(message.starts_with("add: cannot broadcast [2] with [3]"), "{message}");
}

#[test]
fn too_much_memory_is_an_error_at_the_read_and_devices_do_not_mix() {
    for device in common::devices() {
        let huge = Tensor::ones([1 << 57], DType::F32, &device).unwrap();
        refuses(huge.eval(), "OutOfMemory", &[&(1u64 << 59).to_string()]);
        assert_eq!(huge.slice(s![-2..]).unwrap().to_vec::<f32>().unwrap(), [1.0, 1.0]);
        if device != Device::cpu() {
            assert!(matches!(huge.try_add(cpu(&[1.0f32], &[])), Err(Error::DeviceMismatch { .. })));
        }
    }
}

#[test]
fn ndarray_of_any_layout_goes_in_and_comes_back() {
    let array = Array3::from_shape_fn((3, 4, 5), |(i, j, k)| (100 * i + 10 * j + k) as u16);
    let row = array.slice(ndarray::s![0, 0, ..]);
    let views =
        [array.view(), array.t(), array.slice(ndarray::s![..;-1, 1..;2, ..]), row.broadcast((2, 2, 5)).unwrap()];
    for (device, view) in common::devices().iter().flat_map(|device| views.map(|view| (device, view))) {
        assert_eq!(Tensor::from_ndarray(&view, device).unwrap().to_ndarray::<u16>().unwrap(), view.into_dyn());
    }
}

#[test]
fn any_byte_but_zero_is_true() {
    for device in common::devices() {
        let x = Tensor::from_bytes(&[0, 2, 255, 1], [4], DType::Bool, &device).unwrap();
        assert_eq!(x.to_vec::<bool>().unwrap(), [false, true, true, true]);
        assert_eq!((&x & true).to_vec::<bool>().unwrap(), [false, true, true, true]);
    }
}

#[test]
fn halves_round_after_each_fused_operation_and_take_scalars_whole() {
    for device in common::devices() {
        let x = Tensor::from_vec(vec![f16::from_f32(2048.0), f16::from_f32(0.1)], [2], &device).unwrap();
        let results = [&x + 1.0 + 1.0, &x * 1e-8 * 1e5, x.eq(0.1).unwrap().to_dtype(DType::F16).unwrap()];
        cltensor::eval(&results).unwrap();
        let [sticks, scaled, equal] = results.map(|result| result.to_vec::<f16>().unwrap());
        assert_eq!(sticks[0].to_f32(), 2048.0);
        assert_eq!(scaled[0], f16::from_f32(f16::from_f32(2048.0 * 1e-8).to_f32() * 1e5));
        assert_eq!(equal, [f16::ZERO, f16::ONE]);
    }
}

#[test]
fn variance_is_stable_for_a_large_mean() {
    // Their mean, 2^23 + 1.5, is no f32.
    let data: Vec<f32> = (0..4000).map(|index| (8_388_608 + index % 4) as f32).collect();
    for device in common::devices() {
        let variance = Tensor::from_slice(&data, [4000], &device).unwrap().var(.., 0).unwrap().item::<f32>().unwrap();
        assert!((variance - 1.25).abs() < 1e-5, "{variance}");
    }
}

#[test]
fn tensors_print_as_numpy_prints_them() {
    let ramp = |count: usize| Tensor::arange(0, count, 1, DType::I32, &Device::cpu()).unwrap();
    let printed = [
        (cpu(&[1.5f32, -2.0, f32::NAN, 0.1], &[2, 2]), "[[ 1.5 -2. ]\n [ nan  0.1]]"),
        (cpu(&[1e-5f32, 1.25], &[2]), "[1.00e-05 1.25e+00]"),
        (cpu(&[1.0f64 / 3.0, 2.0], &[2]), "[0.33333333 2.        ]"),
        (cpu(&[f16::from_f32(0.1)], &[1]), "[0.1]"),
        (cpu(&[true, false], &[2]), "[ True False]"),
        (cpu(&[3.0f32], &[]), "3.0"),
        (cpu(&[0.1f32], &[]), "0.1"),
        (cpu(&[123_456_789.123f64], &[]), "123456789.123"),
        (cpu(&[-1.5e-7f32], &[]), "-1.5e-07"),
        (cpu(&[1e16f64], &[]), "1e+16"),
        (cpu(&[f32::NAN], &[]), "nan"),
        (cpu::<u8>(&[], &[0, 3]), "[]"),
        (ramp(4).reshape([2, 1, 2]).unwrap(), "[[[0 1]]\n\n [[2 3]]]"),
        (ramp(26), "[ 0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15 16 17 18 19 20 21 22 23\n 24 25]"),
        (ramp(1001), "[   0    1    2 ...  998  999 1000]"),
        (ramp(1001).unsqueeze(1).unwrap(), "[[   0]\n [   1]\n [   2]\n ...\n [ 998]\n [ 999]\n [1000]]"),
    ];
    for (tensor, text) in printed {
        assert_eq!(tensor.to_string(), text);
    }
}

#[test]
fn ramps_have_pytorch_s_counts_and_ends() -> Result<()> {
    let device = Device::cpu();
    let tenths = Tensor::arange(0, 1, 0.1, DType::F32, &device)?.to_vec::<f32>()?;
    assert_eq!(tenths, [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]);
    assert_eq!(Tensor::arange(5, -1, -2, DType::I8, &device)?.to_vec::<i8>()?, [5, 3, 1]);
    assert_eq!(
        Tensor::arange(u64::MAX - 2, u64::MAX, 1, DType::U64, &device)?.to_vec::<u64>()?,
        [u64::MAX - 2, u64::MAX - 1]
    );
    assert_eq!(Tensor::arange(3, 3, 1, DType::F32, &device)?.shape(), [0]);
    let spaced = Tensor::linspace(-0.7, 1e3, 777, DType::F32, &device)?.to_vec::<f32>()?;
    assert_eq!((spaced[0], spaced[776]), (-0.7, 1e3));
    assert_eq!(Tensor::linspace(0, 10, 4, DType::I32, &device)?.to_vec::<i32>()?, [0, 3, 6, 10]);
    Ok(())
}

#[test]
fn a_seed_gives_the_draws_that_follow_from_philox_s_first_block() -> Result<()> {
    // With a key and a counter of zero, the published block starts 6627e8d5 e169c58d.
    let device = Device::cpu();
    assert_eq!(Rng::new(0).uniform([1], DType::F32, &device)?.item::<f32>()?, 0x6627e8 as f32 / (1 << 24) as f32);
    assert_eq!(
        Rng::new(0).uniform([], DType::F64, &device)?.item::<f64>()?,
        (0x6627e8d5_e169c58d_u64 >> 11) as f64 / (1u64 << 53) as f64
    );
    assert_eq!(Rng::new(0).randint([1], -5..(1 << 32) - 5, &device)?.item::<i64>()?, 0x6627e8d5 - 5);
    Ok(())
}

#[test]
fn draws_have_their_distributions() -> Result<()> {
    let mut rng = Rng::new(3);
    let device = Device::cpu();
    let shape = [100_000];
    let mean = |x: Tensor| x.to_dtype(DType::F64)?.mean(..)?.item::<f64>();
    for dtype in [DType::BF16, DType::F16, DType::F32, DType::F64] {
        let uniform = rng.uniform(shape, dtype, &device)?;
        let normal = rng.normal(shape, dtype, &device)?;
        assert!(uniform.max(..)?.item::<f64>()? < 1.0 && (mean(uniform)? - 0.5).abs() < 0.01);
        assert!((mean(normal.square())? - 1.0).abs() < 0.02 && (mean(normal.gt(1)?)? - 0.1587).abs() < 0.01);
    }
    for p in [0.0, 0.3, 1.0] {
        assert!((mean(rng.bernoulli(shape, p, &device)?)? - p).abs() <= 0.02 * p * (1.0 - p));
    }
    assert_ne!(
        rng.randint([4], 0..1 << 40, &device)?.to_vec::<i64>()?,
        rng.randint([4], 0..1 << 40, &device)?.to_vec::<i64>()?
    );
    Ok(())
}

#[test]
fn allclose_tells_large_integers_apart_and_never_accepts_nan() -> Result<()> {
    assert!(!cpu(&[i64::MAX], &[]).allclose(&cpu(&[i64::MAX - 1], &[]), 0.0, 0.5)?);
    assert!(cpu(&[-1], &[]).allclose(&cpu(&[1], &[]), 0.0, 2.0)?);
    assert!(cpu(&[f32::INFINITY], &[]).allclose(&cpu(&[f32::INFINITY], &[]), 0.1, 0.0)?);
    assert!(!cpu(&[1.0f32], &[]).allclose(&cpu(&[f32::INFINITY], &[]), 0.1, 0.0)?);
    assert!(!cpu(&[f32::NAN], &[]).allclose(&cpu(&[f32::NAN], &[]), 0.1, 0.1)?);
    Ok(())
}

#[test]
fn ramps_may_span_more_than_the_largest_f32() -> Result<()> {
    let device = Device::cpu();
    let far = 2f32.powi(127);
    assert_eq!(Tensor::arange(-far, f32::MAX, far, DType::F32, &device)?.to_vec::<f32>()?, [-far, 0.0, far]);
    assert_eq!(Tensor::arange(0, 1, 1e300, DType::F32, &device)?.to_vec::<f32>()?, [0.0]);
    assert_eq!(Tensor::linspace(f32::MIN, f32::MAX, 2, DType::F32, &device)?.to_vec::<f32>()?, [f32::MIN, f32::MAX]);
    Ok(())
}

#[test]
fn tanh_reaches_one_so_that_gelu_reaches_zero() {
    for device in common::devices() {
        let x = Tensor::from_slice(&[-1e30f32, -20.0, 9.1, f32::INFINITY], [4], &device).unwrap();
        let tanh = x.tanh();
        let gelu = x.gelu_tanh();
        cltensor::eval([&tanh, &gelu]).unwrap();
        assert_eq!(tanh.to_vec::<f32>().unwrap(), [-1.0, -1.0, 1.0, 1.0]);
        assert_eq!(gelu.to_vec::<f32>().unwrap(), [0.0, 0.0, 9.1, f32::INFINITY]);
    }
}
