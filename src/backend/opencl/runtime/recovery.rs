//! What happens when a driver call fails: make room and try once more, or give the device up for lost.

use std::fmt::Display;

use super::Runtime;
use crate::backend::opencl::handles::{ABANDONED, Failure, Outcome};
use crate::backend::opencl::names::*;
use crate::sync::lock;
use crate::{Error, Result};

/// What NVIDIA's driver returns after a kernel has faulted.
const NVIDIA_FAULT: i32 = -9999;

/// Whether the failure says that work already accepted has been abandoned.
fn means_lost(Failure { call, code }: Failure) -> bool {
    call == ABANDONED
        || matches!(
            code,
            CL_DEVICE_NOT_AVAILABLE
                | CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
                | CL_INVALID_COMMAND_QUEUE
                | CL_CONTEXT_TERMINATED_KHR
                | NVIDIA_FAULT
        )
}

fn means_full(code: i32) -> bool {
    matches!(code, CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_RESOURCES | CL_OUT_OF_HOST_MEMORY)
}

impl Runtime {
    pub fn check_alive(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Runs driver calls that are safe to repeat after a failure, and that need `bytes` of device memory.
    ///
    /// Many drivers allocate a buffer at its first use, so any call can be the one that runs out.
    #[inline]
    pub(super) fn attempt<T>(&self, bytes: usize, mut calls: impl FnMut() -> Outcome<T>) -> Result<T> {
        self.check_alive()?;
        calls().or_else(|failure| self.retry(bytes, failure, calls))
    }

    #[cold]
    fn retry<T>(&self, bytes: usize, failure: Failure, mut calls: impl FnMut() -> Outcome<T>) -> Result<T> {
        self.check_after(failure)?;
        if !means_full(failure.code) {
            return Err(failure.into());
        }
        log::warn!("{failure} on {}; freeing idle buffers and trying again", self.info.name);
        self.pool.empty();
        calls().or_else(|failure| {
            self.check_after(failure)?;
            // From a launch, "out of resources" is as likely to mean registers or local memory.
            let memory = failure.code != CL_OUT_OF_RESOURCES || failure.call == "clCreateBuffer";
            if bytes > 0 && memory && means_full(failure.code) {
                let in_use = self.pool.usage().in_use;
                let detail = format!("{failure}, with {in_use} bytes in use here; other programs may hold the rest");
                return Err(self.pool.out_of_memory(bytes, detail));
            }
            Err(failure.into())
        })
    }

    /// Waits for the queue after a failure, and returns an error if the device turns out to be lost.
    ///
    /// "Out of resources" is also what several drivers say after a reset. The difference is that it then never ends.
    #[cold]
    pub(super) fn check_after(&self, failure: Failure) -> Result<()> {
        let fatal = if means_lost(failure) {
            Some(failure)
        } else {
            let finished = lock(&self.stream).finish();
            finished.err().filter(|&failure| means_lost(failure) || failure.code != CL_OUT_OF_HOST_MEMORY)
        };
        fatal.map_or_else(|| self.check_alive(), |failure| Err(self.give_up(failure)))
    }

    /// Makes every later call fail. The first cause is the one that they give.
    #[cold]
    pub(super) fn give_up(&self, cause: impl Display) -> Error {
        log::error!("{} is lost: {cause}", self.info.name);
        let detail = format!("{cause}; restart the program to use it again");
        self.lost.get_or_init(|| Error::DeviceLost { device: self.info.label(), detail }).clone()
    }
}
