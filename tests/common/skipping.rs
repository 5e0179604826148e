//! Which tests a device leaves out, and how they say so. The crate's unit tests include this file too.

use std::io::Write;

use super::child::role;
use crate::{Device, DeviceKind};

/// Whether this device runs the tests that build many programs. Each program takes an OpenCL CPU up to a second, so one
/// runs them only if `TEST_SLOW_BUILDS` is set, as it is in CI.
pub fn takes_many_builds(device: &Device) -> bool {
    device.info().kind != DeviceKind::OpenClCpu || std::env::var_os("TEST_SLOW_BUILDS").is_some()
}

/// Whether to skip a test that starts a child to build many programs, which it then says.
pub fn is_too_slow() -> bool {
    let is_too_slow = role().is_none() && !takes_many_builds(&Device::best().unwrap());
    if is_too_slow {
        skip("it builds many programs; set TEST_SLOW_BUILDS=1");
    }
    is_too_slow
}

/// Says that the current test, or a part of it, cannot run here.
pub fn skip(reason: &str) {
    say(&format!("skipped: {reason} ({})", std::thread::current().name().unwrap_or("a test")));
}

/// Prints a line that shows even if the test passes.
pub fn say(line: &str) {
    #[allow(clippy::explicit_write, reason = "the harness captures `eprintln!`")]
    writeln!(std::io::stderr(), "{line}").unwrap();
}
