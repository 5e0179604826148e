//! Tables of cases, at the sizes where an operation changes its route or crosses a tile.
//!
//! Inputs are made on the host, where they cost no build.

mod errors;
mod host;
mod indexing;
mod networks;
mod ranges;
mod rows;
mod tile_edges;

use cltensor::ndarray::ArrayD;
use cltensor::{DType, Device, Rng, Tensor};

/// The self-test's sample, on the host, with the generator's next seed.
fn next_sample(rng: &mut Rng, shape: &[usize], dtype: DType) -> Tensor {
    let seed = rng.randint([], 0..i64::MAX, &Device::cpu()).unwrap().item().unwrap();
    crate::model::sample::sample(shape, dtype, seed, &Device::cpu()).unwrap()
}

/// A host tensor on a device, `offset` elements into its buffer.
fn placed(host: &Tensor, offset: usize, device: &Device) -> Tensor {
    let mut bytes = vec![0x7F; offset * host.dtype().size()];
    bytes.extend(host.to_bytes().unwrap());
    let line = Tensor::from_bytes(&bytes, [offset + host.numel()], host.dtype(), device).unwrap();
    line.narrow(0, offset, host.numel()).unwrap().reshape(host.shape()).unwrap()
}

fn numbers(tensor: &Tensor) -> ArrayD<f64> {
    tensor.to_device(&Device::cpu()).unwrap().to_dtype(DType::F64).unwrap().to_ndarray().unwrap()
}

fn computed_in(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype }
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
