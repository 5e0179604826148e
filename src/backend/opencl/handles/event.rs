//! How a command ended, and when it ran.

use std::ptr::null_mut;

use super::{Failure, Outcome, Owned, fixed};
use crate::backend::opencl::loader::{Api, Raw};
use crate::backend::opencl::names::*;

/// Stands in a [`Failure`] for the call, where a command was accepted and then not carried out.
pub(in crate::backend::opencl) const ABANDONED: &str = "queued work";

pub(in crate::backend::opencl) struct Event {
    handle: Owned,
    api: &'static Api,
}

impl Event {
    /// Takes over the reference that an enqueue gave, if it gave one.
    pub(super) fn own(api: &'static Api, raw: Raw) -> Option<Event> {
        (!raw.is_null()).then(|| Event { handle: Owned { raw, release: api.clReleaseEvent }, api })
    }

    /// Waits for the command, and fails if it was abandoned.
    pub(super) fn wait(&self) -> Outcome {
        // SAFETY: the list holds one event, which is alive.
        unsafe { call!(self.api, clWaitForEvents(1, &self.handle.raw)) }?;
        self.check()
    }

    /// Fails if the command, which has been waited for, was abandoned.
    pub(super) fn check(&self) -> Outcome {
        // SAFETY: the event is alive, and `fixed` passes space for `size` bytes.
        let code: cl_int = fixed(|size, space| unsafe {
            call!(self.api, clGetEventInfo(self.handle.raw, CL_EVENT_COMMAND_EXECUTION_STATUS, size, space, null_mut()))
        })?;
        if code < 0 { Err(Failure { call: ABANDONED, code }) } else { Ok(()) }
    }

    /// How long the command waited and how long it ran, in the driver's ticks. It must be complete, on a timed queue.
    pub fn ticks(&self) -> Outcome<[u64; 2]> {
        let time = |what| {
            // SAFETY: the event is alive, and `fixed` passes space for `size` bytes.
            fixed::<u64>(|size, space| unsafe {
                call!(self.api, clGetEventProfilingInfo(self.handle.raw, what, size, space, null_mut()))
            })
        };
        let start = time(CL_PROFILING_COMMAND_START)?;
        Ok([
            start.saturating_sub(time(CL_PROFILING_COMMAND_QUEUED)?),
            time(CL_PROFILING_COMMAND_END)?.saturating_sub(start),
        ])
    }
}
