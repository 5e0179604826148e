//! What several test programs share.

#![allow(dead_code, reason = "each program uses a part")]

pub mod child;
pub mod random;
pub mod shim;

use std::io::Write;
use std::sync::Once;

use cltensor::{Device, DeviceKind};

/// The best device and, if that is not the plain-Rust backend, that too. Says once which they are.
pub fn devices() -> Vec<Device> {
    static SAID: Once = Once::new();
    let best = Device::best().unwrap();
    SAID.call_once(|| say(&format!("testing on {best}")));
    let mut devices = vec![best, Device::cpu()];
    devices.dedup();
    devices
}

/// [`devices`], for tests that build many programs. Each takes an OpenCL CPU up to a second, so one is left out unless
/// `TEST_SLOW_BUILDS` is set, as it is in CI.
pub fn devices_that_build_quickly() -> Vec<Device> {
    static SAID: Once = Once::new();
    let mut devices = devices();
    if devices[0].info().kind == DeviceKind::OpenClCpu && std::env::var_os("TEST_SLOW_BUILDS").is_none() {
        SAID.call_once(|| say("skipped: the tests that build many programs, on this device; set TEST_SLOW_BUILDS=1"));
        devices.remove(0);
    }
    devices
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
