//! What the unit tests share with the test programs.

#![allow(dead_code, reason = "the unit tests use a part")]

#[path = "../tests/common/child.rs"]
pub(crate) mod child;
#[path = "../tests/common/random.rs"]
pub(crate) mod random;

use std::io::Write;

use crate::{Device, DeviceKind};
use child::{Child, role};

fn is_parent_on_an_opencl_cpu() -> bool {
    role().is_none() && Device::best().unwrap().info().kind == DeviceKind::OpenClCpu
}

/// Whether the current test has now run in a process of its own, and has nothing left to do here.
///
/// PoCL compiles one kernel at a time in each process, so tests that build several would otherwise wait for each other.
pub(crate) fn ran_apart() -> bool {
    let is_parent = is_parent_on_an_opencl_cpu();
    if is_parent {
        print!("{}", Child::this_test().run());
    }
    is_parent
}

/// As [`ran_apart`], for a test that builds dozens of programs. An OpenCL CPU skips it unless `TEST_SLOW_BUILDS` is set.
pub(crate) fn ran_apart_or_skipped() -> bool {
    if is_parent_on_an_opencl_cpu() && std::env::var_os("TEST_SLOW_BUILDS").is_none() {
        #[allow(clippy::explicit_write, reason = "the harness captures `eprintln!`")]
        writeln!(std::io::stderr(), "skipped: a test that builds many programs; set TEST_SLOW_BUILDS=1").unwrap();
        return true;
    }
    ran_apart()
}
