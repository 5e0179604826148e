//! Chooses how bytes cross between the host and the device.

use super::{Runtime, Stream};
use crate::Result;
use crate::backend::opencl::handles::{Memory, Queue, Staging};
use crate::sync::lock;

/// Up to this size, copying the data is cheaper than waiting for the queue.
const DEFERRED_UP_TO: usize = 16 << 10;
/// From this size, the faster bus repays the copy through pinned memory.
const STAGED_FROM: usize = 1 << 20;

impl Runtime {
    pub(super) fn write(&self, memory: &Memory, data: &[u8]) -> Result<()> {
        let deferred = data.len() <= DEFERRED_UP_TO && self.drain_when_this_thread_ends();
        self.attempt(data.len(), || {
            let mut stream = lock(&self.stream);
            match self.staging_for(&mut stream, data.len()) {
                Some((staging, queue)) => staging.write(queue, memory, data),
                None if deferred => stream.ready()?.write_later(memory, data),
                None => stream.ready()?.write(memory, data),
            }
        })
    }

    pub(super) fn read(&self, memory: &Memory, offset: usize, into: &mut [u8]) -> Result<()> {
        self.attempt(into.len(), || {
            let mut stream = lock(&self.stream);
            match self.staging_for(&mut stream, into.len()) {
                Some((staging, queue)) => staging.read(queue, memory, offset, into),
                None => stream.queue.read(memory, offset, into),
            }
        })
    }

    /// Where memory is shared with the host, staging would only add a copy. Where none can be pinned, the plain
    /// transfer still works.
    fn staging_for<'a>(&self, stream: &'a mut Stream, bytes: usize) -> Option<(&'a mut Staging, &'a mut Queue)> {
        if self.info.unified_memory || bytes < STAGED_FROM {
            return None;
        }
        if stream.staging.is_none() {
            stream.staging = Staging::new(&mut stream.queue).ok();
        }
        Some((stream.staging.as_mut()?, &mut stream.queue))
    }
}
