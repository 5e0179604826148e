//! For tests: portable OpenCL C in place of the instructions of matrix units, so that a CPU can play a card.

use super::config::Config;
use super::instructions::MatrixUnit;
use crate::DeviceInfo;

/// A device whose name starts with this gets the stand-ins.
pub(super) const EMULATED: &str = "emulated";
/// In a device's name, makes its stand-in flush subnormal operands, as MI200's units do.
pub(super) const FLUSHING: &str = "flushing";

pub(super) fn is_emulated(info: &DeviceInfo) -> bool {
    info.name.starts_with(EMULATED)
}

/// What takes the place of a configuration's instructions on this device, if anything.
pub(super) fn stand_in(config: Config, info: &DeviceInfo) -> Option<&'static str> {
    is_emulated(info).then_some(match config {
        Config::Waves { unit: MatrixUnit::Dot2, .. } => include_str!("dot2.cl"),
        Config::Waves { .. } if info.amd_chip() == Some("gfx90a") || info.name.contains(FLUSHING) => {
            concat!("#define FLUSHES_OPERANDS\n", include_str!("waves.cl"), include_str!("shuffle.cl"))
        }
        Config::Waves { .. } => concat!(include_str!("waves.cl"), include_str!("shuffle.cl")),
        _ => concat!(include_str!("ptx.cl"), include_str!("shuffle.cl")),
    })
}
