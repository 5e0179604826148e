//! Tests that need a device pass by doing nothing where there is no OpenCL.

mod assemble;
mod kernels;
mod oclgrind;
mod selection;
mod tuning;

use super::choose::Choice;
use super::launch;
use super::method::Method;
use super::variant::Variant;
use crate::backend::gemm_cases::Case;
use crate::backend::opencl::{KernelShape, Runtime, Source};
use crate::plan::gemm::arithmetic;
use crate::{Device, DeviceInfo, DeviceKind};

pub(super) const EMULATED_PTX: &str = include_str!("emulated_ptx.cl");
const EMULATED: &str = "emulated tensor cores";

pub(super) fn is_emulated(info: &DeviceInfo) -> bool {
    info.name == EMULATED
}

/// The device itself if it has tensor cores, else a CPU that plays a Hopper card, if it has the room.
fn with_tensor_cores() -> Option<Device> {
    Device::for_tests_with(KernelShape::Gpu, |info| {
        if info.compute_capability.is_none() && info.local_memory >= 256 << 10 {
            (info.name, info.compute_capability) = (EMULATED.into(), Some((9, 0)));
        }
    })
    .filter(|device| device.info().compute_capability >= Some((8, 0)))
}

/// Makes a variant's program fail at its launch, for want of the kernel.
fn spoil(runtime: &Runtime, variant: Variant) {
    runtime.program(&variant, || Source::new("spoilt", "kernel void other() {}".into())).unwrap();
}

/// Checks a case with the given method, if the device has the dtype and will run the method.
#[track_caller]
fn force(device: &Device, method: Method, splits: usize, case: &Case) {
    let (runtime, dtype) = (device.opencl().unwrap(), arithmetic(case.dtype));
    if !device.supports(dtype) || !method.suits(device.info(), dtype) {
        return;
    }
    // A GPU may lack the registers or the local memory. A CPU has no excuse, nor has Hopper, which the tiles are made for.
    let may_refuse = device.info().kind != DeviceKind::OpenClCpu && device.info().compute_capability != Some((9, 0));
    case.check(device.backend(), |gemm| {
        let variant = Variant::new(method, dtype, &gemm.product);
        match launch::run(runtime, gemm, Choice { variant, transposed: false, splits }) {
            Err(error) if may_refuse => {
                eprintln!("{device} does not run {method} for {dtype}: {error}");
                super::run(runtime, gemm)
            }
            outcome => outcome,
        }
    });
}

/// Checks a case with whatever the device picks.
#[track_caller]
fn check(device: &Device, case: &Case) {
    if device.supports(case.dtype) {
        case.check(device.backend(), |gemm| super::run(device.opencl().unwrap(), gemm));
    }
}
