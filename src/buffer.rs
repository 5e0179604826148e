//! Buffers, and the pool that they return to.
//!
//! A fresh buffer costs about ten times as much as a launch. Reuse needs no waiting, because each device runs its
//! work in order: whatever still reads a returned buffer is ahead of whatever writes it next.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use crate::sync::lock;
use crate::{DeviceInfo, Error, Result};

/// A backend's own handle to its memory. Dropping it frees the memory.
type Allocation = Box<dyn Any + Send + Sync>;

const MIN_CAPACITY: usize = 256;
/// Idle memory may reach the larger of this and the peak in use, and never more than half of the device.
const IDLE_BYTES_ALWAYS_ALLOWED: u64 = 256 << 20;
/// Drivers keep state for each buffer, however small.
const MAX_IDLE_COUNT: usize = 4096;

/// Device memory that goes back to its pool when dropped.
pub(crate) struct Buffer {
    allocation: Option<Allocation>,
    capacity: usize,
    pool: Arc<Pool>,
}

impl Buffer {
    /// The handle that the backend made for this buffer.
    pub fn block<T: Any>(&self) -> &T {
        self.allocation
            .as_ref()
            .and_then(|allocation| allocation.downcast_ref())
            .expect("a buffer stays with its own backend")
    }

    /// The size in bytes, which is at least what was asked for.
    pub fn capacity(&self) -> usize {
        self.capacity
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(allocation) = self.allocation.take() {
            self.pool.give_back(allocation, self.capacity);
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Usage {
    /// How many allocations the backend has made.
    pub allocations: u64,
    /// The bytes in live buffers.
    pub in_use: u64,
    /// The bytes in idle allocations.
    pub cached: u64,
    /// The highest that `in_use` has been.
    pub peak: u64,
}

/// An allocation that waits in the pool.
struct Idle {
    allocation: Allocation,
    /// The pool's clock when it came back.
    since: u64,
}

#[derive(Default)]
struct State {
    /// By capacity, and oldest first.
    idle: BTreeMap<usize, VecDeque<Idle>>,
    idle_count: usize,
    /// Counts the returns to the pool.
    clock: u64,
    usage: Usage,
}

impl State {
    fn reuse(&mut self, capacity: usize) -> Option<Allocation> {
        let Idle { allocation, .. } = self.idle.get_mut(&capacity)?.pop_back()?;
        self.idle_count -= 1;
        self.usage.cached -= capacity as u64;
        Some(allocation)
    }

    /// Removes the allocations that have been idle longest, for the caller to drop once it has let go of the lock.
    fn evict_down_to(&mut self, bytes: u64) -> Vec<Allocation> {
        let mut evicted = Vec::new();
        while self.usage.cached > bytes || self.idle_count > MAX_IDLE_COUNT {
            let idle_since = |queue: &VecDeque<Idle>| queue.front().map_or(u64::MAX, |idle| idle.since);
            let Some((&capacity, queue)) = self.idle.iter_mut().min_by_key(|(_, queue)| idle_since(queue)) else {
                break;
            };
            evicted.extend(queue.pop_front().map(|idle| idle.allocation));
            self.idle_count -= 1;
            self.usage.cached -= capacity as u64;
        }
        evicted
    }
}

pub(crate) struct Pool {
    device: String,
    memory: u64,
    max_allocation: u64,
    /// The most idle bytes, however high the peak has been.
    max_idle: u64,
    /// Every buffer is new and of the size asked for, so that a simulator sees each overrun and each unwritten byte.
    /// Idle ones are kept all the same: Oclgrind would confuse a new buffer with a freed one whose number it got.
    never_reuses: bool,
    state: Mutex<State>,
}

impl Pool {
    /// `max_idle` is the user's cap on idle bytes, if there is one.
    pub fn new(info: &DeviceInfo, max_idle: Option<u64>) -> Arc<Pool> {
        Arc::new(Pool {
            device: info.label(),
            memory: info.global_memory,
            max_allocation: info.max_allocation,
            max_idle: max_idle.unwrap_or(u64::MAX).min(info.global_memory / 2),
            never_reuses: info.is_simulator(),
            state: Mutex::default(),
        })
    }

    /// A buffer of at least `bytes` bytes. When none is idle, `create` makes an allocation of the capacity it is given.
    ///
    /// A request past the device's limits is refused here, because some drivers abort or hang instead.
    pub fn take<T: Any + Send + Sync>(
        self: &Arc<Pool>,
        bytes: usize,
        create: impl FnOnce(usize) -> Result<T>,
    ) -> Result<Buffer> {
        let mut state = lock(&self.state);
        let capacity = self.capacity_for(bytes, state.usage.in_use)?;
        state.usage.in_use += capacity as u64;
        let idle = if self.never_reuses { None } else { state.reuse(capacity) };
        let allocation = match idle {
            Some(allocation) => allocation,
            None => {
                let room = self.memory - state.usage.in_use;
                let evicted = state.evict_down_to(room);
                // The driver frees and allocates outside the lock, since either can be slow.
                drop(state);
                drop(evicted);
                log::trace!("allocating {capacity} bytes");
                let created = create(capacity);
                state = lock(&self.state);
                let allocation = created.inspect_err(|_| state.usage.in_use -= capacity as u64)?;
                state.usage.allocations += 1;
                Box::new(allocation)
            }
        };
        state.usage.peak = state.usage.peak.max(state.usage.in_use);
        Ok(Buffer { allocation: Some(allocation), capacity, pool: Arc::clone(self) })
    }

    /// Rounds up to one of eight sizes per doubling, unless only the exact size fits.
    fn capacity_for(&self, bytes: usize, in_use: u64) -> Result<usize> {
        let free = self.memory - in_use;
        if bytes as u64 > self.max_allocation {
            let limit = self.max_allocation;
            return Err(self.out_of_memory(bytes, format!("its largest buffer is {limit} bytes; split the tensor")));
        }
        if bytes as u64 > free {
            return Err(self.out_of_memory(bytes, format!("{in_use} of its {} bytes are in use", self.memory)));
        }
        let step = (bytes.next_power_of_two() / 16).max(MIN_CAPACITY);
        let rounded = bytes.max(1).next_multiple_of(step);
        let fits = rounded as u64 <= free.min(self.max_allocation);
        Ok(if fits && !self.never_reuses { rounded } else { bytes })
    }

    pub fn out_of_memory(&self, bytes: usize, detail: String) -> Error {
        Error::OutOfMemory { device: self.device.clone(), requested: bytes as u64, detail }
    }

    fn give_back(&self, allocation: Allocation, capacity: usize) {
        let mut state = lock(&self.state);
        state.usage.in_use -= capacity as u64;
        // One that could never stay must not evict the others on its way out. It is freed after the lock is released.
        if capacity as u64 > self.max_idle {
            return;
        }
        state.clock += 1;
        let since = state.clock;
        state.idle.entry(capacity).or_default().push_back(Idle { allocation, since });
        state.idle_count += 1;
        state.usage.cached += capacity as u64;
        let idle_limit = state.usage.peak.max(IDLE_BYTES_ALWAYS_ALLOWED).min(self.max_idle);
        let evicted = state.evict_down_to(idle_limit);
        drop(state);
        drop(evicted);
    }

    /// Frees every idle buffer.
    pub fn empty(&self) {
        let evicted = lock(&self.state).evict_down_to(0);
        drop(evicted);
    }

    pub fn reset_peak(&self) {
        let usage = &mut lock(&self.state).usage;
        usage.peak = usage.in_use;
    }

    pub fn usage(&self) -> Usage {
        lock(&self.state).usage
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(global_memory: u64, max_allocation: u64) -> Arc<Pool> {
        Pool::new(&DeviceInfo { global_memory, max_allocation, ..DeviceInfo::host() }, None)
    }

    fn take(pool: &Arc<Pool>, bytes: usize) -> Result<Buffer> {
        pool.take(bytes, Ok)
    }

    #[test]
    fn a_nearby_size_reuses_a_returned_buffer() {
        let pool = pool(1 << 30, 1 << 30);
        drop(take(&pool, 1_000_000));
        let again = take(&pool, 1_020_000).unwrap();
        assert_eq!((pool.usage().allocations, pool.usage().cached, again.capacity()), (1, 0, 1 << 20));
    }

    #[test]
    fn rounding_never_passes_the_maximum_allocation() {
        let pool = pool(1 << 30, 1_000_001);
        assert_eq!(*take(&pool, 1_000_000).unwrap().block::<usize>(), 1_000_000);
        let message = take(&pool, 1_000_002).err().unwrap().to_string();
        assert!(message.contains("1000002") && message.contains("1000001"), "{message}");
    }

    #[test]
    fn idle_buffers_make_way_and_held_ones_refuse() {
        let pool = pool(4096, 4096);
        drop(take(&pool, 2048));
        let _held = take(&pool, 3072).unwrap();
        assert_eq!(pool.usage().cached, 0);
        assert!(matches!(take(&pool, 2048), Err(Error::OutOfMemory { requested: 2048, .. })));
    }

    #[test]
    fn a_cap_evicts_the_oldest_and_a_buffer_above_it_evicts_none() {
        let pool = Pool::new(&DeviceInfo::host(), Some(3072));
        let buffers = [2048, 1024, 512, 4096].map(|bytes| take(&pool, bytes).unwrap());
        let cached_after_dropping = |buffer| {
            drop(buffer);
            pool.usage().cached
        };
        assert_eq!(buffers.map(cached_after_dropping), [2048, 3072, 1536, 1536]);
        assert_eq!(pool.usage().in_use, 0);
    }

    #[test]
    fn a_failed_creation_is_not_counted() {
        let pool = pool(4096, 4096);
        assert!(pool.take::<()>(512, |bytes| Err(pool.out_of_memory(bytes, "refused".into()))).is_err());
        let usage = pool.usage();
        assert_eq!((usage.in_use, usage.peak, usage.allocations), (0, 0, 0));
    }
}
