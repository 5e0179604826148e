//! Counters that show what a device has done.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Backend, Recorder};

/// Counters since the device was opened.
///
/// ```
/// use cltensor::{DType, Device, Tensor};
///
/// let device = Device::cpu();
/// let before = device.stats();
/// (Tensor::ones([8], DType::F32, &device)?.exp() * 2.0).eval()?;
/// assert_eq!(device.stats().launches - before.launches, 1);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Stats {
    /// Kernels launched.
    pub launches: u64,
    /// Times that the host waited for the device: reads, `synchronize`, checks of indices, and a full queue. Uploads do
    /// not count. The plain-Rust backend has no queue, but counts the same calls.
    pub waits: u64,
    /// Programs built from source while work waited for them. Those found in a cache do not count.
    pub compiles: u64,
    /// Programs built from source while work went on in its [general form](crate::Specialize).
    pub background_compiles: u64,
    /// Buffers asked of the driver. Those taken from the pool do not count.
    pub allocations: u64,
    /// Writes that had to copy their destination first, because something else could still see it.
    pub copies_on_write: u64,
    /// The size of the buffers that tensors hold.
    pub bytes_in_use: u64,
    /// The size of the idle buffers in the pool.
    pub bytes_cached: u64,
    /// The highest that `bytes_in_use` has been.
    pub peak_bytes: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub fn increment(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The counts that the pool does not keep.
#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub launches: Counter,
    pub waits: Counter,
    pub compiles: Counter,
    pub background_compiles: Counter,
    pub copies_on_write: Counter,
    pub recorder: Recorder,
}

impl Stats {
    pub(crate) fn of(backend: &dyn Backend) -> Stats {
        let counters = backend.counters();
        let usage = backend.pool().usage();
        Stats {
            launches: counters.launches.get(),
            waits: counters.waits.get(),
            compiles: counters.compiles.get(),
            background_compiles: counters.background_compiles.get(),
            copies_on_write: counters.copies_on_write.get(),
            allocations: usage.allocations,
            bytes_in_use: usage.in_use,
            bytes_cached: usage.cached,
            peak_bytes: usage.peak,
        }
    }
}
