//! Estimates how wide and how fast a device is from what it reports. Nothing else reads compute units or the clock.
//!
//! Each vendor counts units in its own way, and some drivers make the numbers up. The speeds are estimates, good to a
//! factor of three: enough to rank devices and to keep a launch short.

use super::{DeviceInfo, DeviceKind};

/// Who designed a GPU, whoever wrote its driver.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Maker {
    Nvidia,
    Amd,
    Intel,
    Apple,
    Arm,
    Qualcomm,
    Unknown,
}

/// Each with its vendor id, and words that the vendor's or the device's name may hold.
const MAKERS: [(Maker, u32, &[&str]); 6] = [
    (Maker::Nvidia, 0x10DE, &["nvidia"]),
    (Maker::Amd, 0x1002, &["amd", "radeon"]),
    (Maker::Intel, 0x8086, &["intel"]),
    (Maker::Apple, 0x0102_7F00, &["apple"]),
    (Maker::Arm, 0x13B5, &["mali", "immortalis"]),
    (Maker::Qualcomm, 0x5143, &["adreno", "qualcomm"]),
];

/// Software that emulates a GPU on the CPU. "Microsoft Basic Render" is Windows's WARP.
const IMITATIONS: [&str; 5] = ["llvmpipe", "lavapipe", "swiftshader", "microsoft basic render", "oclgrind"];
/// AMD's chips that sit beside a CPU, which old releases of ROCm report as having memory of their own.
const AMD_APUS: [&str; 11] = [
    "gfx902", "gfx909", "gfx90c", "gfx1033", "gfx1035", "gfx1036", "gfx1103", "gfx1150", "gfx1151", "gfx1152",
    "gfx1153",
];
/// The multiply-adds in each cycle of one of Intel's Xe cores.
const XE_CORE_LANES: usize = 128;

/// It allocates nothing, unlike `to_lowercase`.
fn contains_any_case(text: &str, word: &str) -> bool {
    text.as_bytes().windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
}

/// What [`DeviceInfo::hardware`] makes of a device.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Hardware {
    /// As [`DeviceInfo::cores`].
    pub cores: usize,
    /// f32 operations in a second at best, with a multiply-add as two.
    pub flops: f64,
    /// A lower bound on the same in f64.
    pub f64_flops: f64,
    /// Bytes in a second that even a scattered kernel on a poor device of this sort moves.
    pub least_bandwidth: f64,
    /// Whether the system may reset it under a long launch.
    pub has_watchdog: bool,
}

impl DeviceInfo {
    pub(crate) fn maker(&self) -> Maker {
        // Apple's drivers and Mesa's give ids of their own, whoever made the chip.
        let is_named = |word: &&str| contains_any_case(&self.vendor, word) || contains_any_case(&self.name, word);
        let by_name = MAKERS.iter().find(|(_, _, words)| words.iter().any(is_named));
        let by_id = || MAKERS.iter().find(|(_, id, _)| *id == self.vendor_id);
        by_name.or_else(by_id).map_or(Maker::Unknown, |(maker, ..)| *maker)
    }

    /// Such as `gfx1100`, where the name tells: AMD's own driver names a device after its chip, and Mesa often adds it.
    pub(crate) fn amd_chip(&self) -> Option<&str> {
        self.name.split(|letter: char| !letter.is_ascii_alphanumeric()).find(|word| word.starts_with("gfx"))
    }

    /// Whether it is a program on the CPU that calls itself a GPU.
    pub(crate) fn is_imitation(&self) -> bool {
        self.kind == DeviceKind::Gpu && IMITATIONS.iter().any(|word| contains_any_case(&self.name, word))
    }

    /// Whether it shares the host's memory, whatever the driver says.
    pub(crate) fn is_integrated(&self) -> bool {
        self.unified_memory || self.amd_chip().is_some_and(|chip| AMD_APUS.contains(&chip))
    }

    /// How many parts of the device each run work-groups of their own.
    pub(crate) fn cores(&self) -> usize {
        let units = self.compute_units.max(1);
        if self.kind != DeviceKind::Gpu {
            return units;
        }
        // These two translate OpenCL to Direct3D and Vulkan, which do not count units, and say 1.
        if units == 1 && (contains_any_case(&self.platform, "OpenCLOn12") || self.platform == "clvk") {
            return if self.is_integrated() { 4 } else { 16 };
        }
        if self.counts_execution_units() {
            // Apple's driver has counted each unit's seven threads.
            let threads = if self.platform == "Apple" && units > 96 { 7 } else { 1 };
            // A unit is as wide as the smallest sub-group.
            let lanes_per_unit = self.sub_group_sizes.first().unwrap_or(&8);
            return (units / threads * lanes_per_unit).div_ceil(XE_CORE_LANES);
        }
        units
    }

    /// Intel's drivers count execution units, of which a work-group takes many. Rusticl counts Intel's cores.
    fn counts_execution_units(&self) -> bool {
        (self.vendor_id == 0x8086 || self.vendor.starts_with("Intel")) && self.platform != "rusticl"
    }

    /// The f32 multiply-adds that one of its [`cores`](Self::cores) does in a nanosecond, at best.
    pub(crate) fn core_rate(&self) -> f64 {
        let lanes = match (self.maker(), self.compute_capability) {
            _ if self.kind != DeviceKind::Gpu || self.is_imitation() => self.vector_widths.f32,
            (Maker::Nvidia, Some((..=2, _))) => 32,
            (Maker::Nvidia, Some((6 | 8, 0) | (7, _))) => 64,
            // On RDNA, whose wavefronts are 32 wide, AMD's own driver counts compute units in pairs.
            (Maker::Amd, _) if self.sub_group_sizes == [32] => 128,
            (Maker::Nvidia | Maker::Apple, _) => 128,
            (Maker::Intel, _) => XE_CORE_LANES,
            (Maker::Amd | Maker::Qualcomm, _) => 64,
            (Maker::Arm, _) if contains_any_case(&self.name, "Mali-T") => 4,
            (Maker::Arm | Maker::Unknown, _) => 24,
        };
        // Adreno has said 1 MHz, Mali 5, OpenCLOn12 12, and clvk 0.
        let assumed = if self.is_integrated() { 600 } else { 1000 };
        let clock_mhz = if self.clock_mhz < 100 { assumed } else { self.clock_mhz };
        lanes as f64 * f64::from(clock_mhz) / 1000.0
    }

    /// The nanoseconds in a unit of its events' times. On Apple silicon the unit is a tick of a 24 MHz clock.
    pub(crate) fn tick_nanoseconds(&self) -> f64 {
        if self.platform == "Apple" && self.maker() == Maker::Apple { 125.0 / 3.0 } else { 1.0 }
    }

    /// It searches the device's names, so call it on opening a device and not for each launch.
    pub(crate) fn hardware(&self) -> Hardware {
        let cores = self.cores();
        let least_bandwidth = if self.is_integrated() { 4e9 } else { 16e9 };
        let flops = 2e9 * cores as f64 * self.core_rate();
        // Only the chips for data centres give f64 more than a sliver of their width.
        let is_cdna = |chip: &str| ["gfx908", "gfx90a", "gfx94", "gfx95"].iter().any(|start| chip.starts_with(start));
        let has_fast_f64 = matches!(self.compute_capability, Some((6..=10, 0))) || self.amd_chip().is_some_and(is_cdna);
        let f64_flops = flops / if has_fast_f64 { 2.0 } else { 64.0 };
        Hardware { cores, flops, f64_flops, least_bandwidth, has_watchdog: self.kind != DeviceKind::OpenClCpu }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(platform: &str, vendor: &str, name: &str, compute_units: usize, clock_mhz: u32) -> DeviceInfo {
        let platform = platform.into();
        let vendor = vendor.into();
        let name = name.into();
        let host = DeviceInfo { kind: DeviceKind::Gpu, unified_memory: false, ..DeviceInfo::host() };
        DeviceInfo { platform, vendor, name, compute_units, clock_mhz, ..host }
    }

    fn integrated(info: DeviceInfo) -> DeviceInfo {
        DeviceInfo { unified_memory: true, ..info }
    }

    fn nvidia(name: &str, units: usize, clock: u32, capability: (u32, u32)) -> DeviceInfo {
        let info = gpu("NVIDIA CUDA", "NVIDIA Corporation", name, units, clock);
        DeviceInfo { compute_capability: Some(capability), ..info }
    }

    fn amd(name: &str, units: usize, clock: u32, wavefront: usize) -> DeviceInfo {
        let info = gpu("AMD Accelerated Parallel Processing", "Advanced Micro Devices, Inc.", name, units, clock);
        DeviceInfo { vendor_id: 0x1002, sub_group_sizes: vec![wavefront], ..info }
    }

    fn intel(name: &str, units: usize, clock: u32, sub_group_sizes: &[usize]) -> DeviceInfo {
        let info = gpu("Intel(R) OpenCL Graphics", "Intel(R) Corporation", name, units, clock);
        DeviceInfo { sub_group_sizes: sub_group_sizes.into(), ..info }
    }

    /// The names, units, clocks, GFLOP/s and GB/s are from users' runs of clpeak: the folder `results` of
    /// github.com/krrishnarraj/clpeak, github.com/krrishnarraj/clpeak/issues/127 for the gfx1103, and a published run
    /// on the B580, whose bandwidth there is its cache's. The vendors' names, capabilities and sub-group sizes are
    /// filled in from the chips' models.
    #[test]
    fn estimates_are_within_three_times_of_what_real_devices_measure() {
        let apple = |platform, vendor, name, units, clock| integrated(gpu(platform, vendor, name, units, clock));
        let devices = [
            (nvidia("NVIDIA A100-SXM4-40GB", 108, 1410, (8, 0)), 108, 19387.0, 1293.0),
            (nvidia("GeForce GTX 1080", 20, 1733, (6, 1)), 20, 9263.0, 224.0),
            (nvidia("GeForce MX130", 3, 1189, (5, 0)), 3, 863.0, 32.0),
            (amd("gfx908:sramecc+:xnack-", 120, 1502, 64), 120, 22284.0, 947.0),
            (amd("gfx1012", 11, 1885, 32), 11, 5047.0, 190.0),
            (amd("gfx1103", 4, 2799, 32), 4, 2657.0, 29.0),
            (integrated(amd("Spectre", 8, 720, 64)), 8, 733.0, 27.0),
            (intel("Intel(R) Arc(TM) B580 Graphics", 160, 2850, &[16, 32]), 20, 14566.0, 1228.0),
            (integrated(intel("Intel(R) Gen9 HD Graphics NEO", 24, 1150, &[8, 16, 32])), 2, 436.0, 27.0),
            (apple("Apple", "Intel", "Iris Pro", 280, 1200), 3, 901.0, 37.0),
            (apple("Apple", "Apple", "Apple M1", 8, 1000), 8, 1269.0, 58.0),
            (apple("clvk", "", "Apple M1", 1, 0), 4, 1526.0, 56.0),
            (integrated(gpu("ARM Platform", "ARM", "Mali-T628", 4, 600)), 4, 7.2, 4.3),
            (integrated(gpu("QUALCOMM Snapdragon(TM)", "QUALCOMM", "QUALCOMM Adreno(TM)", 4, 1)), 4, 263.0, 15.0),
        ];
        for (info, cores, gigaflops, gigabytes) in devices {
            let hardware = info.hardware();
            let is_close = (1.0 / 3.0..3.0).contains(&(hardware.flops / 1e9 / gigaflops));
            let is_low = hardware.least_bandwidth / 1e9 < gigabytes;
            assert!(hardware.cores == cores && is_close && is_low, "{}: {hardware:?}", info.name);
        }
    }

    /// From the same runs.
    #[test]
    fn f64_is_taken_to_be_fast_only_where_it_is() {
        let devices = [
            (nvidia("NVIDIA A100-SXM4-40GB", 108, 1410, (8, 0)), 9723.0),
            (nvidia("GeForce GTX 1080", 20, 1733, (6, 1)), 304.0),
            (amd("gfx908:sramecc+:xnack-", 120, 1502, 64), 11120.0),
            (amd("gfx1103", 4, 2799, 32), 88.0),
        ];
        for (info, gigaflops) in devices {
            assert!((0.4..1.1).contains(&(info.hardware().f64_flops / 1e9 / gigaflops)), "{}", info.name);
        }
    }

    /// The A770 has 32 Xe cores of 16 units. OpenCLOn12's answers are at github.com/microsoft/OpenCLOn12/issues/60.
    #[test]
    fn a_card_is_about_as_wide_under_any_driver() {
        assert_eq!(intel("Intel(R) Arc(TM) A770 Graphics", 512, 2400, &[8, 16, 32]).cores(), 32);
        assert_eq!(gpu("rusticl", "Intel", "Mesa Intel(R) Arc(tm) A770 Graphics (DG2)", 32, 2400).cores(), 32);
        let translated = gpu("OpenCLOn12", "Microsoft", "Intel(R) Arc(TM) A770 Graphics", 1, 12).hardware();
        assert!(translated.cores == 16 && translated.flops > 1e12, "{translated:?}");
        // Intel's runtime for CPUs counts threads.
        assert_eq!(DeviceInfo { kind: DeviceKind::OpenClCpu, ..intel("Core i7", 20, 0, &[4, 8]) }.cores(), 20);
    }

    #[test]
    fn an_amd_chip_is_found_under_either_driver() {
        let names = ["gfx90a:sramecc+:xnack-", "AMD Radeon Graphics (radeonsi, gfx1201, ACO)", "Tahiti"];
        let chips = names.map(|name| amd(name, 1, 0, 64).amd_chip().map(String::from));
        assert_eq!(chips, [Some("gfx90a".into()), Some("gfx1201".into()), None]);
    }
}
