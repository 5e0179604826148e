//! What must force a kernel or reach inside the choice of one. `tests/products` has the rest.

mod assemble;
pub(crate) mod cards;
#[allow(dead_code, reason = "the unit tests use a part")]
#[path = "../../../../../../tests/products/cases.rs"]
mod cases;
mod epilogues;
mod kernels;
pub(crate) mod matrix_units;
mod packed;
mod quantized;
mod routed;
mod selection;
pub(crate) mod small;
mod tuning;
mod unit_errors;
mod windows;
mod winograd;

use super::choose::Choice;
use super::config::Config;
use super::defaults;
use super::launch;
use super::programs::Key;
use super::variant::Variant;
use crate::backend::opencl::{KernelStyle, ProgramSource, Runtime};
use crate::layout::Layout;
use crate::plan::gemm::{Gemm, Product};
use crate::testing::skip;
use crate::{DType, Device, DeviceInfo, DeviceKind, Error, Result, Rng, Tensor};
use cases::{Case, Input};

/// Bytes after the result, which must stay as they are.
const GUARD_BYTES: usize = 256;

/// The best OpenCL device, believed to be as `alter` leaves it.
pub(crate) fn open_with(style: KernelStyle, alter: impl FnOnce(&mut DeviceInfo)) -> Option<Device> {
    let device = Device::for_tests_with(style, alter);
    if device.is_none() {
        skip("there is no OpenCL device");
    }
    device
}

pub(crate) fn open(style: KernelStyle) -> Option<Device> {
    open_with(style, |_| ())
}

/// Runs `work`, and panics unless it launches a kernel whose name has each of these words.
#[track_caller]
pub(crate) fn launching<T>(device: &Device, words: &[&str], work: impl FnOnce() -> Result<T>) -> T {
    let (result, profile) = device.profile(work).unwrap();
    let result = result.unwrap();
    let names = Vec::from_iter(profile.rows().iter().map(|row| row.name.clone()));
    assert!(names.iter().any(|name| words.iter().all(|word| name.contains(word))), "none of {names:?} has {words:?}");
    result
}

/// Whole numbers from -2 to 2, on the host.
pub(crate) fn whole(shape: &[usize], seed: u64) -> Tensor {
    Rng::new(seed).randint(shape, -2..3, &Device::cpu()).and_then(|x| x.to_dtype(DType::F64)).unwrap()
}

/// Makes a variant's program fail at its launch, for want of the kernel.
fn spoil(runtime: &Runtime, variant: Variant) {
    runtime
        .program(&Key::Gemm(variant, None), || ProgramSource::new("spoilt", "kernel void other() {}".into()))
        .unwrap();
}

fn layout(input: &Input) -> Layout {
    let mut layout = Layout::contiguous(&input.shape);
    let first = input.positions[0];
    for stride in &mut layout.strides {
        *stride = input.positions.get(*stride as usize).map_or(0, |&next| next as isize - first as isize);
    }
    Layout { offset: first, ..layout }
}

/// The bytes that `run` stores as a case's product.
#[track_caller]
fn results_of(
    device: &Device,
    case: &Case,
    inputs: &cases::Inputs,
    run: impl FnOnce(&Gemm<'_>) -> Result<()>,
) -> Vec<u8> {
    let backend = device.backend();
    let size = case.results() * case.dtype.size();
    let upload = |input: &Input| backend.upload(&input.bytes).unwrap();
    let mut bytes = vec![0xFF; size + GUARD_BYTES];
    let out = &backend.upload(&bytes).unwrap();
    let addend = inputs.addend.as_ref().map(upload);
    let product = Product::new(&layout(&inputs.a), &layout(&inputs.b), inputs.addend.as_ref().map(layout).as_ref());
    let a = &upload(&inputs.a);
    let b = &upload(&inputs.b);
    let [alpha, beta] = case.factors().map(Into::into);
    let dtype = case.dtype;
    let b_dtype = case.b_dtype;
    let addend = addend.as_ref();
    run(&Gemm { dtype, product, a, b, addend, out, alpha, beta, b_dtype, epilogue: None, second_output: None })
        .unwrap_or_else(|error| panic!("{case:?}: {error}"));
    backend.download(out, 0, &mut bytes).unwrap();
    assert!(bytes.drain(size..).all(|byte| byte == 0xFF), "{case:?} wrote past its result");
    bytes
}

/// Has `run` compute a case, and panics unless every result is right.
#[track_caller]
fn check_with(device: &Device, case: &Case, run: impl FnOnce(&Gemm<'_>) -> Result<()>) {
    let inputs = case.inputs();
    case.judge(&inputs, &results_of(device, case, &inputs, run));
}

fn choice(config: Config, gemm: &Gemm<'_>, transposed: bool, splits: usize) -> Choice {
    let [a, b] = [gemm.dtype, gemm.b_dtype].map(|dtype| dtype.wrapping());
    let variant = match transposed {
        true => Variant::new(config, [b, a], &gemm.product.transposed()),
        false => Variant::new(config, [a, b], &gemm.product),
    };
    Choice { variant, transposed, splits }
}

/// Whether the device has a case's dtype and suits a config. Says so if not.
fn can_run(device: &Device, config: Config, case: &Case) -> bool {
    let can = device.supports(case.dtype) && config.suits(device.info(), case.dtype.wrapping());
    if !can {
        skip(&format!("{device} does not suit {config} for {}", case.dtype));
    }
    can
}

/// Whether a failure of a forced kernel only shows that it is too large for this device. That never excuses a program
/// that does not build, nor a kernel that the device would pick by itself.
fn is_too_large(info: &DeviceInfo, config: Config, dtype: DType, error: &Error) -> bool {
    let defaults = defaults::rates(info, KernelStyle::Gpu, dtype);
    let is_made_for =
        matches!(config, Config::GemvGpu | Config::Direct) || defaults.iter().any(|rated| rated.config == config);
    let lacks_room = matches!(
        error,
        Error::Unsupported { .. } | Error::Driver { name: "CL_OUT_OF_RESOURCES" | "CL_INVALID_WORK_GROUP_SIZE", .. }
    );
    lacks_room && !is_made_for && info.kind != DeviceKind::OpenClCpu && info.compute_capability != Some((9, 0))
}

/// Checks a case with the given config, if the device has the room for it.
#[track_caller]
fn force(device: &Device, config: Config, splits: usize, case: &Case) {
    if !can_run(device, config, case) {
        return;
    }
    let runtime = device.opencl().unwrap();
    let adds_in_halves = matches!(config, Config::Packed { has_half_arithmetic: true, .. });
    let case = &Case { error_of_half_sums: if adds_in_halves { 1.0 / 60.0 } else { 0.0 }, ..case.clone() };
    check_with(device, case, |gemm| match launch::run(runtime, gemm, choice(config, gemm, false, splits)) {
        Err(error) if is_too_large(device.info(), config, case.dtype.wrapping(), &error) => {
            skip(&format!("{device} does not run {config} for {}: {error}", case.dtype));
            super::run(runtime, gemm)
        }
        outcome => outcome,
    });
}

/// Checks a case with whatever the device picks.
#[track_caller]
fn check(device: &Device, case: &Case) {
    if can_run(device, Config::Direct, case) {
        check_with(device, case, |gemm| super::run(device.opencl().unwrap(), gemm));
    }
}
