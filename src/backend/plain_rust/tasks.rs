//! Spreads work over threads. Nothing else in this backend may wait for rayon.
//!
//! A rayon worker that waits runs other tasks of its pool meanwhile. In the caller's pool, one of those could block on a
//! lock that the caller holds, or every worker could be blocked on it already. So the work goes to a pool of our own,
//! whose tasks take no such lock, and the caller's thread runs nothing else until it is done.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytemuck::{Pod, cast_slice_mut};
use rayon::{ThreadPool, ThreadPoolBuilder, Yield};

use crate::sync::lock;
use crate::{Error, Result};

thread_local! {
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
    static IS_LINGERING: Cell<bool> = const { Cell::new(false) };
}

/// Longer than the gaps between a token's products.
const LINGER: Duration = Duration::from_micros(200);

/// As many as the caller's rayon pool has, so that `RAYON_NUM_THREADS` and `ThreadPool::install` set it.
pub(super) fn threads() -> usize {
    rayon::current_num_threads()
}

/// Runs both, at the same time if a thread is free.
pub(super) fn join<A: Send, B: Send>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B + Send) -> (A, B) {
    let mut first = Some(first);
    let mut second = Some(second);
    let mut a = None;
    let mut b = None;
    both(&mut || a = first.take().map(|first| first()), &mut || b = second.take().map(|second| second()));
    a.zip(b).expect("both have run")
}

/// Calls `task` with the number and the elements of each chunk of `len`, in parallel.
pub(super) fn for_each_chunk<T: Pod>(output: &mut [T], len: usize, task: impl Fn(usize, &mut [T]) + Sync) {
    chunks(cast_slice_mut(output), len * size_of::<T>(), 0, &|number, chunk| task(number, cast_slice_mut(chunk)));
}

/// Calls `task` with each item, in parallel, where the whole takes about as long as waking a thread and comes often.
///
/// The caller takes items too, and its helpers stay awake for [`LINGER`] afterwards. `task` must spread no work itself.
pub(super) fn for_each_brief<T>(items: impl ExactSizeIterator<Item = T> + Send, task: impl Fn(T) + Sync) {
    let helpers = items.len().min(threads()).saturating_sub(1);
    let items = Mutex::new(items);
    let work = || std::iter::from_fn(|| lock(&items).next()).for_each(&task);
    // A rayon worker would run its pool's tasks while it waited for the helpers.
    let may_take_part = helpers > 0 && rayon::current_thread_index().is_none();
    match may_take_part.then(|| pool(threads() - 1)).flatten() {
        Some(pool) => with_helpers(&pool, helpers, &work),
        None => for_each_stretch(helpers + 1, 1, &|_| work()),
    }
}

/// Calls `work` on this thread and on `helpers` others.
fn with_helpers(pool: &ThreadPool, helpers: usize, work: &(dyn Fn() + Sync)) {
    let finished = AtomicUsize::new(0);
    pool.in_place_scope(|scope| {
        for _ in 0..helpers {
            scope.spawn(|_| {
                work();
                if !IS_LINGERING.get() {
                    rayon::spawn(linger);
                }
                finished.fetch_add(1, Relaxed);
            });
        }
        work();
        // The end of the scope would put this thread to sleep.
        let start = Instant::now();
        while finished.load(Relaxed) < helpers && start.elapsed() < LINGER {
            std::thread::yield_now();
        }
    });
}

/// Keeps a worker looking for tasks, until there has been none for [`LINGER`].
fn linger() {
    if IS_LINGERING.replace(true) {
        return;
    }
    let mut idle_since = Instant::now();
    while idle_since.elapsed() < LINGER {
        match rayon::yield_now() {
            Some(Yield::Executed) => idle_since = Instant::now(),
            _ => std::thread::yield_now(),
        }
    }
    IS_LINGERING.set(false);
}

/// Calls `task` with stretches of at most `len` of the numbers below `count`, in parallel.
pub(super) fn for_each_stretch(count: usize, len: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
    fn halve(numbers: Range<usize>, len: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
        if numbers.len() <= len {
            return task(numbers);
        }
        let middle = numbers.start.midpoint(numbers.end);
        both(&mut || halve(numbers.start..middle, len, task), &mut || halve(middle..numbers.end, len, task));
    }
    halve(0..count, len, task);
}

/// Calls `work` once, and tells it whether it may use rayon. It may unless the system has refused a thread.
pub(super) fn with_pool(work: &mut (dyn FnMut(bool) + Send)) {
    if IS_OURS.get() {
        return work(true);
    }
    let ran = match (pool(threads()), rayon::current_thread_index()) {
        (None, _) => None,
        (Some(pool), None) => return pool.install(|| work(true)),
        // `install` would keep a worker of another pool busy with that pool's tasks. A plain thread only waits.
        (Some(pool), Some(_)) => std::thread::scope(|scope| {
            let waiter = std::thread::Builder::new().spawn_scoped(scope, || pool.install(|| work(true)));
            waiter.ok()?.join().map_err(std::panic::resume_unwind).ok()
        }),
    };
    ran.unwrap_or_else(|| work(false));
}

fn pool(threads: usize) -> Option<Arc<ThreadPool>> {
    static BY_SIZE: Mutex<BTreeMap<usize, Arc<ThreadPool>>> = Mutex::new(BTreeMap::new());
    let mut pools = lock(&BY_SIZE);
    if let Some(pool) = pools.get(&threads) {
        return Some(pool.clone());
    }
    let builder = ThreadPoolBuilder::new().num_threads(threads).thread_name(|index| format!("cltensor-{index}"));
    let pool = Arc::new(builder.start_handler(|_| IS_OURS.set(true)).build().ok()?);
    Some(pools.entry(threads).or_insert(pool).clone())
}

// These two take trait objects, because rayon's code is compiled anew for each type of closure.
fn both(first: &mut (dyn FnMut() + Send), second: &mut (dyn FnMut() + Send)) {
    with_pool(&mut |parallel| {
        if parallel {
            rayon::join(&mut *first, &mut *second);
        } else {
            first();
            second();
        }
    });
}

fn chunks(output: &mut [u8], len: usize, first: usize, task: &(dyn Fn(usize, &mut [u8]) + Sync)) {
    match output.len().div_ceil(len) {
        0 => {}
        1 => task(first, output),
        count => {
            let (front, back) = output.split_at_mut(count / 2 * len);
            both(&mut || chunks(front, len, first, task), &mut || chunks(back, len, first + count / 2, task));
        }
    }
}

/// `for_each_chunk`, for tasks that can fail. It gives one of their errors, and starts no task after that.
pub(super) fn try_for_each_chunk<T: Pod>(
    output: &mut [T],
    len: usize,
    task: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    let failure = OnceLock::new();
    for_each_chunk(output, len, |number, chunk| unless_failed(&failure, || task(number, chunk)));
    failure.into_inner().map_or(Ok(()), Err)
}

/// The same for tasks that know their part by their number alone. There is at least one.
pub(super) fn try_for_each_number(count: usize, task: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let failure = OnceLock::new();
    for_each_stretch(count, 1, &|numbers| unless_failed(&failure, || task(numbers.start)));
    failure.into_inner().map_or(Ok(()), Err)
}

fn unless_failed(failure: &OnceLock<Error>, task: impl FnOnce() -> Result<()>) {
    if failure.get().is_none()
        && let Err(error) = task()
    {
        failure.get_or_init(|| error);
    }
}
