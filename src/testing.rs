//! What the unit tests share with the test programs.

#![allow(dead_code, reason = "the unit tests use a part")]

#[path = "../tests/common/child.rs"]
pub(crate) mod child;
#[path = "../tests/common/random.rs"]
pub(crate) mod random;

use std::io::Write;

use crate::{Device, DeviceKind};
use child::{Child, role};

/// Whether the current test has now run in a process of its own, and has nothing left to do here.
///
/// PoCL compiles one kernel at a time in each process, so tests that build many would otherwise wait for each other.
/// They are slow there all the same, and are left out unless `TEST_SLOW_BUILDS` is set.
pub(crate) fn ran_apart() -> bool {
    let parts = role().is_none() && Device::best().unwrap().info().kind == DeviceKind::OpenClCpu;
    if parts && std::env::var_os("TEST_SLOW_BUILDS").is_none() {
        #[allow(clippy::explicit_write, reason = "the harness captures `eprintln!`")]
        writeln!(std::io::stderr(), "skipped: a test that builds many programs; set TEST_SLOW_BUILDS=1").unwrap();
    } else if parts {
        print!("{}", Child::this_test().run());
    }
    parts
}
