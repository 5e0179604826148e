//! What a device reports about itself.

mod hardware;

pub(crate) use hardware::{Hardware, Maker};

/// What sort of processor a device is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A graphics processor, through OpenCL.
    Gpu,
    /// Any other OpenCL device that is not a CPU.
    Accelerator,
    /// A CPU, through an OpenCL runtime such as PoCL.
    OpenClCpu,
    /// The plain-Rust backend.
    Cpu,
}

/// One OpenCL driver, with its devices.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PlatformInfo {
    /// The name that the driver gives.
    pub name: String,
    /// Who made the driver.
    pub vendor: String,
    /// The OpenCL version, followed by the vendor's own words.
    pub version: String,
    /// Its devices, usable or not.
    pub devices: Vec<DeviceInfo>,
    /// Why its devices could not be listed, if they could not.
    pub problem: Option<String>,
}

/// The vector width that a device prefers for each type, at least 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct VectorWidths {
    /// For `char`.
    pub i8: usize,
    /// For `short`.
    pub i16: usize,
    /// For `int`.
    pub i32: usize,
    /// For `long`.
    pub i64: usize,
    /// For `float`.
    pub f32: usize,
    /// For `double`.
    pub f64: usize,
}

/// A device's name and limits. Text that a driver would not give is empty.
///
/// ```
/// let device = cltensor::Device::best()?;
/// let info = device.info();
/// println!("{}: {} compute units, buffers up to {} bytes", info.name, info.compute_units, info.max_allocation);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The name that the driver gives.
    pub name: String,
    /// What sort of processor it is.
    pub kind: DeviceKind,
    /// What opens this device in [`Device::open`](crate::Device::open), such as `opencl:0`.
    pub selector: String,
    /// Who made the device.
    pub vendor: String,
    /// The vendor's number: its PCI id, where it has one.
    pub vendor_id: u32,
    /// The name of its platform.
    pub platform: String,
    /// The OpenCL version, followed by the vendor's own words.
    pub version: String,
    /// The version of OpenCL C that it compiles.
    pub c_version: String,
    /// The driver's own version.
    pub driver_version: String,
    /// Cores, multiprocessors or execution units, as the vendor counts them.
    pub compute_units: usize,
    /// The highest clock in MHz, or 0 where it is not known.
    pub clock_mhz: u32,
    /// The device's memory in bytes.
    pub global_memory: u64,
    /// The size of the largest single buffer in bytes.
    pub max_allocation: u64,
    /// The cache in front of its memory, in bytes.
    pub global_cache: u64,
    /// The local memory of one work-group in bytes.
    pub local_memory: usize,
    /// Whether its memory is the host's.
    pub unified_memory: bool,
    /// The most work-items in one work-group. A given kernel may allow fewer.
    pub max_group_size: usize,
    /// The most work-items along each dimension of a work-group.
    pub max_item_sizes: [usize; 3],
    /// The total size of a kernel's arguments in bytes.
    pub max_parameter_size: usize,
    /// The vector widths that it prefers.
    pub vector_widths: VectorWidths,
    /// Whether it computes in f16 itself. Tensors of f16 do not need that.
    pub fp16: bool,
    /// Whether it computes in f64.
    pub fp64: bool,
    /// Whether it offers correctly rounded f32 division and square root.
    pub exact_division: bool,
    /// Whether f32 denormals are kept, and not flushed to zero.
    pub denormals: bool,
    /// NVIDIA's compute capability, as (major, minor).
    pub compute_capability: Option<(u32, u32)>,
    /// The names of its OpenCL extensions.
    pub extensions: Vec<String>,
    /// Why the crate cannot use it, if it cannot.
    pub problem: Option<String>,
    /// The most sub-groups in a work-group, or 0 where the driver has none or is older than OpenCL 2.1.
    pub(crate) max_sub_groups: usize,
    /// Intel's sub-group sizes or AMD's wavefront width, smallest first. Empty where the driver names none.
    pub(crate) sub_group_sizes: Vec<usize>,
    /// Whether it has OpenCL's embedded profile, which promises less than the full one.
    pub(crate) is_embedded: bool,
}

impl DeviceInfo {
    pub(crate) fn is_simulator(&self) -> bool {
        self.name.contains("Oclgrind")
    }

    pub(crate) fn has_extension(&self, name: &str) -> bool {
        self.extensions.iter().any(|extension| extension == name)
    }

    /// The two numbers after `E031` in a driver's version that ends like `Compiler E031.38.01.08`.
    fn adreno_compiler(&self) -> Option<(u32, u32)> {
        let mut numbers = self.driver_version.split_once("E031.")?.1.split(|letter: char| !letter.is_ascii_digit());
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }

    /// The build options under which the device offers sub-group functions, if it has any that can be used.
    pub(crate) fn sub_group_language(&self) -> Option<&'static str> {
        // Rusticl lists no extension, and has them as a feature of OpenCL C 3.0.
        let standard = self.has_extension("cl_khr_subgroups") || self.max_sub_groups > 0;
        let major_version = self.version.strip_prefix("OpenCL ")?.bytes().next()?;
        match major_version {
            // Older Adreno compilers crash the process while they build `sub_group_reduce_add`.
            _ if self.adreno_compiler().is_some_and(|version| version < (38, 11)) => None,
            _ if self.has_extension("cl_intel_subgroups") => Some("-cl-std=CL1.2"),
            // Without the second option, a compiler for 2.0 or later must allow for a smaller last work-group.
            b'2' if standard => Some("-cl-std=CL2.0 -cl-uniform-work-group-size"),
            b'3'..=b'9' if standard => Some("-cl-std=CL3.0 -cl-uniform-work-group-size"),
            _ => None,
        }
    }

    /// Describes the plain-Rust backend.
    pub(crate) fn host() -> DeviceInfo {
        let limit = isize::MAX as u64;
        DeviceInfo {
            name: "plain Rust".into(),
            kind: DeviceKind::Cpu,
            selector: "cpu".into(),
            vendor: String::new(),
            vendor_id: 0,
            platform: String::new(),
            version: String::new(),
            c_version: String::new(),
            driver_version: env!("CARGO_PKG_VERSION").into(),
            compute_units: std::thread::available_parallelism().map_or(1, usize::from),
            clock_mhz: 0,
            global_memory: limit,
            max_allocation: limit,
            global_cache: 0,
            local_memory: 0,
            unified_memory: true,
            max_group_size: 1,
            max_item_sizes: [1; 3],
            // It has no such limit. This is OpenCL's usual one, so that both backends fuse alike.
            max_parameter_size: 1024,
            vector_widths: VectorWidths { i8: 1, i16: 1, i32: 1, i64: 1, f32: 1, f64: 1 },
            fp16: false,
            fp64: true,
            exact_division: true,
            denormals: true,
            compute_capability: None,
            extensions: Vec::new(),
            problem: None,
            max_sub_groups: 0,
            sub_group_sizes: Vec::new(),
            is_embedded: false,
        }
    }

    /// The selector and the name, which tell two cards of one model apart.
    pub(crate) fn label(&self) -> String {
        format!("{} ({})", self.selector, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sub_groups_are_asked_for_in_the_language_that_has_them() {
        let language = |version: &str, extension: &str, max_sub_groups| {
            let version = version.into();
            let extensions = vec![extension.into()];
            let options = DeviceInfo { version, extensions, max_sub_groups, ..DeviceInfo::host() }.sub_group_language();
            options.map(|options| &options["-cl-std=".len()..][..5])
        };
        assert_eq!(language("OpenCL 3.0 NEO", "cl_intel_subgroups", 128), Some("CL1.2"));
        assert_eq!(language("OpenCL 2.0", "cl_khr_subgroups", 0), Some("CL2.0"));
        assert_eq!(language("OpenCL 3.0", "cl_khr_il_program", 32), Some("CL3.0"));
        assert_eq!(language("OpenCL 3.0 CUDA", "cl_khr_fp64", 0), None);
        assert_eq!(language("OpenCL 1.2", "cl_khr_subgroups", 0), None);
    }

    #[test]
    fn adreno_has_sub_groups_from_the_compiler_that_can_build_them() {
        let has_them = |compiler: &str| {
            let card = DeviceInfo {
                version: "OpenCL 2.0 Adreno(TM) 642L".into(),
                driver_version: format!("OpenCL 2.0 QUALCOMM build: commit unknown Compiler {compiler}"),
                extensions: vec!["cl_khr_subgroups".into()],
                ..DeviceInfo::host()
            };
            card.sub_group_language().is_some()
        };
        assert_eq!(["E031.37.12.07", "E031.38.01.08", "E031.38.10.99"].map(has_them), [false; 3]);
        assert_eq!(["E031.38.11.00", "E031.41.03.64", "DX.17.75.00"].map(has_them), [true; 3]);
    }
}
