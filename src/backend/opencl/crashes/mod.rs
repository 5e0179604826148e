//! Leaves a record on disk when a driver's compiler crashes the process, so that the next run can avoid that program.
//!
//! The record is written by a handler of the crash itself. So Ctrl-C, a kill or an exit during a build leaves nothing,
//! and nor does a build that is merely in progress. The handler then passes the fault on to whoever had it before.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::path::Path;
use std::sync::Mutex;

use crate::sync::lock;
#[cfg(unix)]
use unix as handler;
#[cfg(windows)]
use windows as handler;

/// A record has one of these bytes for each crash. This one is for a crash on the thread of the build.
const CERTAIN: u8 = b'!';
/// For a crash on a thread that was building nothing: a worker of the driver's, or something unrelated.
const SUSPECTED: u8 = b'?';

struct Build {
    thread: usize,
    record: handler::Record,
    /// What this build has added to its record. Some runtimes fault often, and recover.
    marked: Option<u8>,
}

/// The builds in progress: at most one for each thread.
static BUILDS: Mutex<Vec<Build>> = Mutex::new(Vec::new());

/// Whether a record with these contents rules its program out: one certain crash, or two suspected ones.
pub(super) fn is_conclusive(record: &[u8]) -> bool {
    record.contains(&CERTAIN) || record.iter().filter(|&&mark| mark == SUSPECTED).count() >= 2
}

/// Runs `build`, and adds to the file `record` if the process crashes meanwhile. A build that ends deletes the file.
pub(super) fn watching<T>(record: &Path, build: impl FnOnce() -> T) -> T {
    struct Leave<'a>(&'a Path);
    impl Drop for Leave<'_> {
        fn drop(&mut self) {
            lock(&BUILDS).retain(|build| build.thread != handler::this_thread());
            let _ = std::fs::remove_file(self.0);
        }
    }
    let mut builds = lock(&BUILDS);
    handler::install();
    builds.push(Build { thread: handler::this_thread(), record: handler::Record::at(record), marked: None });
    drop(builds);
    let _leave = Leave(record);
    build()
}

/// This runs in a signal handler, so it neither waits nor allocates.
fn record_crash() {
    let Ok(mut builds) = BUILDS.try_lock() else { return };
    let thread = handler::this_thread();
    let mark = if builds.iter().any(|build| build.thread == thread) { CERTAIN } else { SUSPECTED };
    for build in builds.iter_mut().filter(|build| build.thread == thread || mark == SUSPECTED) {
        if build.marked.is_none_or(|marked| marked == SUSPECTED && mark == CERTAIN) {
            build.record.append(mark);
            build.marked = Some(mark);
        }
    }
}
