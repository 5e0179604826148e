//! Transforms, solvers and contractions, beside answers that are worked out on the host.
//!
//! The tests run on plain Rust, and then again in a child process for each style of OpenCL kernel.
//! `TEST_ROLE=gpu CLTENSOR_KERNELS=gpu cargo test --test suite numerics::NAME` runs one in such a way.

mod contractions;
mod derivatives;
mod factors;
mod fourier;
mod infinities;
mod launches;
mod matrices;
mod refusals;
mod scales;
mod systems;

use crate::common;
use crate::common::child::{Child, role};
use crate::common::random::Random;
use cltensor::{DType, Device, DeviceKind, Result, Tensor};

fn device() -> Device {
    if matches!(role().as_deref(), Some("cpu" | "gpu")) { Device::best().unwrap() } else { Device::cpu() }
}

/// Whether a GPU's kernels are running on a CPU, where barriers are slow.
fn is_emulated() -> bool {
    role().as_deref() == Some("gpu") && device().info().kind == DeviceKind::OpenClCpu
}

fn dtypes() -> Vec<DType> {
    let has_doubles = device().supports(DType::F64) && !is_emulated();
    [DType::F32].into_iter().chain(has_doubles.then_some(DType::F64)).collect()
}

fn epsilon(dtype: DType) -> f64 {
    if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() }
}

/// Between -1 and 1, and exact in f32.
fn noise(random: &mut Random, count: usize) -> Vec<f64> {
    (0..count).map(|_| f64::from((2.0 * random.fraction() - 1.0) as f32)).collect()
}

/// This and `read` convert on the host, which spares the device a build.
fn tensor(values: &[f64], shape: &[usize], dtype: DType) -> Result<Tensor> {
    let x = Tensor::from_slice(values, shape, &Device::cpu())?.to_dtype(dtype)?.to_device(&device())?;
    x.eval().map(|()| x)
}

fn read(x: &Tensor) -> Result<Vec<f64>> {
    x.to_device(&Device::cpu())?.to_dtype(DType::F64)?.to_vec()
}

/// The norm of the difference, as a share of the expected norm.
fn relative_error(got: &[f64], expected: &[f64]) -> f64 {
    assert_eq!(got.len(), expected.len());
    let differences: f64 = got.iter().zip(expected).map(|(got, expected)| (got - expected).powi(2)).sum();
    if differences == 0.0 { 0.0 } else { (differences / expected.iter().map(|x| x * x).sum::<f64>()).sqrt() }
}

/// The other tests, but for those named `on_plain_rust`, in one process so that they share its programs.
fn on_opencl(style: &str) {
    if common::devices()[0] == Device::cpu() {
        return common::skip("there is no OpenCL device");
    }
    if common::devices_that_build_quickly()[0] != Device::cpu() {
        let child =
            Child::tests(&["numerics::", "--skip", "style_kernels", "--skip", "on_plain_rust"]).keeping_no_programs();
        child.role(style).env("CLTENSOR_KERNELS", style).run();
    }
}

#[test]
fn cpu_style_kernels() {
    on_opencl("cpu");
}

#[test]
fn gpu_style_kernels() {
    on_opencl("gpu");
}
