//! What a device reports about itself.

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

/// A device's name and limits.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The name that the driver gives.
    pub name: String,
    /// What sort of processor it is.
    pub kind: DeviceKind,
    /// The device's memory in bytes.
    pub global_memory: u64,
    /// The size of the largest single buffer in bytes.
    pub max_allocation: u64,
    /// Whether it computes in f64.
    pub fp64: bool,
}

impl DeviceInfo {
    /// Describes the plain-Rust backend.
    pub(crate) fn host() -> DeviceInfo {
        let limit = isize::MAX as u64;
        DeviceInfo {
            name: "plain Rust".into(),
            kind: DeviceKind::Cpu,
            global_memory: limit,
            max_allocation: limit,
            fp64: true,
        }
    }
}
