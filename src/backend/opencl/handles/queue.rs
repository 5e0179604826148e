//! An in-order command queue.
//!
//! After a reset, AMD's runtime and Rusticl let `clFinish` and a blocking read succeed. Only an event's status tells
//! that the work was abandoned, so every wait looks at one.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use super::{Arg, Context, Event, KernelHandle, Memory, Outcome, Owned};
use crate::backend::opencl::loader::Raw;
use crate::backend::opencl::names::{CL_BLOCKING, CL_NON_BLOCKING, CL_QUEUE_PROFILING_ENABLE};
use crate::backend::opencl::system::driver_is_gone;

/// The work-items of one enqueue, in up to three dimensions.
#[derive(Clone, Copy)]
pub(in crate::backend::opencl) struct Range {
    pub dimensions: usize,
    pub offset: [usize; 3],
    pub global: [usize; 3],
    /// Always given: without it, PoCL compiles again for each global size.
    pub local: [usize; 3],
}

/// A place in the queue that the host can wait for, while the commands behind it keep the device busy.
struct Marker {
    event: Event,
    /// How many of the commands in flight are ahead of it.
    commands: usize,
    /// How many of the write sources belong to those.
    writes: usize,
}

pub(in crate::backend::opencl) struct Queue {
    handle: Owned,
    pub(super) context: Arc<Context>,
    timed: bool,
    /// The sources of writes that may not have happened yet.
    write_sources: Vec<Vec<u8>>,
    /// Commands that have not been seen to end.
    in_flight: usize,
    marker: Option<Marker>,
}

impl Queue {
    /// Only a timed queue asks for the events of its launches.
    pub fn new(context: &Arc<Context>, timed: bool) -> Outcome<Queue> {
        let api = context.api;
        let properties = if timed { CL_QUEUE_PROFILING_ENABLE } else { 0 };
        // SAFETY: the context is alive, and this is its device.
        let raw = unsafe { create!(api, clCreateCommandQueue(context.handle.raw, context.device.raw, properties)) }?;
        let handle = Owned { raw, release: api.clReleaseCommandQueue };
        Ok(Queue { handle, context: Arc::clone(context), timed, write_sources: Vec::new(), in_flight: 0, marker: None })
    }

    pub fn raw(&self) -> Raw {
        self.handle.raw
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// The commands in flight that no marker follows.
    pub fn unmarked(&self) -> usize {
        self.in_flight - self.marker.as_ref().map_or(0, |marker| marker.commands)
    }

    /// The caller answers for the kernel: it must stay inside the buffers that it is given.
    pub fn launch(&mut self, kernel: &KernelHandle, args: &[Arg<'_>], range: &Range) -> Outcome<Option<Event>> {
        let api = self.context.api;
        let queue = self.raw();
        let mut event = null_mut();
        let dimensions = range.dimensions.min(3) as u32;
        let global = range.global.as_ptr();
        let local = range.local.as_ptr();
        let offset = if range.offset == [0; 3] { null() } else { range.offset.as_ptr() };
        let wanted = if self.timed { &raw mut event } else { null_mut() };
        // SAFETY: each list holds `dimensions` sizes, and the kernel's lock is held. Its buffers are borrowed until
        // the call returns, and the driver keeps them from then on.
        kernel.with_arguments(args, |kernel| unsafe {
            call!(api, clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local, 0, null(), wanted))
        })?;
        self.in_flight += 1;
        Ok(Event::own(api, event))
    }

    /// Waits for earlier work, then reads.
    pub fn read(&mut self, memory: &Memory, offset: usize, into: &mut [u8]) -> Outcome {
        // SAFETY: the call blocks, so the borrow outlasts the write to it.
        let event = unsafe { self.enqueue_read(memory, CL_BLOCKING, offset, into.len(), into.as_mut_ptr().cast()) }?;
        event.as_ref().map_or(Ok(()), Event::check)?;
        self.seen_empty();
        Ok(())
    }

    /// Returns once the driver no longer needs `data`.
    pub fn write(&mut self, memory: &Memory, data: &[u8]) -> Outcome {
        // SAFETY: the call blocks, so the borrow outlasts the read from it.
        unsafe { self.enqueue_write(memory, CL_BLOCKING, 0, data.len(), data.as_ptr().cast()) }
    }

    /// Writes a copy of `data` in its turn, without waiting for earlier work.
    pub fn write_later(&mut self, memory: &Memory, data: &[u8]) -> Outcome {
        let copy = data.to_vec();
        let start = copy.as_ptr().cast();
        self.write_sources.push(copy);
        // SAFETY: the copy stays in `write_sources`, untouched, until the write has been seen to end.
        unsafe { self.enqueue_write(memory, CL_NON_BLOCKING, 0, data.len(), start) }
    }

    /// # Safety
    /// `into` must hold `bytes` bytes, and nothing else may use them until the read is complete.
    pub(super) unsafe fn enqueue_read(
        &mut self,
        memory: &Memory,
        blocking: u32,
        offset: usize,
        bytes: usize,
        into: *mut c_void,
    ) -> Outcome<Option<Event>> {
        let api = self.context.api;
        let queue = self.raw();
        let mut event = null_mut();
        self.in_flight += 1;
        // SAFETY: the caller answers for the host's side, and the driver checks the range within the buffer.
        unsafe {
            call!(api, clEnqueueReadBuffer(queue, memory.raw(), blocking, offset, bytes, into, 0, null(), &mut event))
        }?;
        Ok(Event::own(api, event))
    }

    /// # Safety
    /// `from` must hold `bytes` bytes, and nothing may change them until the write is complete.
    pub(super) unsafe fn enqueue_write(
        &mut self,
        memory: &Memory,
        blocking: u32,
        offset: usize,
        bytes: usize,
        from: *const c_void,
    ) -> Outcome {
        let api = self.context.api;
        let queue = self.raw();
        self.in_flight += 1;
        // SAFETY: the caller answers for the host's side, and the driver checks the range within the buffer.
        unsafe {
            call!(api, clEnqueueWriteBuffer(queue, memory.raw(), blocking, offset, bytes, from, 0, null(), null_mut()))
        }
    }

    /// Hands the queued commands to the device.
    pub fn flush(&mut self) -> Outcome {
        // SAFETY: the queue is alive.
        unsafe { call!(self.context.api, clFlush(self.raw())) }
    }

    pub fn finish(&mut self) -> Outcome {
        let marker = if self.in_flight > 0 { self.mark() } else { Ok(None) };
        // SAFETY: the queue is alive.
        unsafe { call!(self.context.api, clFinish(self.raw())) }?;
        marker?.as_ref().map_or(Ok(()), Event::check)?;
        self.seen_empty();
        Ok(())
    }

    /// Enqueues a marker, flushes, and waits for the marker before that one. Says whether there was one to wait for.
    pub fn advance_marker(&mut self) -> Outcome<bool> {
        let Some(event) = self.mark()? else { return self.finish().map(|()| true) };
        // The device needs the newer commands by the time that the wait ends.
        self.flush()?;
        if let Some(older) = &self.marker {
            older.event.wait()?;
            self.in_flight -= older.commands;
            self.write_sources.drain(..older.writes);
        }
        let newer = Marker { event, commands: self.in_flight, writes: self.write_sources.len() };
        Ok(self.marker.replace(newer).is_some())
    }

    /// An event that ends as the work ahead of it does.
    fn mark(&mut self) -> Outcome<Option<Event>> {
        let api = self.context.api;
        let mut event = null_mut();
        // SAFETY: the queue is alive, and the list is empty.
        unsafe { call!(api, clEnqueueMarkerWithWaitList(self.raw(), 0, null(), &mut event)) }?;
        Ok(Event::own(api, event))
    }

    fn seen_empty(&mut self) {
        self.in_flight = 0;
        self.marker = None;
        self.write_sources.clear();
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if driver_is_gone() || self.finish().is_err() {
            // The driver may yet read them.
            std::mem::forget(std::mem::take(&mut self.write_sources));
        }
    }
}
