//! Launching a kernel, in pieces if it would run for too long.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Kernel, Runtime};
use crate::backend::opencl::handles::{Arg, Range};
use crate::info::Hardware;
use crate::sync::{lock, while_counted};
use crate::{DType, Result};

/// Drivers count the work-items of one enqueue in 32 bits, some of them signed.
const MAX_ITEMS: usize = i32::MAX as usize;
/// How long one enqueue may take.
const LONGEST_SECONDS: f64 = 0.5;
/// A launch's time is estimated as if it reached only this share of the device's peak.
const LEAST_SHARE: f64 = 0.25;
/// What a launch takes, however little it does.
const LAUNCH_SECONDS: f64 = 4e-6;
/// An ordinary kernel moves about this many times the bytes that `Hardware::least_bandwidth` promises.
const USUAL_OVER_LEAST_BANDWIDTH: f64 = 8.0;

/// Always one-dimensional, since some devices have no other dimension.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Grid {
    pub groups: usize,
    pub group_size: usize,
}

/// The work in a launch, for the profiler, for pacing flushes and for cutting it into pieces.
///
/// Any launch may be cut, so a kernel finds its place by `GROUP_ID` or `GLOBAL_ID` and never asks for the grid's size.
/// A work-group is never cut, so each must be short.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cost {
    pub(super) bytes: u64,
    pub(super) flops: u64,
    /// How many operations at the device's peak would take as long as the launch. It is at least `flops`.
    equivalent_flops: u64,
    is_f64: bool,
    in_place: bool,
}

impl Cost {
    /// For a kernel that writes only to buffers which nothing else has seen yet.
    pub fn new(bytes: u64, flops: u64) -> Cost {
        Cost { bytes, flops, equivalent_flops: flops, is_f64: false, in_place: false }
    }

    /// Says whether the kernel may change a buffer that a tensor already holds.
    pub fn in_place(self, in_place: bool) -> Cost {
        Cost { in_place, ..self }
    }

    /// Says that the kernel may take as long as this many operations at the device's peak, if that is more than its
    /// `flops`.
    pub fn as_slow_as(self, operations: u64) -> Cost {
        Cost { equivalent_flops: self.equivalent_flops.max(operations), ..self }
    }

    /// Says which type the arithmetic is in.
    pub fn computed_in(self, dtype: DType) -> Cost {
        Cost { is_f64: dtype == DType::F64, ..self }
    }

    fn seconds_at_peak(self, hardware: Hardware) -> f64 {
        self.equivalent_flops as f64 / if self.is_f64 { hardware.f64_flops } else { hardware.flops }
    }

    fn seconds_at_least_bandwidth(self, hardware: Hardware) -> f64 {
        self.bytes as f64 / hardware.least_bandwidth
    }

    fn likely_seconds(self, hardware: Hardware) -> f64 {
        let moving = self.seconds_at_least_bandwidth(hardware) / USUAL_OVER_LEAST_BANDWIDTH;
        LAUNCH_SECONDS + self.seconds_at_peak(hardware).max(moving)
    }

    fn longest_seconds(self, hardware: Hardware) -> f64 {
        (self.seconds_at_peak(hardware) / LEAST_SHARE).max(self.seconds_at_least_bandwidth(hardware))
    }

    /// The cost of one of so many equal pieces.
    fn of_piece(self, pieces: u64) -> Cost {
        let equivalent_flops = self.equivalent_flops / pieces;
        Cost { bytes: self.bytes / pieces, flops: self.flops / pieces, equivalent_flops, ..self }
    }
}

impl Runtime {
    /// After an error, no tensor has changed or the device is lost.
    pub fn launch(&self, kernel: &Kernel, args: &[Arg<'_>], grid: Grid, cost: Cost) -> Result<()> {
        self.launch_as(kernel, &kernel.label, args, grid, cost)
    }

    /// As `launch`, for a kernel that does many jobs. `name` is this job's in a profile.
    pub fn launch_named(
        &self,
        kernel: &Kernel,
        name: impl FnOnce() -> String,
        args: &[Arg<'_>],
        grid: Grid,
        cost: Cost,
    ) -> Result<()> {
        let label = self.is_profiling().then(|| name().into());
        self.launch_as(kernel, label.as_ref().unwrap_or(&kernel.label), args, grid, cost)
    }

    fn launch_as(&self, kernel: &Kernel, label: &Arc<str>, args: &[Arg<'_>], grid: Grid, cost: Cost) -> Result<()> {
        let Grid { groups, group_size } = grid;
        let Cost { bytes, flops, .. } = cost;
        log::trace!("launch of {label}: {groups} groups of {group_size}, {bytes} bytes, {flops} flops");
        let mut step = groups_per_enqueue(self.hardware, grid, cost);
        if self.cutting.load(Relaxed) > 0 {
            step = step.min(groups.div_ceil(3)).max(1);
        }
        let pieces = groups.div_ceil(step).max(1) as u64;
        let share = cost.of_piece(pieces);
        for first in (0..groups).step_by(step) {
            let range = Range {
                dimensions: 1,
                offset: [first, 0, 0], // as `GROUP_ID` reads it
                global: [step.min(groups - first) * group_size, 1, 1],
                local: [group_size, 1, 1],
            };
            match self.enqueue(kernel, label, args, &range, share) {
                // Neither going on nor running it again would give the tensor its right value.
                Err(error) if first > 0 && cost.in_place => {
                    return Err(
                        self.give_up(format_args!("{} stopped half way through a write: {error}", kernel.label))
                    );
                }
                outcome => outcome?,
            }
            if pieces > 1 {
                // A watchdog times what is submitted together.
                self.flush()?;
            }
        }
        if !self.checks.is_running() {
            self.counters.launches.increment();
        }
        Ok(())
    }

    /// Runs work with every launch of several work-groups cut, as only long ones otherwise are.
    pub fn cutting_every_launch<T>(&self, work: impl FnOnce() -> T) -> T {
        while_counted(&self.cutting, work)
    }

    /// Starts what is queued. A transient failure is not reported: the work will run, and must not be asked for again.
    pub(super) fn flush(&self) -> Result<()> {
        let flushed = lock(&self.stream).flush();
        flushed.or_else(|failure| self.check_after(failure))
    }

    /// Whether this thread's launches and transfers are to be timed.
    pub(super) fn is_profiling(&self) -> bool {
        self.counters.recorder.is_on() && !self.checks.is_running()
    }

    pub(super) fn enqueue(
        &self,
        kernel: &Kernel,
        label: &Arc<str>,
        args: &[Arg<'_>],
        range: &Range,
        cost: Cost,
    ) -> Result<()> {
        let drained_later = self.drain_when_this_thread_ends();
        let largest = args.iter().map(|arg| if let Arg::Buffer(buffer) = arg { buffer.capacity() } else { 0 }).max();
        let is_profiled = self.is_profiling();
        let submitted = self.attempt(largest.unwrap_or(0), || {
            let mut stream = self.stream_for_work();
            stream.launch(kernel, args, range, is_profiled.then_some((label, cost)))?;
            Ok(if drained_later { stream.submit(cost.likely_seconds(self.hardware)) } else { stream.finish() })
        })?;
        // The kernel is queued and may write in place, so from here a transient failure must not invite a second run.
        submitted.or_else(|failure| self.check_after(failure))
    }
}

/// Keeps each enqueue to a fraction of a second: a display's watchdog resets the device after about two.
fn groups_per_enqueue(hardware: Hardware, Grid { groups, group_size }: Grid, cost: Cost) -> usize {
    let seconds = cost.longest_seconds(hardware);
    let timely = if hardware.has_watchdog && seconds > LONGEST_SECONDS {
        // A piece that filled the device in part would take no less time.
        let filling = 4 * hardware.cores;
        ((groups as f64 * LONGEST_SECONDS / seconds) as usize / filling).max(1) * filling
    } else {
        groups
    };
    timely.min(MAX_ITEMS / group_size).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_is_cut_by_its_time_on_this_device() {
        let card = Hardware { cores: 8, flops: 8e12, f64_flops: 1e12, least_bandwidth: 16e9, has_watchdog: true };
        let grid = Grid { groups: 1 << 20, group_size: 256 };
        let pieces = |hardware, cost| grid.groups.div_ceil(groups_per_enqueue(hardware, grid, cost));
        let longest = Cost::new(8_000_000_000, 1_000_000_000_000);
        assert_eq!([longest, longest.in_place(true)].map(|cost| pieces(card, cost)), [1, 1]);
        assert_eq!(pieces(card, Cost::new(16_000_000_000, 0).in_place(true)), 2);
        assert_eq!(pieces(card, longest.as_slow_as(4_000_000_000_000)), 4);
        assert_eq!(pieces(card, longest.computed_in(DType::F64)), 8);

        let cpu = Hardware { has_watchdog: false, ..card };
        assert_eq!(pieces(cpu, Cost::new(u64::MAX, u64::MAX)), 1);
        assert_eq!(groups_per_enqueue(cpu, Grid { groups: 1 << 24, ..grid }, longest), (1 << 23) - 1);
    }
}
