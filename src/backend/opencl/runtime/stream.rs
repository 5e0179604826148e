//! The device's one order of work, and when to flush it or wait for it.
//!
//! Some drivers slow every command on a queue that can be timed. So a profile gets a second queue, and each is
//! drained before the other takes over.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Cost, Kernel};
use crate::backend::opencl::handles::{Arg, Context, Event, Memory, Outcome, Queue, Range, Staging};
use crate::backend::opencl::system::driver_is_gone;
use crate::backend::{Activity, Counters, Span, Work};

/// Each queued command holds host memory, in the driver or here.
const MAX_IN_FLIGHT: usize = 1024;
/// Some drivers start nothing until a flush, and in others a flush costs more than a small kernel. So work is flushed
/// once there is enough of it to keep the device busy for longer than that.
const FLUSH_AFTER_WORK: u64 = 4 << 20;
/// What a launch counts for, however little it does.
const WORK_PER_LAUNCH: u64 = FLUSH_AFTER_WORK / 32;

/// How bytes cross between the host and the device.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    Direct,
    /// A write from a copy, which waits for nothing.
    Deferred,
    /// Through pinned memory, if any can be had.
    Staged,
}

pub(super) struct Stream {
    context: Arc<Context>,
    counters: Arc<Counters>,
    plain: Queue,
    /// Takes the launches while a profile runs.
    timed: Option<Queue>,
    /// The launches on `timed`, each with the time of its enqueue.
    untimed: Vec<(Event, Work, Instant)>,
    /// The unit of their events' times.
    tick_nanoseconds: f64,
    /// Whether a user's own commands may arrive on `plain` at any time.
    lent: bool,
    staging: Option<Staging>,
    unflushed_work: u64,
}

impl Stream {
    pub fn new(context: &Arc<Context>, counters: &Arc<Counters>, tick_nanoseconds: f64) -> Outcome<Stream> {
        Ok(Stream {
            context: Arc::clone(context),
            counters: Arc::clone(counters),
            plain: Queue::new(context, false)?,
            timed: None,
            untimed: Vec::new(),
            tick_nanoseconds,
            lent: false,
            staging: None,
            unflushed_work: 0,
        })
    }

    pub fn lend(&mut self) -> *mut c_void {
        self.lent = true;
        // A device that fails here fails for its next caller too.
        let _ = self.finish_timed();
        self.plain.raw()
    }

    /// A launch that is to be `profiled` comes with its cost.
    pub fn launch(&mut self, kernel: &Kernel, args: &[Arg<'_>], range: &Range, profiled: Option<Cost>) -> Outcome {
        if let Some(cost) = profiled {
            return self.launch_timed(kernel, args, range, cost);
        }
        self.ready()?.launch(&kernel.handle, args, range).map(drop)
    }

    #[cold]
    fn launch_timed(&mut self, kernel: &Kernel, args: &[Arg<'_>], range: &Range, cost: Cost) -> Outcome {
        if self.lent || self.plain.in_flight() > 0 || self.untimed.len() >= MAX_IN_FLIGHT {
            self.finish()?;
        }
        let queue = match &mut self.timed {
            Some(queue) => queue,
            none => none.insert(Queue::new(&self.context, true)?),
        };
        let enqueued = Instant::now();
        let event = queue.launch(&kernel.handle, args, range)?;
        let name = Arc::clone(&kernel.label);
        let work = Work { activity: Activity::Kernel, name, bytes: cost.bytes, flops: cost.flops };
        self.untimed.extend(event.map(|event| (event, work, enqueued)));
        Ok(())
    }

    /// Follows a launch, and flushes if it is time to.
    pub fn submit(&mut self, cost: Cost) -> Outcome {
        if self.lent {
            self.finish_timed()?;
        }
        self.unflushed_work += cost.bytes.max(cost.flops / 16).clamp(WORK_PER_LAUNCH, FLUSH_AFTER_WORK);
        if self.unflushed_work < FLUSH_AFTER_WORK { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> Outcome {
        self.unflushed_work = 0;
        self.timed.as_mut().filter(|queue| queue.in_flight() > 0).unwrap_or(&mut self.plain).flush()
    }

    pub fn write(&mut self, memory: &Memory, data: &[u8], route: Route) -> Outcome {
        self.ready()?;
        self.pin_for(route);
        match (route, &mut self.staging) {
            (Route::Staged, Some(staging)) => staging.write(&mut self.plain, memory, data),
            (Route::Deferred, _) => self.plain.write_later(memory, data),
            _ => self.plain.write(memory, data),
        }
    }

    pub fn read(&mut self, memory: &Memory, offset: usize, into: &mut [u8], route: Route) -> Outcome {
        self.unflushed_work = 0;
        self.finish_timed()?;
        self.pin_for(route);
        match (route, &mut self.staging) {
            (Route::Staged, Some(staging)) => staging.read(&mut self.plain, memory, offset, into),
            _ => self.plain.read(memory, offset, into),
        }
    }

    pub fn finish(&mut self) -> Outcome {
        self.unflushed_work = 0;
        self.finish_timed()?;
        self.plain.finish()
    }

    fn pin_for(&mut self, route: Route) {
        if route == Route::Staged && self.staging.is_none() {
            self.staging = Staging::new(&mut self.plain).ok();
        }
    }

    /// The plain queue, once it is its turn and it has room for another command.
    fn ready(&mut self) -> Outcome<&mut Queue> {
        self.finish_timed()?;
        if self.plain.in_flight() >= MAX_IN_FLIGHT {
            self.plain.finish()?;
        }
        Ok(&mut self.plain)
    }

    /// Waits for the timed launches, and hands their times to the recorder.
    #[inline]
    fn finish_timed(&mut self) -> Outcome {
        let Some(queue) = self.timed.as_mut().filter(|queue| queue.in_flight() > 0) else { return Ok(()) };
        queue.finish()?;
        // The device has a clock of its own. A kernel is placed by how long it waited, and after the one before it.
        let mut free = None;
        for (event, work, enqueued) in self.untimed.drain(..) {
            let time = |ticks| Duration::from_nanos((ticks as f64 * self.tick_nanoseconds).round() as u64);
            let [waited, duration] = event.ticks().unwrap_or_default().map(time);
            let start = (enqueued + waited.min(enqueued.elapsed())).max(free.unwrap_or(enqueued));
            free = Some(start + duration);
            self.counters.recorder.record(Span { work, start, duration });
        }
        Ok(())
    }

    #[cfg(test)]
    pub fn in_flight(&self) -> usize {
        self.plain.in_flight()
    }

    #[cfg(test)]
    pub fn has_staged(&self) -> bool {
        self.staging.is_some()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(staging) = self.staging.take().filter(|_| !driver_is_gone()) {
            staging.release(&mut self.plain);
        }
    }
}
