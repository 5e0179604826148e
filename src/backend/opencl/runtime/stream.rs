//! The device's one in-order queue, and when to flush it or wait for it.

use std::sync::Arc;

use super::Cost;
use crate::backend::opencl::handles::{Context, Outcome, Queue, Staging};
use crate::backend::opencl::system::driver_is_gone;

/// Each queued command holds host memory, in the driver or here.
const MAX_IN_FLIGHT: usize = 1024;
/// Some drivers start nothing until a flush, and in others a flush costs more than a small kernel. So work is flushed
/// once there is enough of it to keep the device busy for longer than that.
const FLUSH_AFTER_WORK: u64 = 4 << 20;
/// What a launch counts for, however little it does.
const WORK_PER_LAUNCH: u64 = FLUSH_AFTER_WORK / 32;

pub(super) struct Stream {
    pub queue: Queue,
    /// Made by the first large transfer.
    pub staging: Option<Staging>,
    unflushed_work: u64,
}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Outcome<Stream> {
        Ok(Stream { queue: Queue::new(context, false)?, staging: None, unflushed_work: 0 })
    }

    /// The queue, once it has room for another command.
    pub fn ready(&mut self) -> Outcome<&mut Queue> {
        if self.queue.in_flight() >= MAX_IN_FLIGHT {
            self.queue.finish()?;
        }
        Ok(&mut self.queue)
    }

    /// Notes a launch, and flushes if it is time to.
    pub fn launched(&mut self, cost: Cost) -> Outcome {
        let work = cost.bytes.max(cost.flops / 16).clamp(WORK_PER_LAUNCH, FLUSH_AFTER_WORK);
        self.unflushed_work += work;
        if self.unflushed_work < FLUSH_AFTER_WORK {
            return Ok(());
        }
        self.unflushed_work = 0;
        self.queue.flush()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(staging) = self.staging.take().filter(|_| !driver_is_gone()) {
            staging.release(&mut self.queue);
        }
    }
}
