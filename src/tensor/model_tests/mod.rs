//! Seeded tests of the operations along an axis and by indices, against plain loops in f64, with both kernel shapes.
//!
//! Builds take most of the time. So inputs are made on the host, the devices are shared, and only f32 runs on all.

mod errors;
mod indexing;
mod rows;

use std::sync::LazyLock;

use ndarray::ArrayD;

use crate::backend::opencl::KernelShape;
use crate::{DType, Device, Rng, Tensor};

/// Each with a name: plain Rust, the CPU shape, the GPU shape, and that again with the smallest limits.
static DEVICES: LazyLock<Vec<(&str, Device)>> = LazyLock::new(|| {
    let cramped = Device::for_tests_with(KernelShape::Gpu, |info| {
        (info.max_group_size, info.local_memory, info.max_parameter_size) = (3, 16 << 10, 256);
    });
    let devices = [
        ("plain Rust", Some(Device::cpu())),
        ("the CPU shape", Device::for_tests_with(KernelShape::Cpu, |info| info.compute_units = 5)),
        ("the GPU shape", Device::for_tests(KernelShape::Gpu)),
        ("groups of 3", cramped),
    ];
    devices.into_iter().filter_map(|(name, device)| Some((name, device?))).collect()
});

/// Plain Rust for every dtype, both shapes for those in `both_shapes`, and groups of 3 as well for f32.
fn devices(dtype: DType, both_shapes: &[DType]) -> impl Iterator<Item = &'static (&'static str, Device)> + use<> {
    let count = if dtype == DType::F32 { 4 } else { 1 + 2 * usize::from(both_shapes.contains(&dtype)) };
    DEVICES.iter().take(count).filter(move |(_, device)| device.supports(dtype))
}

/// Normal floats, or integers from -100 to 99 wrapped into the dtype, on the host.
fn sample(rng: &mut Rng, shape: &[usize], dtype: DType) -> Tensor {
    let host = Device::cpu();
    match dtype {
        DType::Bool => rng.bernoulli(shape, 0.5, &host),
        _ if dtype.is_float() => rng.normal(shape, dtype, &host),
        _ => rng.randint(shape, -100..100, &host).map(|numbers| numbers.cast(dtype)),
    }
    .unwrap()
}

/// A host tensor on a device, `offset` elements into its buffer.
fn placed(host: &Tensor, offset: usize, device: &Device) -> Tensor {
    let mut bytes = vec![0x7F; offset * host.dtype().size()];
    bytes.extend(host.to_bytes().unwrap());
    let line = Tensor::from_bytes(&bytes, [offset + host.numel()], host.dtype(), device).unwrap();
    line.narrow(0, offset, host.numel()).unwrap().reshaped(host.shape())
}

fn numbers(tensor: &Tensor) -> ArrayD<f64> {
    tensor.to_device(&Device::cpu()).unwrap().cast(DType::F64).to_ndarray().unwrap()
}

/// The spacing of a float dtype at 1, and 0 for the rest.
fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 2f64.powi(-7),
        DType::F16 => 2f64.powi(-10),
        DType::F32 => f32::EPSILON.into(),
        DType::F64 => f64::EPSILON,
        _ => 0.0,
    }
}

#[track_caller]
fn assert_close(got: &Tensor, expected: &ArrayD<f64>, rtol: f64, atol: f64, case: &str) {
    assert_eq!(got.shape(), expected.shape(), "{case}");
    for (place, (&got, &exact)) in numbers(got).iter().zip(expected).enumerate() {
        let close = exact.is_finite() && (got - exact).abs() <= atol + rtol * exact.abs();
        assert!(got == exact || close || (got.is_nan() && exact.is_nan()), "{case}: [{place}] is {got}, not {exact}");
    }
}

#[track_caller]
fn assert_equal(got: &Tensor, expected: &ArrayD<f64>, case: &str) {
    assert_close(got, expected, 0.0, 0.0, case);
}
