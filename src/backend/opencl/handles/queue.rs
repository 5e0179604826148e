//! An in-order command queue.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::Duration;

use super::{Answer, Arg, Context, KernelHandle, Memory, Outcome, Owned};
use crate::backend::opencl::loader::{Api, Raw};
use crate::backend::opencl::names::{
    CL_BLOCKING, CL_NON_BLOCKING, CL_PROFILING_COMMAND_END, CL_PROFILING_COMMAND_QUEUED, CL_PROFILING_COMMAND_START,
    CL_QUEUE_PROFILING_ENABLE,
};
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

pub(in crate::backend::opencl) struct Queue {
    handle: Owned,
    pub(super) context: Arc<Context>,
    timed: bool,
    /// The sources of writes that may not have happened yet.
    lent: Vec<Vec<u8>>,
    /// Commands since the queue was last seen empty.
    in_flight: usize,
}

impl Queue {
    /// Only a timed queue asks for events.
    pub fn new(context: &Arc<Context>, timed: bool) -> Outcome<Queue> {
        let (api, properties) = (context.api, if timed { CL_QUEUE_PROFILING_ENABLE } else { 0 });
        // SAFETY: the context is alive, and this is its device.
        let raw = unsafe { create!(api, clCreateCommandQueue(context.handle.raw, context.device.raw, properties)) }?;
        let handle = Owned { raw, release: api.clReleaseCommandQueue };
        Ok(Queue { handle, context: Arc::clone(context), timed, lent: Vec::new(), in_flight: 0 })
    }

    pub fn raw(&self) -> Raw {
        self.handle.raw
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// The caller answers for the kernel: it must stay inside the buffers that it is given.
    pub fn launch(&mut self, kernel: &KernelHandle, args: &[Arg<'_>], range: &Range) -> Outcome<Option<Event>> {
        let (api, queue, mut event) = (self.context.api, self.raw(), null_mut());
        let (dimensions, global, local) = (range.dimensions.min(3) as u32, range.global.as_ptr(), range.local.as_ptr());
        let offset = if range.offset == [0; 3] { null() } else { range.offset.as_ptr() };
        let wanted = if self.timed { &raw mut event } else { null_mut() };
        let kernel = kernel.bind(args)?;
        // SAFETY: each list holds `dimensions` sizes, and the kernel's lock is held. Its buffers are borrowed until
        // the call returns, and the driver keeps them from then on.
        unsafe {
            call!(api, clEnqueueNDRangeKernel(queue, kernel.raw, dimensions, offset, global, local, 0, null(), wanted))
        }?;
        self.in_flight += 1;
        Ok((!event.is_null()).then(|| Event { handle: Owned { raw: event, release: api.clReleaseEvent }, api }))
    }

    /// Waits for earlier work, then reads.
    pub fn read(&mut self, memory: &Memory, offset: usize, into: &mut [u8]) -> Outcome {
        // SAFETY: the call blocks, so the borrow outlasts the write to it.
        unsafe { self.enqueue_read(memory, CL_BLOCKING, offset, into.len(), into.as_mut_ptr().cast()) }?;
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
        self.lent.push(copy);
        // SAFETY: the copy stays in `lent`, untouched, until the queue has been seen empty.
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
    ) -> Outcome {
        let (api, queue) = (self.context.api, self.raw());
        self.in_flight += 1;
        // SAFETY: the caller answers for the host's side, and the driver checks the range within the buffer.
        unsafe {
            call!(api, clEnqueueReadBuffer(queue, memory.raw(), blocking, offset, bytes, into, 0, null(), null_mut()))
        }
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
        let (api, queue) = (self.context.api, self.raw());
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
        // SAFETY: the queue is alive.
        unsafe { call!(self.context.api, clFinish(self.raw())) }?;
        self.seen_empty();
        Ok(())
    }

    fn seen_empty(&mut self) {
        self.in_flight = 0;
        self.lent.clear();
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if driver_is_gone() || self.finish().is_err() {
            // The driver may yet read them.
            std::mem::forget(std::mem::take(&mut self.lent));
        }
    }
}

/// A command on a timed queue.
pub(in crate::backend::opencl) struct Event {
    handle: Owned,
    api: &'static Api,
}

impl Event {
    /// How long the command waited, and how long it ran. It must be complete.
    pub fn times(&self) -> Outcome<(Duration, Duration)> {
        let time = |what| {
            // SAFETY: the event is alive, and `Answer::to` passes space for `size` bytes.
            Answer::to(|size, space, used| unsafe {
                call!(self.api, clGetEventProfilingInfo(self.handle.raw, what, size, space, used))
            })
        };
        let between = |from, to| Ok(Duration::from_nanos(time(to)?.number().saturating_sub(time(from)?.number())));
        let waited = between(CL_PROFILING_COMMAND_QUEUED, CL_PROFILING_COMMAND_START)?;
        Ok((waited, between(CL_PROFILING_COMMAND_START, CL_PROFILING_COMMAND_END)?))
    }
}
