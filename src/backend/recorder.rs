//! What a device did while it was being profiled.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::sync::lock;

/// What a row of a [`Profile`](crate::Profile) measures.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Activity {
    /// A kernel, timed by the device.
    Kernel,
    /// A copy between the host and the device.
    Transfer,
    /// Compiling a program, or loading it from the cache folder.
    Build,
}

#[derive(Debug, Clone)]
pub(crate) struct Work {
    pub activity: Activity,
    pub name: Arc<str>,
    pub bytes: u64,
    pub flops: u64,
}

impl Work {
    pub fn transfer(direction: &str, bytes: usize) -> Work {
        Work { activity: Activity::Transfer, name: direction.into(), bytes: bytes as u64, flops: 0 }
    }

    pub fn build(name: &str) -> Work {
        Work { activity: Activity::Build, name: name.into(), bytes: 0, flops: 0 }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Span {
    pub work: Work,
    pub start: Instant,
    pub duration: Duration,
}

/// Profiles may nest or overlap, so spans are kept until the last one ends.
#[derive(Debug, Default)]
pub(crate) struct Recorder {
    /// Changed only under the lock. Reading it is all that profiling costs when it is off.
    listeners: AtomicUsize,
    spans: Mutex<Vec<Span>>,
}

impl Recorder {
    pub fn is_on(&self) -> bool {
        self.listeners.load(Relaxed) > 0
    }

    /// Returns the mark to give to `stop`.
    pub fn start(&self) -> usize {
        let spans = lock(&self.spans);
        self.listeners.fetch_add(1, Relaxed);
        spans.len()
    }

    pub fn stop(&self, mark: usize) -> Vec<Span> {
        let mut spans = lock(&self.spans);
        if self.listeners.fetch_sub(1, Relaxed) == 1 {
            std::mem::take(&mut *spans).split_off(mark)
        } else {
            spans[mark..].to_vec()
        }
    }

    pub fn record(&self, span: Span) {
        let mut spans = lock(&self.spans);
        if self.is_on() {
            spans.push(span);
        }
    }

    /// Times the rest of the caller's scope by the host's clock.
    #[inline]
    pub fn time(&self, work: impl FnOnce() -> Work) -> Option<Stopwatch<'_>> {
        self.is_on().then(|| Stopwatch { recorder: self, work: work(), start: Instant::now() })
    }
}

pub(crate) struct Stopwatch<'a> {
    recorder: &'a Recorder,
    work: Work,
    start: Instant,
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        self.recorder.record(Span { duration: self.start.elapsed(), work: self.work.clone(), start: self.start });
    }
}
