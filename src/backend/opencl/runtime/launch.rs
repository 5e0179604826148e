//! Launching a kernel, in pieces if it would run for too long.

use super::{Kernel, Runtime};
use crate::backend::opencl::handles::{Arg, Range};
use crate::sync::lock;
use crate::{DeviceInfo, DeviceKind, Result};

/// Drivers count the work-items of one enqueue in 32 bits, some of them signed.
const MAX_ITEMS: usize = i32::MAX as usize;

/// Always one-dimensional, since some devices have no other dimension.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Grid {
    pub groups: usize,
    pub group_size: usize,
}

/// The work in a launch, for the profiler and for splitting.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Cost {
    pub bytes: u64,
    pub flops: u64,
    /// Whether the kernel may run as several enqueues: it finds its place by `GROUP_ID` or `GLOBAL_ID`, never
    /// asks for the grid's size, and writes only to a fresh buffer.
    pub splittable: bool,
}

impl Runtime {
    /// After an error the kernel has not run, unless it is splittable or the device is lost.
    pub fn launch(&self, kernel: &Kernel, args: &[Arg<'_>], grid: Grid, cost: Cost) -> Result<()> {
        let Grid { groups, group_size } = grid;
        let step = groups_per_enqueue(&self.info, grid, cost);
        let pieces = groups.div_ceil(step).max(1) as u64;
        let share = Cost { bytes: cost.bytes / pieces, flops: cost.flops / pieces, ..cost };
        for first in (0..groups).step_by(step) {
            let range = Range {
                dimensions: 1,
                offset: [first, 0, 0], // as `GROUP_ID` reads it
                global: [step.min(groups - first) * group_size, 1, 1],
                local: [group_size, 1, 1],
            };
            self.enqueue(kernel, args, &range, share)?;
        }
        self.counters.launches.increment();
        Ok(())
    }

    pub(super) fn enqueue(&self, kernel: &Kernel, args: &[Arg<'_>], range: &Range, cost: Cost) -> Result<()> {
        let drained_later = self.drain_when_this_thread_ends();
        let largest = args.iter().map(|arg| if let Arg::Buffer(buffer) = arg { buffer.capacity() } else { 0 }).max();
        let submitted = self.attempt(largest.unwrap_or(0), || {
            let mut stream = lock(&self.stream);
            stream.launch(kernel, args, range, cost)?;
            Ok(if drained_later { stream.submit(cost) } else { stream.finish() })
        })?;
        // The kernel is queued and may write in place, so from here a passing failure must not invite a second run.
        submitted.or_else(|failure| self.check_after(failure))
    }
}

/// Keeps each enqueue to a fraction of a second: a display's watchdog resets the device after about two.
fn groups_per_enqueue(info: &DeviceInfo, Grid { groups, group_size }: Grid, cost: Cost) -> usize {
    if !cost.splittable {
        return groups.max(1);
    }
    // Low estimates of speed. An integrated GPU's compute unit is far narrower than a discrete one's.
    let (flops_per_cycle, max_bytes) = if info.unified_memory { (2, 2 << 30) } else { (32, 8 << 30) };
    let max_flops = info.compute_units as u64 * u64::from(info.clock_mhz.max(500)) * 1_000_000 * flops_per_cycle;
    let too_long = info.kind != DeviceKind::OpenClCpu && (cost.flops > max_flops || cost.bytes > max_bytes);
    let timely = if too_long {
        let pieces = cost.flops.div_ceil(max_flops).max(cost.bytes.div_ceil(max_bytes));
        // A piece too small to fill the device would take no less time.
        ((groups as u64).div_ceil(pieces) as usize).max(4 * info.compute_units)
    } else {
        groups
    };
    timely.min(MAX_ITEMS / group_size).max(1)
}
