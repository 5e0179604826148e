//! The device that the benchmarks of the steady state run on.

use cltensor::{Device, DeviceOptions, Result, Specialize};

/// The best device, on which each expression has its own program from its first launch.
pub fn device() -> Result<Device> {
    Device::open_with(&Device::best()?.info().selector, &DeviceOptions::default().specialize(Specialize::Always))
}
