//! What the unit tests share with the test programs.

#![allow(dead_code, reason = "the unit tests use a part")]

#[path = "../tests/common/child.rs"]
pub(crate) mod child;
#[path = "../tests/common/skipping.rs"]
mod skipping;

use crate::{Device, DeviceKind};
use child::{Child, role};
pub(crate) use skipping::skip;

/// Whether the current test has now run in a process of its own, and has nothing left to do here.
///
/// PoCL compiles one kernel at a time in each process, so tests that build several would otherwise wait for each other.
pub(crate) fn ran_apart() -> bool {
    let is_parent = role().is_none() && Device::best().unwrap().info().kind == DeviceKind::OpenClCpu;
    if is_parent {
        print!("{}", Child::this_test().run());
    }
    is_parent
}

/// As [`ran_apart`], for a test that builds dozens of programs. An OpenCL CPU skips it unless `TEST_SLOW_BUILDS` is set.
pub(crate) fn ran_apart_or_skipped() -> bool {
    skipping::is_too_slow() || ran_apart()
}
