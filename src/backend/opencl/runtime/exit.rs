//! Drains the queues before the process ends.
//!
//! A driver that is still compiling or running a kernel crashes once `exit` destroys its statics. An `atexit` handler
//! is too late for that, but the exiting thread's thread-local destructors run first. So every thread that opens a
//! device or gives it work waits for that device as it ends.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::{Runtime, Stream};
use crate::sync::lock_within;

/// A thread that keeps a stream for longer is waiting for the device itself, and will drain it as it ends. If the
/// driver never answers it, as when a remote server has died, the process must still be able to exit.
const PATIENCE: Duration = Duration::from_secs(2);

struct Drain(RefCell<Vec<Weak<Mutex<Stream>>>>);

thread_local! {
    static DRAIN: Drain = const { Drain(RefCell::new(Vec::new())) };
}

impl Drop for Drain {
    fn drop(&mut self) {
        for stream in self.0.get_mut().iter().filter_map(Weak::upgrade) {
            // There is nobody left to tell of a failure. A lost device fails again for whoever uses it next.
            let _ = lock_within(&stream, PATIENCE).map(|mut stream| stream.finish());
        }
    }
}

/// Windows runs thread-local destructors under its loader lock, which a driver needs to start or end a thread of its
/// own. It also stops the driver's threads before any static is destroyed, so there is nothing to wait for.
pub(super) fn may_wait_on(os: &str) -> bool {
    os != "windows"
}

impl Runtime {
    /// Returns false if the thread is already ending, so that its caller must wait for its own work.
    pub fn drain_when_this_thread_ends(&self) -> bool {
        let enrol = |drain: &Drain| {
            let mut streams = drain.0.borrow_mut();
            if !streams.iter().any(|stream| stream.as_ptr() == Arc::as_ptr(&self.stream)) {
                streams.retain(|stream| stream.strong_count() > 0);
                streams.push(Arc::downgrade(&self.stream));
            }
        };
        !self.drains || DRAIN.try_with(enrol).is_ok()
    }
}
