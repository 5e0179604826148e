//! The suite's allocator: the system's, which also measures a thread's memory and can refuse a large request.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicIsize, Ordering::SeqCst};

/// Smaller requests are for scratch of a bounded size, and are never refused.
const LARGE: usize = 5 << 20;

/// So many large requests pass, and the next is refused. Below zero, all pass.
static PASSING: AtomicIsize = AtomicIsize::new(-1);

/// The bytes that one thread has allocated, less those that it has freed.
#[derive(Clone, Copy)]
pub struct Usage {
    pub held: i64,
    pub peak: u64,
}

const NOTHING: Usage = Usage { held: 0, peak: 0 };

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(NOTHING) };
}

/// What `work` allocates on this thread.
pub fn measure(work: impl FnOnce()) -> Usage {
    USAGE.set(NOTHING);
    work();
    USAGE.get()
}

/// Runs `work`, and refuses the large request that follows the first `passing`. Also says whether there was one.
///
/// It counts the requests of every thread, so the test needs a process of its own.
pub fn refusing_after<T>(passing: isize, work: impl FnOnce() -> T) -> (T, bool) {
    PASSING.store(passing, SeqCst);
    let result = work();
    (result, PASSING.swap(-1, SeqCst) < 0)
}

fn note(change: i64) {
    let usage = USAGE.get();
    let held = usage.held.saturating_add(change);
    USAGE.set(Usage { held, peak: usage.peak.max(held.max(0) as u64) });
}

/// Records a request, and says whether to grant it.
fn admits(layout: Layout) -> bool {
    note(layout.size() as i64);
    layout.size() < LARGE || PASSING.fetch_sub(1, SeqCst) != 0
}

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

// SAFETY: it is the system's allocator, but for giving null, which any allocator may.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that it needs.
        if admits(layout) { unsafe { System.alloc(layout) } } else { null_mut() }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        if admits(layout) { unsafe { System.alloc_zeroed(layout) } } else { null_mut() }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        note(-(layout.size() as i64));
        // SAFETY: the pointer came from it.
        unsafe { System.dealloc(pointer, layout) }
    }
}
