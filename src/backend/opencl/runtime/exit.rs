//! Keeps the driver idle while the process ends.
//!
//! A driver that is still compiling, or running a kernel, crashes once `exit` destroys its statics. So the thread that
//! exits first holds the other threads back, and waits for every build and every queue. It hears of the exit in two ways:
//!
//! - The exiting thread's thread-local destructors run before any static's. The main thread is given one as the
//!   program loads.
//! - An `atexit` handler serves any other thread. It runs only before the destructors of statics that are older than
//!   itself, and a compiler makes new ones as it goes. So it is registered again around each build, and many
//!   times during the first, which makes most of them.
//!
//! Besides, every thread that gives a device work waits for that work as it ends.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, Weak};
use std::time::{Duration, Instant};

use super::{Runtime, Stream};
use crate::backend::opencl::system;
use crate::sync::{lock, lock_within};

/// How long a thread that ends waits for another to let go of a stream. That one is waiting for the device itself. If
/// the driver never answers it, as when a remote server has died, this thread must still be able to end.
const THREAD_PATIENCE: Duration = Duration::from_secs(2);
/// The same for the exit, and then how long the exit waits for builds.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);
const BUILD_PATIENCE: Duration = Duration::from_secs(60);
/// If the process has not ended so long after its driver fell idle, it may be joining a thread that is held back.
const LONGEST_HOLD: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(1);
/// During the first build from source, and for a while after, the handler is registered this often. PoCL may compile
/// more at the first launch.
const REGISTERING_PERIOD: Duration = Duration::from_millis(2);
const AFTER_THE_FIRST_BUILD: Duration = Duration::from_secs(4);
/// Each takes 32 bytes. A compiler has made its statics long before.
const MOST_HANDLERS: u32 = 1 << 14;

type Streams = Vec<Weak<Mutex<Stream>>>;

/// Those of all open devices.
static STREAMS: Mutex<Streams> = Mutex::new(Vec::new());
/// The process that opened them. A child of `fork` has none of the driver's threads, and so nothing to wait for.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// How many threads are in the driver's compiler.
static COMPILING: AtomicU32 = AtomicU32::new(0);
/// Set once the exit has begun. Its content is set once the driver is idle.
static EXIT: OnceLock<OnceLock<Instant>> = OnceLock::new();

thread_local! {
    static DRAIN: Drain = const { Drain(RefCell::new(Vec::new())) };
    static MAIN_THREAD: MainThread = const { MainThread };
    /// Whether the exit waits for this thread, or is this thread. It is then never held back.
    static IS_EXEMPT: Cell<bool> = const { Cell::new(false) };
}

/// The streams that a thread has used.
struct Drain(RefCell<Streams>);

impl Drop for Drain {
    fn drop(&mut self) {
        finish(self.0.get_mut(), THREAD_PATIENCE);
    }
}

struct MainThread;

impl Drop for MainThread {
    fn drop(&mut self) {
        before_exit();
    }
}

#[cfg(any(target_os = "linux", target_os = "android"))]
#[allow(unsafe_code, reason = "the function only touches a thread-local, which needs nothing of Rust's runtime")]
#[unsafe(link_section = ".init_array")]
#[used]
static ON_LOAD: extern "C" fn() = watch_the_main_thread;

#[cfg_attr(not(any(target_os = "linux", target_os = "android")), allow(dead_code))]
extern "C" fn watch_the_main_thread() {
    // Any thread may load a shared library.
    if system::is_main_thread() {
        MAIN_THREAD.with(|_| ());
    }
}

extern "C" fn before_exit() {
    if OWNER.load(SeqCst) != std::process::id() || EXIT.set(OnceLock::new()).is_err() {
        return;
    }
    IS_EXEMPT.set(true);
    let started = Instant::now();
    while COMPILING.load(SeqCst) > 0 && started.elapsed() < BUILD_PATIENCE {
        std::thread::sleep(POLL);
    }
    let streams = lock(&STREAMS).clone();
    finish(&streams, EXIT_PATIENCE);
    EXIT.get().map(|idle_since| idle_since.set(Instant::now()));
}

fn finish(streams: &Streams, patience: Duration) {
    for stream in streams.iter().filter_map(Weak::upgrade) {
        // There is nobody left to tell of a failure. A lost device fails again for whoever uses it next.
        let _ = lock_within(&stream, patience).map(|mut stream| stream.finish());
    }
}

pub(super) fn has_begun() -> bool {
    EXIT.get().is_some()
}

/// Whether this thread must stay out of the driver.
fn is_held_back() -> bool {
    let is_holding = |idle_since: &OnceLock<Instant>| idle_since.get().is_none_or(|time| time.elapsed() < LONGEST_HOLD);
    EXIT.get().is_some_and(is_holding) && !IS_EXEMPT.get()
}

/// False once there are too many.
fn register_handler() -> bool {
    static REGISTERED: AtomicU32 = AtomicU32::new(0);
    let has_room =
        REGISTERED.fetch_update(SeqCst, SeqCst, |count| (count < MOST_HANDLERS).then_some(count + 1)).is_ok();
    if has_room {
        system::at_exit(before_exit);
    }
    has_room
}

/// Call it as a build from source begins. For the first, it keeps the handler younger than the compiler's statics.
pub(super) fn follow_first_build() {
    static FIRST: Once = Once::new();
    let register_often = || {
        let mut ended = None;
        while ended.is_none_or(|time: Instant| time.elapsed() < AFTER_THE_FIRST_BUILD)
            && !has_begun()
            && register_handler()
        {
            std::thread::sleep(REGISTERING_PERIOD);
            ended = ended.or_else(|| (COMPILING.load(SeqCst) == 0).then(Instant::now));
        }
    };
    if may_wait_on(std::env::consts::OS) {
        // With no thread, the handler is only as young as the start of each build.
        FIRST.call_once(|| drop(std::thread::Builder::new().name("cltensor exit".into()).spawn(register_often)));
    }
}

/// While it lasts, the process does not begin to destroy the driver.
pub(super) struct InCompiler {
    was_exempt: bool,
}

pub(super) fn enter_compiler() -> InCompiler {
    // The count goes up first, so that either the exit sees it or this thread sees the exit.
    COMPILING.fetch_add(1, SeqCst);
    while is_held_back() {
        COMPILING.fetch_sub(1, SeqCst);
        std::thread::sleep(10 * POLL);
        COMPILING.fetch_add(1, SeqCst);
    }
    register_handler();
    InCompiler { was_exempt: IS_EXEMPT.replace(true) }
}

impl Drop for InCompiler {
    fn drop(&mut self) {
        register_handler();
        IS_EXEMPT.set(self.was_exempt);
        COMPILING.fetch_sub(1, SeqCst);
    }
}

/// Windows runs thread-local destructors under its loader lock, which a driver needs to start or end a thread of its
/// own. It also stops the driver's threads before any static is destroyed, so there is nothing to wait for.
pub(super) fn may_wait_on(os: &str) -> bool {
    os != "windows"
}

/// Has the exit wait for this stream.
pub(super) fn enrol(stream: &Arc<Mutex<Stream>>) {
    OWNER.store(std::process::id(), SeqCst);
    add(&mut lock(&STREAMS), stream);
    register_handler();
}

fn add(streams: &mut Streams, stream: &Arc<Mutex<Stream>>) {
    if !streams.iter().any(|known| known.as_ptr() == Arc::as_ptr(stream)) {
        streams.retain(|known| known.strong_count() > 0);
        streams.push(Arc::downgrade(stream));
    }
}

impl Runtime {
    /// Returns false if the thread is already ending, so that its caller must wait for its own work.
    pub fn drain_when_this_thread_ends(&self) -> bool {
        !self.drains || DRAIN.try_with(|drain| add(&mut drain.0.borrow_mut(), &self.stream)).is_ok()
    }

    /// Locks the stream for a new command, unless another thread is ending the process.
    pub(super) fn stream_for_work(&self) -> MutexGuard<'_, Stream> {
        loop {
            let stream = lock(&self.stream);
            if !is_held_back() {
                return stream;
            }
            drop(stream);
            std::thread::sleep(10 * POLL);
        }
    }
}
