//! Keeps a node's elements in the order that a kernel reads again and again, in place of their own order.
//!
//! A convolution's weight is `[outputs, inputs, height, width]`, and its kernel wants the inputs last. The first call
//! makes that copy. The weight's node then gives up its buffer and becomes pending again, with the copy as its recipe.
//! So later calls find the copy, and the elements are still stored only once.
//!
//! A kernel that fuses its input reads such a node through the copy. Anything else, such as a write, materialises it,
//! which drops the copy.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::consume;
use super::launch::GraphLock;
use super::node::{Node, Pending, Recipe, View};
use crate::Result;
use crate::backend::Backend;
use crate::layout::Layout;
use crate::plan::{Map, Strided};
use crate::sync::lock;

/// The most copies that are made and dropped before one is kept again.
const MAX_BACKOFF: u32 = 64;

/// Some of a rearranged node's elements. Its portions have each element exactly once.
#[derive(Clone)]
pub(crate) struct Portion {
    /// Where the elements belong in the node.
    pub place: Layout,
    /// The elements, in the shape of `place`.
    pub copy: View,
}

impl Portion {
    /// The layout over the copy that has the elements in the node's own order. This must be the node's only portion.
    pub(super) fn in_node_order(&self) -> Layout {
        let mut layout = self.copy.layout.clone();
        for (axis, (size, stride)) in self.place.axes().enumerate() {
            if stride < 0 {
                layout = layout.narrow(axis, size - 1, size, -1);
            }
        }
        layout.permute(&self.place.memory_order())
    }
}

/// Exponential backoff, for a node that is needed in two orders in turn. To move it back and forth would cost more
/// than to copy it each time.
#[derive(Default)]
pub(super) struct Backoff {
    rearrangements: AtomicU32,
    /// The copies that were made and dropped, since a kept one was last made or used.
    copies: AtomicU32,
}

impl Node {
    /// The portions, if this node is rearranged.
    pub fn portions(&self) -> Option<Vec<Portion>> {
        match lock(&self.pending).as_ref()? {
            Pending { recipe: Recipe::Rearranged(portions), is_claimed: false, .. } => Some(portions.clone()),
            _ => None,
        }
    }

    /// Counts one more copy of this node, and says whether to keep it. The first `dropped` are not kept.
    pub fn wants_to_keep_copy(&self, dropped: u32) -> bool {
        let rearrangements = self.backoff.rearrangements.load(Relaxed);
        let backoff = (2u32.saturating_pow(rearrangements) / 4).min(MAX_BACKOFF);
        self.backoff.copies.fetch_add(1, Relaxed) >= dropped + backoff
    }

    /// Notes that a kernel reads the portions as they are. So they are not replaced while they are in use.
    pub fn note_use_of_portions(&self) {
        self.backoff.copies.store(0, Relaxed);
    }

    /// Replaces this node's buffer or recipe by portions that are stored, unless another thread has claimed it.
    pub fn rearrange(&self, portions: Vec<Portion>) {
        let graph = GraphLock::acquire();
        let mut pending = lock(&self.pending);
        if pending.as_ref().is_some_and(|pending| pending.is_claimed) {
            return;
        }
        let old_recipe = pending.replace(Pending::new(Recipe::Rearranged(portions)));
        let old_buffer = self.take_buffer();
        self.backoff.rearrangements.fetch_add(1, Relaxed);
        self.backoff.copies.store(0, Relaxed);
        // No buffer is freed under a lock.
        drop((pending, graph));
        drop((old_recipe, old_buffer));
    }
}

/// Materialises a rearranged node that no one kernel can compute, with a launch for each portion.
pub(super) fn reassemble(backend: &dyn Backend, node: &Arc<Node>) -> Result<()> {
    let Some(portions) = node.portions() else { return Ok(()) };
    let buffer = Arc::new(backend.allocate(node.bytes())?);
    for Portion { place, copy } in &portions {
        let outputs = [Strided { buffer: &buffer, dtype: node.dtype, layout: place.clone() }];
        consume(backend, copy, |fused| Map { fused, outputs: &outputs }.with_plan(|plan| backend.run(plan)))?;
    }
    let _graph = GraphLock::acquire();
    let mut pending = lock(&node.pending);
    if pending.as_ref().is_some_and(|pending| pending.recipe.is_rearranged()) {
        node.publish(&buffer);
        *pending = None;
    }
    Ok(())
}
