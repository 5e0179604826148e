//! The device's in-order command stream, and when to flush it or wait for it.
//!
//! Some drivers slow every command on a queue that has profiling enabled. So a profile gets a second queue, and each is
//! drained before the other takes over.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pacing::Pacing;
use super::{Cost, Kernel};
use crate::backend::opencl::handles::{Arg, Context, Event, Memory, Outcome, Queue, Range, Staging};
use crate::backend::opencl::system::driver_is_gone;
use crate::backend::{Activity, Counters, Span, Work};

/// Each queued command holds host memory, in the driver or here.
const MAX_IN_FLIGHT: usize = 1024;
/// The host waits for the marker before the last, so half of the commands in flight are left to the device.
const MARKER_INTERVAL: usize = MAX_IN_FLIGHT / 2;

/// How bytes cross between the host and the device.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    Direct,
    /// A non-blocking write, from a private copy of the data.
    Deferred,
    /// Through pinned memory, if any can be had.
    Staged,
}

pub(super) struct Stream {
    context: Arc<Context>,
    counters: Arc<Counters>,
    main: Queue,
    /// Takes the launches while a profile runs.
    profiling: Option<Queue>,
    /// The launches on `profiling`, each with the time of its enqueue.
    awaiting_times: Vec<(Event, Work, Instant)>,
    /// The unit of their events' times.
    tick_nanoseconds: f64,
    /// Whether `Device::raw_queue` has given `main` out, so that a user's commands may arrive on it at any time.
    is_shared: bool,
    staging: Option<Staging>,
    pacing: Pacing,
}

impl Stream {
    pub fn new(context: &Arc<Context>, counters: &Arc<Counters>, tick_nanoseconds: f64) -> Outcome<Stream> {
        Ok(Stream {
            context: Arc::clone(context),
            counters: Arc::clone(counters),
            main: Queue::new(context, false)?,
            profiling: None,
            awaiting_times: Vec::new(),
            tick_nanoseconds,
            is_shared: false,
            staging: None,
            pacing: Pacing::default(),
        })
    }

    pub fn share(&mut self) -> *mut c_void {
        self.is_shared = true;
        // A device that fails here fails for its next caller too.
        let _ = self.finish_profiled();
        self.main.raw()
    }

    /// A launch that is to be `profiled` comes with its name and its cost.
    pub fn launch(
        &mut self,
        kernel: &Kernel,
        args: &[Arg<'_>],
        range: &Range,
        profiled: Option<(&Arc<str>, Cost)>,
    ) -> Outcome {
        if let Some((name, cost)) = profiled {
            return self.launch_profiled(kernel, args, range, Arc::clone(name), cost);
        }
        self.ready()?.launch(&kernel.handle, args, range).map(drop)
    }

    #[cold]
    fn launch_profiled(
        &mut self,
        kernel: &Kernel,
        args: &[Arg<'_>],
        range: &Range,
        name: Arc<str>,
        cost: Cost,
    ) -> Outcome {
        if self.is_shared || self.main.in_flight() > 0 || self.awaiting_times.len() >= MAX_IN_FLIGHT {
            self.finish()?;
        }
        let queue = match &mut self.profiling {
            Some(queue) => queue,
            none => none.insert(Queue::new(&self.context, true)?),
        };
        let enqueued = Instant::now();
        let event = queue.launch(&kernel.handle, args, range)?;
        let work = Work { activity: Activity::Kernel, name, bytes: cost.bytes, flops: cost.flops };
        self.awaiting_times.extend(event.map(|event| (event, work, enqueued)));
        Ok(())
    }

    /// Follows a launch that should take so many seconds, and flushes if it is time to.
    pub fn submit(&mut self, seconds: f64) -> Outcome {
        if self.is_shared {
            self.finish_profiled()?;
        }
        self.pacing.note_launch(seconds);
        if self.pacing.is_flush_due() { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Outcome {
        self.pacing.note_flush();
        self.profiling.as_mut().filter(|queue| queue.in_flight() > 0).unwrap_or(&mut self.main).flush()
    }

    pub fn write(&mut self, memory: &Memory, data: &[u8], route: Route) -> Outcome {
        self.ready()?;
        self.pin_for(route);
        if route != Route::Deferred {
            // Most drivers end all earlier work before such a write returns.
            self.pacing.note_empty_queue();
        }
        match (route, &mut self.staging) {
            (Route::Staged, Some(staging)) => staging.write(&mut self.main, memory, data),
            (Route::Deferred, _) => self.main.write_later(memory, data),
            _ => self.main.write(memory, data),
        }
    }

    pub fn read(&mut self, memory: &Memory, offset: usize, into: &mut [u8], route: Route) -> Outcome {
        self.pacing.note_empty_queue();
        self.finish_profiled()?;
        self.pin_for(route);
        match (route, &mut self.staging) {
            (Route::Staged, Some(staging)) => staging.read(&mut self.main, memory, offset, into),
            _ => self.main.read(memory, offset, into),
        }
    }

    pub fn finish(&mut self) -> Outcome {
        self.pacing.note_empty_queue();
        self.finish_profiled()?;
        self.main.finish()
    }

    fn pin_for(&mut self, route: Route) {
        if route == Route::Staged && self.staging.is_none() {
            self.staging = Staging::new(&mut self.main).ok();
        }
    }

    /// The main queue, once the profiling queue is empty and there is room for another command.
    fn ready(&mut self) -> Outcome<&mut Queue> {
        self.finish_profiled()?;
        if self.main.unmarked() >= MARKER_INTERVAL {
            self.pacing.note_flush();
            if self.main.advance_marker()? {
                self.counters.waits.increment();
            }
        }
        Ok(&mut self.main)
    }

    /// Waits for the timed launches, and hands their times to the recorder.
    #[inline]
    fn finish_profiled(&mut self) -> Outcome {
        let Some(queue) = self.profiling.as_mut().filter(|queue| queue.in_flight() > 0) else { return Ok(()) };
        queue.finish()?;
        // The device's clock is not the host's. So a kernel starts at its enqueue plus the time that it waited, but no
        // earlier than the end of the kernel before it.
        let mut previous_end = None;
        for (event, work, enqueued) in self.awaiting_times.drain(..) {
            let time = |ticks| Duration::from_nanos((ticks as f64 * self.tick_nanoseconds).round() as u64);
            let [waited, duration] = event.ticks().unwrap_or_default().map(time);
            let dequeued = enqueued + waited.min(enqueued.elapsed());
            let start = dequeued.max(previous_end.unwrap_or(enqueued));
            previous_end = Some(start + duration);
            self.counters.recorder.record(Span { work, start, duration });
        }
        Ok(())
    }

    #[cfg(test)]
    pub fn in_flight(&self) -> usize {
        self.main.in_flight()
    }

    #[cfg(test)]
    pub fn has_staged(&self) -> bool {
        self.staging.is_some()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(staging) = self.staging.take().filter(|_| !driver_is_gone()) {
            staging.release(&mut self.main);
        }
    }
}
