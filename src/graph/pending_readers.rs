//! Keeps laziness from forcing a copy-on-write.
//!
//! A pending node holds a reference to each of its inputs. After `let y = &x + 1.0; y.sum(..)`, `y` is still pending,
//! so a write to one row of `x` would first copy all of `x`. Materialising `y` drops its reference instead.
//!
//! So a node remembers the pending nodes that are likely to stay pending: padding, and held nodes that a kernel has
//! fused.

use std::sync::Arc;

use super::evaluate;
use super::node::Node;
use crate::backend::Backend;
use crate::sync::lock;

/// A reader that is more than this many times the size of the written node costs more to store than the copy does.
const MAX_SIZE_RATIO: usize = 4;
/// A reader of up to this many bytes is stored whatever the ratio.
const ALWAYS_CHEAP_BYTES: usize = 1 << 16;

/// Tells each node under a pending one that this one reads it.
pub(crate) fn register_reader(reader: &Arc<Node>) {
    let pending = lock(&reader.pending);
    let Some(pending) = pending.as_ref() else { return };
    pending.recipe.walk(|node| {
        let mut readers = lock(&node.readers);
        // A full list drops its dead entries, and keeps as much room free as it has in use, so a push is amortised
        // O(1).
        if readers.len() == readers.capacity() {
            readers.retain(|reader| reader.strong_count() > 0);
            let alive = readers.len();
            readers.reserve(alive);
        }
        readers.push(Arc::downgrade(reader));
        true
    });
}

/// Materialises a node's registered readers, the latest first, until the caller has the only reference to the node.
pub(crate) fn materialize_readers(backend: &dyn Backend, node: &Arc<Node>) {
    let readers = std::mem::take(&mut *lock(&node.readers));
    let max_bytes = node.bytes().saturating_mul(MAX_SIZE_RATIO).max(ALWAYS_CHEAP_BYTES);
    for reader in readers.iter().rev() {
        if Arc::strong_count(node) == 1 {
            break;
        }
        if let Some(reader) = reader.upgrade()
            && reader.bytes() <= max_bytes
            && let Err(error) = evaluate(backend, [&reader])
        {
            log::debug!("a reader stays pending: {error}");
        }
    }
}
