//! Finds a state that a loop updates and never reads, such as the solution in `x += a * p`.
//!
//! Left alone, its graph would grow by a term in each step, hold every old `p`, and need programs for chains of several
//! lengths. It shows as a node that is made in the same way as one under it, with launches between the two. The older
//! one is then evaluated, so that every step runs the same kernel.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHasher;

use super::node::{Node, Recipe};
use crate::sync::lock;

/// The operations that have gone into a node since its device's last launch.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Pattern {
    /// The number of launches before the node was made.
    epoch: u64,
    hash: u64,
    /// A plain sum of stored tensors has one operation a step, and is cheaper as a chain.
    has_several: bool,
    /// A bit for the hash of each pending node from an earlier epoch that those operations read.
    older: u64,
}

impl Pattern {
    pub fn of(recipe: &Recipe, epoch: u64) -> Pattern {
        let mut pattern = Pattern { epoch, ..Pattern::default() };
        let mut hasher = FxHasher::default();
        if let Recipe::Apply(op, _) = recipe {
            op.hash(&mut hasher);
        }
        for view in recipe.views() {
            let input = Some(view.node.weight.pattern).filter(|_| view.node.is_pending());
            let recent = input.filter(|input| input.epoch == epoch);
            recent.map(|input| input.hash).hash(&mut hasher);
            pattern.has_several |= recent.is_some();
            pattern.older |= recent.map(|input| input.older).or(input.map(Pattern::bit)).unwrap_or(0);
        }
        Pattern { hash: hasher.finish(), ..pattern }
    }

    fn bit(self) -> u64 {
        1 << (self.hash % 64)
    }
}

/// The earlier value of the state that a recipe updates, if no kernel has read it.
pub(super) fn state_under(recipe: &Recipe, pattern: Pattern, shape: &[usize]) -> Option<Arc<Node>> {
    if !(matches!(recipe, Recipe::Apply(..)) && pattern.has_several && pattern.older & pattern.bit() != 0) {
        return None;
    }
    let mut state = None;
    recipe.walk(|node| {
        let own = node.weight.pattern;
        let is_unread = || lock(&node.pending).as_ref().is_some_and(|pending| pending.computed == 0);
        // Distances between all pairs are far larger than the points, and may never have to be stored.
        let is_state = node.shape[..] == *shape && node.bytes() as u64 <= node.weight.bytes;
        if own.epoch != pattern.epoch && own.hash == pattern.hash && is_state && is_unread() {
            state = Some(node.clone());
        }
        own.epoch == pattern.epoch
    });
    state
}
