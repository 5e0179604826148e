//! The ways of using a device. Each has one process for all the tests, so that they share its programs.

use cltensor::{DType, Device, Tensor};

use crate::common::child::{Child, role};
use crate::common::{self, shim};

const SWEEP: &str = "MODEL_SWEEP";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Configuration {
    PlainRust,
    /// The kernels made for CPUs, on five cores where the driver can be told so.
    CpuShape,
    GpuShape,
    /// The GPU's kernels, with work-groups of 3, 16 KiB of local memory and 256 bytes of arguments.
    GroupsOf3,
    /// The best device, with a launch for each operation.
    Unfused,
}

pub fn configuration() -> Configuration {
    match role().as_deref() {
        Some("cpu_style") => Configuration::CpuShape,
        Some("gpu_style") => Configuration::GpuShape,
        Some("groups_of_3") => Configuration::GroupsOf3,
        Some("unfused") => Configuration::Unfused,
        _ => Configuration::PlainRust,
    }
}

pub fn device() -> Device {
    if on_plain_rust() { Device::cpu() } else { Device::best().unwrap() }
}

pub fn on_plain_rust() -> bool {
    configuration() == Configuration::PlainRust
}

pub fn in_groups_of_3() -> bool {
    configuration() == Configuration::GroupsOf3
}

/// Whether to try more than `cargo test` has time for.
pub fn sweeping() -> bool {
    std::env::var_os(SWEEP).is_some()
}

/// Builds take most of the time. So plain Rust takes every dtype, both shapes take f32 and those in `both_shapes`, and
/// groups of 3 take f32 alone.
pub fn takes(dtype: DType, both_shapes: &[DType]) -> bool {
    let chosen = dtype == DType::F32 || on_plain_rust() || (both_shapes.contains(&dtype) && !in_groups_of_3());
    chosen && device().supports(dtype)
}

/// This program in a role, for the tests that `filters` pick. Those named `on_plain_rust` have already run.
fn suite(role: &str, filters: &[&str]) -> Child {
    let skipped = ["--skip", "configurations::", "--skip", "on_plain_rust"];
    Child::tests(&[filters, &skipped].concat()).role(role).keeping_no_programs()
}

fn run_on_opencl(child: impl FnOnce() -> Child) {
    if common::devices()[0] == Device::cpu() {
        return common::skip("there is no OpenCL device");
    }
    if common::devices_that_build_quickly()[0] == Device::cpu() {
        return;
    }
    child().run().lines().filter(|line| line.starts_with("skipped: ")).for_each(common::say);
}

#[test]
fn cpu_style() {
    run_on_opencl(|| suite("cpu_style", &[]).env("CLTENSOR_KERNELS", "cpu").env("POCL_MAX_PTHREAD_COUNT", "5"));
}

#[test]
fn gpu_style() {
    run_on_opencl(|| suite("gpu_style", &[]).env("CLTENSOR_KERNELS", "gpu"));
}

#[test]
#[ignore = "builds every GPU-style program once more"]
fn sweep_in_groups_of_3() {
    run_on_opencl(|| {
        let child = suite("groups_of_3", &[]).env("CLTENSOR_KERNELS", "gpu").env("POCL_MAX_WORK_GROUP_SIZE", "3");
        if common::devices()[0].info().selector != "opencl:0" || shim::shim_path().is_none() {
            common::skip("no shim can wrap this device, so it keeps its limits, but for PoCL's work-groups");
            return child;
        }
        child.with_shim(&[("strict", 1), ("kernel_limit", 3), ("local_memory", 16 << 10)])
    });
}

/// More dtypes and more random calls, in both shapes at once.
#[test]
#[ignore = "builds a few hundred programs"]
fn sweep() {
    let swept = |role| suite(role, &["random_calls::", "ranges::"]).env(SWEEP, "1");
    std::thread::scope(|scope| {
        let in_shape = |role, shape| move || run_on_opencl(|| swept(role).env("CLTENSOR_KERNELS", shape));
        scope.spawn(in_shape("cpu_style", "cpu"));
        scope.spawn(in_shape("gpu_style", "gpu"));
    });
}

#[test]
fn unfused() {
    suite("unfused", &["random_programs"]).env("CLTENSOR_FUSION", "0").run();
}

#[test]
fn fusion_can_be_turned_off() {
    if role().is_none() {
        Child::this_test().env("CLTENSOR_FUSION", "0").run();
        return;
    }
    let x = Tensor::from_vec(vec![1, 2, 3], [3], &Device::cpu()).unwrap();
    ((x + 1) * 2).eval().unwrap();
    assert_eq!(Device::cpu().stats().launches, 2);
}
