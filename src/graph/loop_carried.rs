//! Finds a loop-carried state that the loop never reads, such as the solution in conjugate gradients: `x += a * p`.
//!
//! Left pending, the graph of `x` would grow by a term in each step. It would keep every old `p` alive, and need a
//! program for each length of chain.
//!
//! Such a state shows as a new node that is made by the same operations as a node under it, with launches between the
//! two. The older node is then materialised, so that every step runs the same kernel.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHasher;

use super::node::{Node, Recipe};
use crate::sync::lock;

/// A summary of the operations that have gone into a node within one *epoch*: the time between two launches.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Fingerprint {
    /// The number of launches on the device before the node was made.
    epoch: u64,
    hash: u64,
    /// A running sum of stored tensors has one operation in each step. It is cheaper as a chain, and is left alone.
    has_several_operations: bool,
    /// A Bloom filter of the pending nodes from earlier epochs that those operations read, with one bit for each hash.
    older_inputs: u64,
}

impl Fingerprint {
    pub fn of(recipe: &Recipe, epoch: u64) -> Fingerprint {
        let mut fingerprint = Fingerprint { epoch, ..Fingerprint::default() };
        let mut hasher = FxHasher::default();
        if let Recipe::Apply(op, _) = recipe {
            op.hash(&mut hasher);
        }
        for node in recipe.nodes() {
            let input = node.fingerprint;
            let is_pending = node.is_fusable();
            let is_of_this_epoch = is_pending && input.epoch == epoch;
            is_of_this_epoch.then_some(input.hash).hash(&mut hasher);
            if is_of_this_epoch {
                fingerprint.has_several_operations = true;
                fingerprint.older_inputs |= input.older_inputs;
            } else if is_pending {
                fingerprint.older_inputs |= input.filter_bit();
            }
        }
        fingerprint.hash = hasher.finish();
        fingerprint
    }

    fn filter_bit(self) -> u64 {
        1 << (self.hash % 64)
    }

    /// A quick test, which spares nearly every node the walk in [`previous_state`].
    fn may_repeat_an_input(self) -> bool {
        self.has_several_operations && self.older_inputs & self.filter_bit() != 0
    }
}

/// If a recipe updates a loop-carried state that no kernel has read, this is the state's value from an earlier step.
pub(super) fn previous_state(recipe: &Recipe, fingerprint: Fingerprint, shape: &[usize]) -> Option<Arc<Node>> {
    if !matches!(recipe, Recipe::Apply(..)) || !fingerprint.may_repeat_an_input() {
        return None;
    }
    let mut state = None;
    recipe.walk(|node| {
        if node.fingerprint.epoch == fingerprint.epoch {
            return true;
        }
        let is_made_alike = node.fingerprint.hash == fingerprint.hash && node.shape[..] == *shape;
        // The distances between all pairs of points are far larger than the points, and may never have to be stored.
        let is_no_larger_than_inputs = node.bytes() as u64 <= node.cost.bytes;
        let is_unread = || lock(&node.pending).as_ref().is_some_and(|pending| pending.fused_elements == 0);
        if is_made_alike && is_no_larger_than_inputs && is_unread() {
            state = Some(node.clone());
        }
        false
    });
    state
}
