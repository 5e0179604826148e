//! The handle to a device.

mod open;
mod selector;
mod tune;
mod warm_up;

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

pub use open::{diagnose, platforms};
pub use warm_up::BuildProgress;

use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::backend::plain_rust::PlainRust;
use crate::{DType, DeviceInfo, DeviceOptions, Result, Stats};

/// A cheap, shareable handle to a device. [`open`](Device::open) gives equal handles for the same device.
///
/// It prints as its selector and name, such as `opencl:0 (NVIDIA H100 80GB HBM3)`.
///
/// ```
/// let device = cltensor::Device::best()?;
/// println!("running on {device}");
/// assert_eq!(device, cltensor::Device::open(&device.info().selector)?);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(Arc<dyn Backend>);

// Operators panic before they change anything, and no lock in the crate stays poisoned.
impl std::panic::UnwindSafe for Device {}
impl std::panic::RefUnwindSafe for Device {}

impl Device {
    /// The plain-Rust backend: the fallback, and the reference that kernels are checked against.
    pub fn cpu() -> Device {
        static CPU: LazyLock<Device> = LazyLock::new(|| Device::new(PlainRust::new(&DeviceOptions::default())));
        CPU.clone()
    }

    /// The device's name and limits.
    #[doc(alias("get_device_properties", "getDeviceProperties"))]
    pub fn info(&self) -> &DeviceInfo {
        self.0.info()
    }

    /// Whether tensors of this dtype can live here. Only `F64` can be missing.
    pub fn supports(&self, dtype: DType) -> bool {
        dtype != DType::F64 || self.info().fp64
    }

    /// Waits for launched work. Pending elementwise work is launched by `eval` or a read.
    ///
    /// There is no need to call it before the process ends, which waits for the device by itself.
    #[doc(alias = "finish")]
    pub fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }

    /// Counters since the device was opened.
    #[doc(alias("memory_stats", "memory_allocated", "setTrace"))]
    pub fn stats(&self) -> Stats {
        Stats::of(self.backend())
    }

    /// Starts [`Stats::peak_bytes`] again from what is in use now, to measure one piece of work.
    #[doc(alias = "reset_peak_memory_stats")]
    pub fn reset_peak_bytes(&self) {
        self.0.pool().reset_peak();
    }

    /// Frees the idle buffers that the device keeps for reuse.
    pub fn empty_cache(&self) {
        self.0.pool().empty();
    }

    /// The device's in-order `cl_command_queue`, so that other OpenCL code can work on tensors. `None` on `cpu()`.
    ///
    /// The queue lasts as long as the device is open. It is borrowed: retain it before handing it to an owner that
    /// will release it. See `Tensor::raw_buffer` for the other half.
    pub fn raw_queue(&self) -> Option<*mut c_void> {
        self.opencl().map(Runtime::raw_queue)
    }

    pub(crate) fn opencl(&self) -> Option<&Runtime> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    pub(crate) fn new(backend: impl Backend) -> Device {
        Device(Arc::new(backend))
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.0
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Device) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).cast::<()>().hash(state);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.info().label())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
