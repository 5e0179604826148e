//! A context of one device, and the memory in it.

use std::ptr::null;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::{DeviceId, Outcome, Owned};
use crate::backend::opencl::loader::{Api, Raw};
use crate::backend::opencl::names::{CL_CONTEXT_PLATFORM, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE};
use crate::sync::lock;

pub(in crate::backend::opencl) struct Context {
    pub(super) handle: Owned,
    pub(super) device: DeviceId,
    pub(super) api: &'static Api,
}

impl Context {
    pub fn new(device: DeviceId) -> Outcome<Arc<Context>> {
        // Drivers set a device up on its first context, and some do not guard that.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = lock(&ONE_AT_A_TIME);
        let api = device.api;
        let properties = [CL_CONTEXT_PLATFORM, device.platform.expose_provenance() as isize, 0];
        // SAFETY: the property list ends in zero, and the list of devices holds one id from that platform.
        let raw = unsafe { create!(api, clCreateContext(properties.as_ptr(), 1, &device.raw, null(), null())) }?;
        Ok(Arc::new(Context { handle: Owned { raw, release: api.clReleaseContext }, device, api }))
    }
}

/// A buffer object.
pub(in crate::backend::opencl) struct Memory {
    pub(super) handle: Owned,
    /// No other buffer of this process has it, whereas a driver gives a released buffer's address to the next.
    pub(super) serial: u64,
    _context: Arc<Context>,
}

impl Memory {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Outcome<Memory> {
        Memory::with_flags(context, bytes, CL_MEM_READ_WRITE)
    }

    /// Memory of the host's, which the driver takes at once.
    pub fn on_host(context: &Arc<Context>, bytes: usize) -> Outcome<Memory> {
        Memory::with_flags(context, bytes, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR)
    }

    fn with_flags(context: &Arc<Context>, bytes: usize, flags: u64) -> Outcome<Memory> {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);
        let api = context.api;
        // SAFETY: the context is alive, and the driver gets no host memory.
        let raw = unsafe { create!(api, clCreateBuffer(context.handle.raw, flags, bytes, null())) }?;
        let handle = Owned { raw, release: api.clReleaseMemObject };
        Ok(Memory { handle, serial: NEXT_SERIAL.fetch_add(1, Relaxed), _context: Arc::clone(context) })
    }

    pub fn raw(&self) -> Raw {
        self.handle.raw
    }
}
