//! Chooses how bytes cross between the host and the device.

use super::Runtime;
use super::stream::{Route, Stream};
use crate::Result;
use crate::backend::Work;
use crate::backend::opencl::handles::{Memory, Outcome, Staging};
use crate::buffer::Buffer;

/// Up to this size, copying the data is cheaper than waiting for the queue.
const DEFERRED_UP_TO: usize = 16 << 10;
/// From this size, the faster bus repays the copy through pinned memory.
const STAGED_FROM: usize = 1 << 20;

impl Runtime {
    pub(in crate::backend::opencl) fn write(&self, memory: &Memory, data: &[u8]) -> Result<()> {
        let defer = data.len() <= DEFERRED_UP_TO && !self.is_profiling() && self.drain_when_this_thread_ends();
        let route = if defer { Route::Deferred } else { self.route(data.len()) };
        self.transfer("upload", data.len(), |stream| stream.write(memory, data, route))
    }

    /// A few kilobytes for the next launch to read. It is a part of that launch, so it neither waits nor is profiled.
    pub fn upload_argument(&self, data: &[u8]) -> Result<Buffer> {
        let buffer = self.argument_pool.take(data.len(), |capacity| self.create(capacity))?;
        self.attempt(data.len(), || self.stream_for_work().write(buffer.block(), data, Route::Deferred))?;
        Ok(buffer)
    }

    pub(in crate::backend::opencl) fn read(&self, memory: &Memory, offset: usize, into: &mut [u8]) -> Result<()> {
        self.count_wait();
        let route = self.route(into.len());
        self.transfer("download", into.len(), |stream| stream.read(memory, offset, into, route))
    }

    /// Where memory is shared with the host, staging would only add a copy.
    fn route(&self, bytes: usize) -> Route {
        let can_stage = !self.info.unified_memory && Staging::BYTES as u64 <= self.info.max_allocation;
        if can_stage && bytes >= STAGED_FROM { Route::Staged } else { Route::Direct }
    }

    fn transfer(&self, direction: &str, bytes: usize, mut copy: impl FnMut(&mut Stream) -> Outcome) -> Result<()> {
        log::trace!("{direction} of {bytes} bytes on {}", self.info.selector);
        let recorder = self.is_profiling().then_some(&self.counters.recorder);
        if recorder.is_some() {
            // Otherwise the transfer would be charged for the kernels ahead of it.
            self.finish()?;
        }
        self.attempt(bytes, || {
            let mut stream = self.stream_for_work();
            let _timing = recorder.and_then(|recorder| recorder.time(|| Work::transfer(direction, bytes)));
            copy(&mut stream)
        })
    }
}
