//! The programs in memory, found by a caller's structural key.

use std::any::{Any, TypeId};
use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Mutex};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Program, Runtime, Source};
use crate::Result;
use crate::sync::lock;

/// A built program holds up to a few megabytes in the driver.
const CAPACITY: usize = 512;

struct Entry<T> {
    key: Box<dyn Any + Send + Sync>,
    value: T,
    last_used: u64,
}

/// A map whose keys may be of any type, and which forgets the entry least recently used.
struct Recent<T> {
    by_hash: FxHashMap<u64, Vec<Entry<T>>>,
    len: usize,
    clock: u64,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Recent { by_hash: FxHashMap::default(), len: 0, clock: 0 }
    }
}

fn hash_of<K: Hash + 'static>(key: &K) -> u64 {
    FxBuildHasher.hash_one((TypeId::of::<K>(), key))
}

impl<T: Clone> Recent<T> {
    fn get<K: Hash + Eq + 'static>(&mut self, key: &K) -> Option<T> {
        let entries = self.by_hash.get_mut(&hash_of(key))?;
        let entry = entries.iter_mut().find(|entry| entry.key.downcast_ref() == Some(key))?;
        self.clock += 1;
        entry.last_used = self.clock;
        Some(entry.value.clone())
    }

    /// Returns the value that made way, for the caller to drop outside its lock.
    fn insert<K: Hash + Send + Sync + 'static>(&mut self, key: K, value: T) -> Option<T> {
        self.clock += 1;
        let entries = self.by_hash.entry(hash_of(&key)).or_default();
        entries.push(Entry { key: Box::new(key), value, last_used: self.clock });
        if self.len < CAPACITY {
            self.len += 1;
            return None;
        }
        let ages = self.by_hash.iter().flat_map(|(&hash, entries)| {
            entries.iter().enumerate().map(move |(place, entry)| (entry.last_used, hash, place))
        });
        let (_, hash, place) = ages.min()?;
        let entries = self.by_hash.get_mut(&hash)?;
        let oldest = entries.swap_remove(place);
        if entries.is_empty() {
            self.by_hash.remove(&hash);
        }
        Some(oldest.value)
    }
}

#[derive(Default)]
pub(super) struct Programs {
    built: Mutex<Recent<Arc<Program>>>,
    /// Held while compiling, so that threads which miss together build once. Hits never wait for it.
    pub building: Mutex<()>,
}

impl Runtime {
    /// The program for `key`, built from `source` if it is new. A hit allocates nothing. A failure is not kept.
    pub fn program<K: Hash + Eq + Clone + Send + Sync + 'static>(
        &self,
        key: &K,
        source: impl FnOnce() -> Source,
    ) -> Result<Arc<Program>> {
        let cached = || lock(&self.programs.built).get(key);
        if let Some(program) = cached() {
            return Ok(program);
        }
        let source = source();
        let _turn = lock(&self.programs.building);
        if let Some(program) = cached() {
            return Ok(program);
        }
        let program = Arc::new(self.build(&source)?);
        let evicted = lock(&self.programs.built).insert(key.clone(), Arc::clone(&program));
        drop(evicted);
        Ok(program)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entry_least_recently_used_makes_way() {
        let mut recent = Recent::default();
        assert!((0..CAPACITY).all(|key| recent.insert(key, key).is_none()));
        assert_eq!(recent.get(&0usize), Some(0));
        assert_eq!(recent.insert(CAPACITY, CAPACITY), Some(1));
        assert_eq!((recent.get(&0usize), recent.get(&1usize), recent.by_hash.len()), (Some(0), None, CAPACITY));
    }

    #[test]
    fn keys_differ_by_type_and_by_value_even_where_their_hashes_do_not() {
        #[derive(PartialEq, Eq)]
        struct Colliding(u32);
        impl Hash for Colliding {
            fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
        }
        let mut recent = Recent::default();
        recent.insert(Colliding(1), "one");
        recent.insert(Colliding(2), "two");
        recent.insert(1u32, "number");
        assert_eq!(
            (recent.get(&Colliding(2)), recent.get(&1u32), recent.get(&1i32)),
            (Some("two"), Some("number"), None)
        );
    }
}
