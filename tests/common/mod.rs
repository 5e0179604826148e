//! The devices to test on, and other things that the tests share.

#![allow(dead_code, reason = "each program uses a part")]

pub mod child;
pub mod random;
pub mod shim;
mod skipping;

use std::sync::{LazyLock, Once};

use cltensor::{Device, DeviceKind, DeviceOptions, Specialize};
pub use skipping::*;

/// The best device and, if that is not the plain-Rust backend, that too. Says once which they are.
pub fn devices() -> Vec<Device> {
    static BEST: LazyLock<Device> = LazyLock::new(|| {
        let best = Device::best().unwrap();
        say(&format!("testing on {best}"));
        // To fill our cache folder, PoCL would compile again what its own cache already holds from the self-test.
        if best.info().kind == DeviceKind::OpenClCpu { open_like(&best, DeviceOptions::default()) } else { best }
    });
    let mut devices = vec![BEST.clone(), Device::cpu()];
    devices.dedup();
    devices
}

/// [`devices`], for tests that build many programs.
pub fn devices_that_build_quickly() -> Vec<Device> {
    static SAID: Once = Once::new();
    let mut devices = devices();
    if !takes_many_builds(&devices[0]) {
        SAID.call_once(|| say("skipped: the tests that build many programs, on this device; set TEST_SLOW_BUILDS=1"));
        devices.remove(0);
    }
    devices
}

/// The same hardware, with counters and a pool that no other test touches.
///
/// It has no cache folder, since a program that is loaded from there does not count in `Stats::compiles`. Each
/// expression gets its own program at once, so that the counts are those of the settled state.
pub fn own(device: &Device) -> Device {
    own_with(device, DeviceOptions::default())
}

pub fn own_with(device: &Device, options: DeviceOptions) -> Device {
    open_like(device, options.specialize(Specialize::Always))
}

/// The same hardware with these options, and no cache folder.
pub fn open_like(device: &Device, options: DeviceOptions) -> Device {
    Device::open_with(&device.info().selector, &options.no_cache()).unwrap()
}

/// The programs that a device from [`own`] has built, which must be some. `None` on plain Rust, which builds none.
///
/// A test that shows that later work builds nothing must therefore run on [`devices`], even where builds are slow.
#[track_caller]
pub fn programs_built(device: &Device) -> Option<u64> {
    static SAID: Once = Once::new();
    if device.info().kind == DeviceKind::Cpu {
        if devices().len() == 1 {
            SAID.call_once(|| say("skipped: the counts of built programs, since there is no OpenCL device"));
        }
        return None;
    }
    let built = device.stats().compiles;
    assert!(built > 0, "{device} has built nothing, so its count of programs shows nothing");
    Some(built)
}
