//! Helpers that several test programs share.
#![allow(dead_code, reason = "each program uses some of them")]

use std::io::Write;
use std::process::Command;
use std::sync::Once;

use cltensor::Device;

/// The best device and, if that is not the plain-Rust backend, that too. Says once which they are.
pub fn devices() -> Vec<Device> {
    static SAID: Once = Once::new();
    let best = Device::best().unwrap();
    // Written directly, because the harness captures `eprintln!`.
    SAID.call_once(|| writeln!(std::io::stderr(), "testing on {best}").unwrap());
    let mut devices = vec![best, Device::cpu()];
    devices.dedup();
    devices
}

/// Runs tests of this program again, in a process with one more setting. Settings are read once per process.
pub fn rerun_with(variable: &str, value: &str, tests: &[&str]) {
    let program = std::env::current_exe().unwrap();
    let output = Command::new(program).arg("--exact").args(tests).env(variable, value).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    let all_ran = text.contains(&format!("ok. {} passed", tests.len()));
    assert!(all_ran, "with {variable}={value}:\n{text}\n{}", String::from_utf8_lossy(&output.stderr));
}
