//! Which devices a selector names, and which of them is best.

use std::cmp::Reverse;

use crate::{DeviceInfo, DeviceKind};

pub(super) const FORMS: &str = "cpu, gpu, opencl, opencl:<number> or opencl:<part of a name>";

/// Drivers that sit on another API or are general to many vendors. The same card is faster under its own.
const LAYERED_PLATFORMS: [&str; 4] = ["rusticl", "clover", "clvk", "openclon12"];

#[derive(Debug, PartialEq)]
pub(super) enum Selector {
    PlainRust,
    Gpu,
    OpenCl,
    Index(usize),
    /// In lower case.
    Name(String),
}

impl Selector {
    pub fn parse(text: &str) -> Option<Selector> {
        match text.trim().to_lowercase().as_str() {
            "cpu" => Some(Selector::PlainRust),
            "gpu" => Some(Selector::Gpu),
            "opencl" => Some(Selector::OpenCl),
            other => {
                let part = other.strip_prefix("opencl:").map(str::trim).filter(|part| !part.is_empty())?;
                // A longer number is a model, as in opencl:4090.
                let index = part.parse().ok().filter(|_| part.len() <= 2);
                Some(index.map_or_else(|| Selector::Name(part.into()), Selector::Index))
            }
        }
    }

    /// The places in `devices` of those that match, best first.
    pub fn matches(&self, devices: &[&DeviceInfo]) -> Vec<usize> {
        let matching = |&index: &usize| match (self, devices[index]) {
            (Selector::PlainRust, _) => false,
            (Selector::Gpu, info) => info.kind == DeviceKind::Gpu,
            (Selector::OpenCl, _) => true,
            (Selector::Index(wanted), _) => index == *wanted,
            (Selector::Name(part), info) => {
                [&info.name, &info.platform].iter().any(|name| name.to_lowercase().contains(part))
            }
        };
        let mut found: Vec<usize> = (0..devices.len()).filter(matching).collect();
        found.sort_by_key(|&index| Reverse(merit(devices[index])));
        found
    }
}

/// Ranks devices: by kind, then discrete before integrated, then the vendor's own driver first. Memory comes before
/// speed, which is only an estimate.
fn merit(info: &DeviceInfo) -> impl Ord + use<> {
    let kind = match info.kind {
        // A runtime that is made for the CPU is faster on it.
        DeviceKind::Gpu if info.is_imitation() => 1,
        DeviceKind::Gpu => 3,
        DeviceKind::OpenClCpu => 2,
        // The usual accelerator is an FPGA emulator.
        _ => 0,
    };
    let native = !LAYERED_PLATFORMS.contains(&info.platform.to_lowercase().as_str());
    (kind, !info.is_integrated(), native, info.global_memory >> 30, info.hardware().flops as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(name: &str, platform: &str, kind: DeviceKind, unified_memory: bool, gib: u64) -> DeviceInfo {
        let name = name.into();
        let platform = platform.into();
        DeviceInfo { name, platform, kind, unified_memory, global_memory: gib << 30, ..DeviceInfo::host() }
    }

    fn ranked(selector: &str) -> Vec<usize> {
        let devices = [
            device("FPGA Emulation Device", "Intel(R) FPGA", DeviceKind::Accelerator, true, 64),
            device("pthread-avx512", "Portable Computing Language", DeviceKind::OpenClCpu, true, 64),
            device("Iris Xe", "Intel(R) OpenCL Graphics", DeviceKind::Gpu, true, 32),
            device("GeForce RTX 4090", "OpenCLOn12", DeviceKind::Gpu, false, 32),
            device("GeForce RTX 4090", "NVIDIA CUDA", DeviceKind::Gpu, false, 24),
            device("GeForce RTX 4090", "NVIDIA CUDA", DeviceKind::Gpu, false, 24),
        ];
        Selector::parse(selector).unwrap().matches(&devices.each_ref())
    }

    #[test]
    fn a_discrete_gpu_under_its_own_driver_wins_wherever_it_is_listed() {
        assert_eq!(ranked("opencl"), [4, 5, 3, 2, 1, 0]);
        assert_eq!(ranked(" GPU "), [4, 5, 3, 2]);
    }

    #[test]
    fn a_real_gpu_beats_an_apu_that_poses_as_discrete_and_a_cpu_beats_an_imitation() {
        let devices = [
            device("Microsoft Basic Render Driver", "OpenCLOn12", DeviceKind::Gpu, false, 64),
            device("llvmpipe (LLVM 19.1.7, 256 bits)", "rusticl", DeviceKind::Gpu, true, 64),
            device("pthread-avx512", "Portable Computing Language", DeviceKind::OpenClCpu, true, 64),
            device("Mali-G52 (Panfrost)", "rusticl", DeviceKind::Gpu, true, 2),
            device("gfx90c:xnack-", "AMD Accelerated Parallel Processing", DeviceKind::Gpu, false, 16),
            device("gfx1032", "AMD Accelerated Parallel Processing", DeviceKind::Gpu, false, 8),
        ];
        assert_eq!(Selector::OpenCl.matches(&devices.each_ref()), [5, 4, 3, 2, 0, 1]);
    }

    #[test]
    fn with_equal_memory_the_faster_card_wins_however_its_vendor_counts_units() {
        let card = |vendor: &str, compute_units, clock_mhz| DeviceInfo {
            vendor: vendor.into(),
            compute_units,
            clock_mhz,
            ..device("", "", DeviceKind::Gpu, false, 16)
        };
        // An Arc A770 and an RTX 4080.
        let devices = [card("Intel(R) Corporation", 512, 2400), card("NVIDIA Corporation", 76, 2505)];
        assert_eq!(Selector::Gpu.matches(&devices.each_ref()), [1, 0]);
    }

    #[test]
    fn a_short_number_is_a_place_and_a_long_one_a_model() {
        assert_eq!(ranked("opencl:1"), [1]);
        assert_eq!(ranked("opencl:12"), [0; 0]);
        assert_eq!(ranked("opencl:4090"), [4, 5, 3]);
        assert_eq!(ranked("opencl:nvidia"), [4, 5]);
    }

    #[test]
    fn other_text_is_no_selector() {
        for text in ["", "cuda", "opencl:", "gpu:0", "opencl0"] {
            assert_eq!(Selector::parse(text), None, "{text}");
        }
    }
}
