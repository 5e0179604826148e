//! What a device must be able to do: hold buffers and run plans.

mod host_fft;
pub(crate) mod opencl;
pub(crate) mod plain_rust;
mod recorder;
mod stats;

use std::any::Any;
use std::sync::Arc;

pub use recorder::Activity;
pub(crate) use recorder::{Recorder, Span, Work};
pub(crate) use stats::Counters;
pub use stats::Stats;

use crate::buffer::{Buffer, Pool};
use crate::plan::{Expression, Plan};
use crate::{DeviceInfo, Result};

/// Work runs in the order it was given. A call that fails has changed no buffer that existed before it.
///
/// Empty tensors never get this far: no buffer, transfer or plan has size zero.
pub(crate) trait Backend: Any + Send + Sync {
    fn info(&self) -> &DeviceInfo;

    fn pool(&self) -> &Arc<Pool>;

    fn counters(&self) -> &Counters;

    /// Whether several operations may share a kernel.
    fn fuses(&self) -> bool;

    /// How many maps with this expression one [`Plan::Maps`] may have. With 1, each must run alone.
    fn most_maps_in_a_launch(&self, expression: &Expression) -> Result<usize>;

    /// A buffer of at least `bytes` bytes, with arbitrary contents.
    fn allocate(&self, bytes: usize) -> Result<Buffer>;

    /// A new buffer that holds `data`.
    fn upload(&self, data: &[u8]) -> Result<Buffer>;

    /// Waits for earlier work, then fills `into` from `buffer`, starting `offset` bytes in.
    fn download(&self, buffer: &Buffer, offset: usize, into: &mut [u8]) -> Result<()>;

    /// Starts a plan. It may still be running when this returns.
    fn run(&self, plan: &Plan<'_>) -> Result<()>;

    /// Waits for all the work that has been started.
    fn synchronize(&self) -> Result<()>;

    /// Whether the work is run to build its programs, and those of the same work at other sizes.
    fn is_warming_up(&self) -> bool {
        false
    }

    /// How many work-items keep the device busy, if it needs many. `None` where a thread for each core will do.
    fn work_items_to_fill(&self) -> Option<usize> {
        None
    }
}
