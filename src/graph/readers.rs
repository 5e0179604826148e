//! Keeps laziness from turning a write into a copy.
//!
//! Padding, and work that kernels have read without storing it, stay pending and keep their inputs alive. A write to such
//! an input would have to copy it first. So each input remembers those readers, and they are stored instead.

use std::sync::Arc;

use super::evaluate;
use super::node::Node;
use crate::backend::Backend;
use crate::sync::lock;

/// A reader is stored unless it is this many times the size of what it reads, and larger than `ALWAYS_CHEAP` bytes.
const LARGEST_RATIO: usize = 4;
const ALWAYS_CHEAP: usize = 1 << 16;

/// Tells the nodes under a pending one that it reads them.
pub(crate) fn note(reader: &Arc<Node>) {
    let pending = lock(&reader.pending);
    let Some(pending) = pending.as_ref() else { return };
    pending.recipe.walk(|node| {
        let mut readers = lock(&node.readers);
        if readers.len() == readers.capacity() {
            readers.retain(|reader| reader.strong_count() > 0);
            let alive = readers.len();
            readers.reserve(alive);
        }
        readers.push(Arc::downgrade(reader));
        true
    });
}

/// Stores the readers that a node remembers, the latest first, until the caller's is the only reference to it.
pub(crate) fn release(backend: &dyn Backend, node: &Arc<Node>) {
    let readers = std::mem::take(&mut *lock(&node.readers));
    let limit = node.bytes().saturating_mul(LARGEST_RATIO).max(ALWAYS_CHEAP);
    for reader in readers.iter().rev().take_while(|_| Arc::strong_count(node) > 1) {
        if let Some(reader) = reader.upgrade().filter(|reader| reader.bytes() <= limit)
            && let Err(error) = evaluate(backend, [&reader])
        {
            log::debug!("a reader stays pending: {error}");
        }
    }
}
