//! Every row of the table of elementwise operations, held to the bound that `docs/accuracy.md` states.
//!
//! Special and ordinary values are shuffled together, since a driver's vector functions can let one spoil another.
#![cfg(feature = "npz")]

mod draws;
mod floats;
mod formats;
mod integers;
mod points;
mod rows;
mod special;

use crate::common;
use crate::common::child::{Child, role};
use crate::common::random::Random;
use cltensor::{DType, Device};
use floats::Findings;
use points::Points;

const HALVES: [DType; 2] = [DType::F16, DType::BF16];

/// Runs `check` on the best OpenCL device once for each style of kernel, in processes that run side by side.
fn in_both_styles(check: impl FnOnce(&Device)) {
    let device = common::devices().remove(0);
    if device == Device::cpu() {
        return common::skip("there is no OpenCL device");
    }
    if role().is_some() {
        return check(&device);
    }
    let styles: &[&str] = if common::is_too_slow() { &["cpu"] } else { &["cpu", "gpu"] };
    std::thread::scope(|scope| {
        for style in styles {
            let wait = Child::this_test().env("CLTENSOR_KERNELS", style).keeping_no_programs().start();
            scope.spawn(move || print!("with the {style} style:{}", wait()));
        }
    });
}

/// f32 at `rounds` times 2^14 random points, and f64 at mpmath's.
fn check_wide_floats(findings: &mut Findings<'_>, device: &Device, rounds: usize, random: &mut Random) {
    (0..rounds).for_each(|_| findings.check_rows(&Points::of_f32(1 << 14, random), random));
    if device.supports(DType::F64) {
        findings.check_rows(&Points::of_f64(), random);
    } else {
        common::skip("the device has no f64");
    }
}

/// Every dtype, with `scale` times the usual number of random points.
fn check_everything(device: &Device, scale: usize) {
    let mut findings = Findings::on(device);
    let random = &mut Random(scale as u64);
    check_wide_floats(&mut findings, device, scale, random);
    for dtype in HALVES {
        findings.check_rows(&Points::of_halves(dtype, random), random);
    }
    // A power of halves runs the steps of f32, so on OpenCL it is not worth its many builds.
    let halves = HALVES.into_iter().filter(|_| *device == Device::cpu());
    for dtype in [DType::F32, DType::F64].into_iter().chain(halves).filter(|&dtype| device.supports(dtype)) {
        findings.check_scalar_powers(dtype, 4000 * scale.isqrt(), random);
    }
    findings.conclude();
    integers::check(device, 2000 * scale.isqrt(), random);
    draws::check(device);
}

#[test]
fn plain_rust_is_within_bounds_in_every_dtype() {
    check_everything(&Device::cpu(), 1);
}

/// The other dtypes would cost many builds. The self-test compares them with plain Rust, and the sweep has them all.
#[test]
fn kernels_are_within_bounds_in_f32_and_f64() {
    in_both_styles(|device| {
        let mut findings = Findings::on(device);
        check_wide_floats(&mut findings, device, 1, &mut Random(2));
        findings.conclude();
    });
}

#[test]
#[ignore = "a million points; .ci/accuracy runs it"]
fn sweep_of_plain_rust() {
    check_everything(&Device::cpu(), 64);
}

#[test]
#[ignore = "a million points and many programs; .ci/accuracy runs it"]
fn sweep_of_kernels() {
    in_both_styles(|device| check_everything(device, 64));
}
