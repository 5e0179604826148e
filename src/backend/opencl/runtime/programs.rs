//! The programs in memory, found by a caller's structural key.

use std::any::{Any, TypeId};
use std::hash::{BuildHasher, Hash, Hasher};
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, OnceLock};

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::{Program, ProgramSource, Runtime};
use crate::Result;
use crate::sync::lock;

/// A built program holds up to a few megabytes in the driver.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(512).unwrap();

/// A key of any family's own type.
pub(crate) trait Key: Any + Send + Sync {
    fn fingerprint(&self) -> u64;
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<K: Hash + Eq + Send + Sync + 'static> Key for K {
    fn fingerprint(&self) -> u64 {
        FxBuildHasher.hash_one((TypeId::of::<K>(), self))
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl Hash for dyn Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.fingerprint());
    }
}

impl PartialEq for dyn Key {
    fn eq(&self, other: &dyn Key) -> bool {
        self.equals(other)
    }
}

impl Eq for dyn Key {}

/// The place of one program, from the first time that it is missed.
#[derive(Default)]
struct Slot {
    program: OnceLock<Arc<Program>>,
    /// Held while building this program, so that threads which miss it together build it once.
    turn: Mutex<()>,
}

/// The lock is never held across a call to the driver.
pub(super) struct Programs(Mutex<LruCache<Box<dyn Key>, Arc<Slot>, FxBuildHasher>>);

impl Default for Programs {
    fn default() -> Programs {
        Programs(Mutex::new(LruCache::with_hasher(CAPACITY, FxBuildHasher)))
    }
}

impl Programs {
    fn slot(&self, key: &dyn Key, to_owned: &dyn Fn() -> Box<dyn Key>) -> Arc<Slot> {
        let mut slots = lock(&self.0);
        if let Some(slot) = slots.get(key) {
            return Arc::clone(slot);
        }
        let slot = Arc::default();
        let evicted = slots.push(to_owned(), Arc::clone(&slot));
        drop(slots);
        drop(evicted);
        slot
    }
}

impl Runtime {
    /// The program for `key`, built from `source` if it is new. A hit allocates nothing. A failure is not kept.
    ///
    /// A caller waits only for the program that it asks for: different ones are built side by side.
    pub fn program<K: Key + Clone>(&self, key: &K, source: impl FnOnce() -> ProgramSource) -> Result<Arc<Program>> {
        let slot = self.programs.slot(key, &|| Box::new(key.clone()));
        slot.program.get().cloned().map_or_else(|| self.fill(&slot, &source()), Ok)
    }

    /// The program for `key`, if it is in memory.
    pub fn built(&self, key: &dyn Key) -> Option<Arc<Program>> {
        lock(&self.programs.0).get(key)?.program.get().cloned()
    }

    /// The program for `key`, if the cache folder has it.
    pub fn program_if_stored<K: Key + Clone>(&self, key: &K, source: &ProgramSource) -> Option<Arc<Program>> {
        let program = Arc::new(self.load_stored(source)?);
        let slot = self.programs.slot(key, &|| Box::new(key.clone()));
        Some(Arc::clone(slot.program.get_or_init(|| program)))
    }

    fn fill(&self, slot: &Slot, source: &ProgramSource) -> Result<Arc<Program>> {
        let _turn = lock(&slot.turn);
        if let Some(program) = slot.program.get() {
            return Ok(Arc::clone(program));
        }
        let program = Arc::new(self.build(source)?);
        Ok(Arc::clone(slot.program.get_or_init(|| program)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slot<K: Key + Clone>(programs: &Programs, key: K) -> Arc<Slot> {
        programs.slot(&key, &|| Box::new(key.clone()))
    }

    #[test]
    fn the_program_least_recently_used_makes_way() {
        let programs = Programs::default();
        let slots: Vec<_> = (0..CAPACITY.get()).map(|key| slot(&programs, key)).collect();
        slot(&programs, 0usize);
        slot(&programs, CAPACITY.get());
        assert_eq!([0usize, 2, 1].map(|key| Arc::ptr_eq(&slots[key], &slot(&programs, key))), [true, true, false]);
    }

    #[test]
    fn keys_differ_by_type_and_by_value_even_where_their_hashes_do_not() {
        #[derive(Clone, PartialEq, Eq)]
        struct Colliding(u32);
        impl Hash for Colliding {
            fn hash<H: Hasher>(&self, _: &mut H) {}
        }
        let programs = Programs::default();
        let all = || {
            [slot(&programs, Colliding(1)), slot(&programs, Colliding(2)), slot(&programs, 1u32), slot(&programs, 1i32)]
        };
        let first = all();
        let again = all();
        for (row, column) in (0..4).flat_map(|row| (0..4).map(move |column| (row, column))) {
            assert_eq!(Arc::ptr_eq(&first[row], &again[column]), row == column);
        }
    }
}
