//! The ways of using a device. Each has one process for all the tests, so that they share its programs.

use cltensor::{DType, Device, DeviceOptions, Tensor};

use super::calls::{Scope, program};
use super::random_calls::STORED_F32;
use crate::common::child::{Child, role};
use crate::common::{self, shim};

const SWEEP: &str = "MODEL_SWEEP";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Configuration {
    PlainRust,
    /// The kernels made for CPUs, on five cores where the driver can be told so.
    CpuStyle,
    GpuStyle,
    /// The GPU's kernels, with work-groups of 3, 16 KiB of local memory and 256 bytes of arguments.
    GroupsOf3,
}

pub fn configuration() -> Configuration {
    match role().as_deref() {
        Some("cpu_style") => Configuration::CpuStyle,
        Some("gpu_style") => Configuration::GpuStyle,
        Some("groups_of_3") => Configuration::GroupsOf3,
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

/// Builds take most of the time. So plain Rust takes every dtype, both styles take f32 and those in `both_styles`, and
/// groups of 3 take f32 alone.
pub fn takes(dtype: DType, both_styles: &[DType]) -> bool {
    let chosen = dtype == DType::F32 || on_plain_rust() || (both_styles.contains(&dtype) && !in_groups_of_3());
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
    run_on_opencl(|| {
        suite("cpu_style", &["model::"]).env("CLTENSOR_KERNELS", "cpu").env("POCL_MAX_PTHREAD_COUNT", "5")
    });
}

#[test]
fn gpu_style() {
    run_on_opencl(|| suite("gpu_style", &["model::"]).env("CLTENSOR_KERNELS", "gpu"));
}

#[test]
#[ignore = "builds every GPU-style program once more"]
fn sweep_in_groups_of_3() {
    run_on_opencl(|| {
        let child =
            suite("groups_of_3", &["model::"]).env("CLTENSOR_KERNELS", "gpu").env("POCL_MAX_WORK_GROUP_SIZE", "3");
        if common::devices()[0].info().selector != "opencl:0" || shim::shim_path().is_none() {
            common::skip("no shim can wrap this device, so it keeps its limits, but for PoCL's work-groups");
            return child;
        }
        child.with_shim(&[("strict", 1), ("kernel_limit", 3), ("local_memory", 16 << 10)])
    });
}

/// More dtypes and more random calls, in both styles at once.
#[test]
#[ignore = "builds a few hundred programs"]
fn sweep() {
    let swept = |role| suite(role, &["model::random_calls::", "model::cases::ranges::"]).env(SWEEP, "1");
    std::thread::scope(|scope| {
        let in_style = |role, style| move || run_on_opencl(|| swept(role).env("CLTENSOR_KERNELS", style));
        scope.spawn(in_style("cpu_style", "cpu"));
        scope.spawn(in_style("gpu_style", "gpu"));
    });
}

#[test]
fn random_programs_match_the_model_without_fusion() {
    let unfused = |device: &Device| common::own_with(device, DeviceOptions::default().fusion(false));
    let plain_rust = unfused(&Device::cpu());
    (0..100).for_each(|seed| program(seed, 60, &plain_rust, Scope::EVERYTHING));
    let best = unfused(&common::devices()[0]);
    let writes = Scope { cases: &["views", "updates", "assignments"], ..STORED_F32 };
    (0..200).for_each(|seed| program(seed, 60, &best, writes));
}

#[test]
fn a_variable_turns_fusion_off_unless_an_option_turns_it_on() {
    if role().is_none() {
        Child::this_test().env("CLTENSOR_FUSION", "0").run();
        return;
    }
    let launches = |device: &Device| {
        let x = Tensor::from_vec(vec![1, 2, 3], [3], device).unwrap();
        ((x + 1) * 2).eval().unwrap();
        device.stats().launches
    };
    assert_eq!(launches(&Device::cpu()), 2);
    assert_eq!(launches(&common::own(&Device::cpu())), 2);
    assert_eq!(launches(&common::own_with(&Device::cpu(), DeviceOptions::default().fusion(true))), 1);
}
