//! What several test programs share.

use std::io::Write;
use std::sync::Once;

use cltensor::Device;

/// The best device and, if that is not the plain-Rust backend, that too. Says once which they are.
pub fn devices() -> Vec<Device> {
    static SAID: Once = Once::new();
    let best = Device::best().unwrap();
    #[allow(clippy::explicit_write, reason = "the harness captures `eprintln!`")]
    SAID.call_once(|| writeln!(std::io::stderr(), "testing on {best}").unwrap());
    let mut devices = vec![best, Device::cpu()];
    devices.dedup();
    devices
}
