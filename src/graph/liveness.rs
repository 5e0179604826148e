//! What a trace's nodes are to the rest of the program: which are held elsewhere, which are worth storing, and whose
//! buffers are free. All of it follows from counting references, under the graph lock.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use smallvec::{SmallVec, smallvec};

use super::node::Node;
use super::readers;
use super::trace::{MAX_RECOMPUTED_COST, Trace, Visited};
use crate::sync::lock;

/// One for each of the trace's visited nodes.
type Flags = SmallVec<[bool; 16]>;

impl Trace {
    /// For each node, whether anything refers to it besides this trace and the nodes in it: a tensor, another pending
    /// node, or another thread's trace.
    pub fn held(&self) -> Flags {
        let mut references: SmallVec<[usize; 16]> = smallvec![1; self.visited.len()];
        self.visited.iter().flat_map(|visited| &visited.inputs).for_each(|&input| references[input] += 1);
        self.visited.iter().zip(references).map(|(visited, known)| Arc::strong_count(&visited.node) > known).collect()
    }

    /// Held nodes that repeat an earlier kernel's work, lowest first. Reading another part of a node repeats nothing.
    ///
    /// A state such as momentum is updated every step, and read only through a value derived from it. Unless it is
    /// stored, its graph grows, and each step needs a new program.
    pub fn repeating(&self) -> SmallVec<[usize; 4]> {
        let held = self.held();
        let mut touched = Flags::new();
        let mut repeating = SmallVec::new();
        for (index, visited) in self.visited.iter().enumerate() {
            let below = visited.inputs.iter().any(|&input| touched[input]);
            touched.push(below || visited.computed_before > 0);
            let repeats = match visited.computed_before {
                0 => below,
                before => before.saturating_add(visited.computed) > visited.node.numel(),
            };
            if repeats && held[index] && !self.outputs.contains(&index) {
                repeating.push(index);
            }
        }
        repeating
    }

    /// What to store first, by a stricter test, for a kernel that would need another launch for it: a new held node built
    /// on an earlier one that only it keeps alive, or else an expensive one that has been computed twice already. A node
    /// that is larger than everything it is made from never counts.
    pub fn worth_a_launch(&self) -> Option<&Arc<Node>> {
        let held = self.held();
        let mut buried = Flags::new();
        let mut expensive = None;
        let loaded = self.sources.iter().filter_map(|source| source.loaded);
        let largest = loaded.map(|visited| self.visited[visited].node.numel()).max();
        for (Visited { node, inputs, computed_before, .. }, held) in self.visited.iter().zip(held) {
            let below = inputs.iter().any(|&input| buried[input]);
            let is_new = *computed_before == 0;
            if held && below && is_new && largest.is_none_or(|largest| node.numel() <= largest) {
                return Some(node);
            }
            let fits = largest.is_some_and(|largest| node.numel() <= largest);
            if held && fits && computed_before / 2 >= node.numel() && node.weight.cost > MAX_RECOMPUTED_COST {
                expensive = Some(node);
            }
            buried.push(!held && (below || !is_new));
        }
        expensive
    }

    /// Records that the kernel computes its nodes without storing them.
    pub fn mark_inlined(&self) {
        // A node that has just been stored has dropped its inputs, so only pending ones are counted.
        let mut references: SmallVec<[usize; 16]> = smallvec![1; self.visited.len()];
        for (index, visited) in self.visited.iter().enumerate().rev() {
            let first_time = match lock(&visited.node.pending).as_mut().filter(|_| !visited.inputs.is_empty()) {
                Some(pending) => {
                    let total = pending.computed.saturating_add(visited.computed);
                    std::mem::replace(&mut pending.computed, total) == 0
                }
                None => continue,
            };
            visited.inputs.iter().for_each(|&input| references[input] += 1);
            if first_time && Arc::strong_count(&visited.node) > references[index] {
                readers::note(&visited.node);
            }
        }
    }

    /// Stored nodes whose buffers the outputs may overwrite: each is read only at the position being written, and
    /// every node that can reach it is either stored by this kernel or dies with it.
    pub fn dying_inputs(&self) -> SmallVec<[&Arc<Node>; 4]> {
        let mut released: SmallVec<[usize; 16]> = smallvec![1; self.visited.len()];
        let mut dying = SmallVec::new();
        for (index, visited) in self.visited.iter().enumerate().rev() {
            let dies = Arc::strong_count(&visited.node) == released[index];
            if dies || self.outputs.contains(&index) {
                visited.inputs.iter().for_each(|&input| released[input] += 1);
            }
            let mut reads =
                self.sources.iter().enumerate().filter(|(_, source)| source.loaded == Some(index)).peekable();
            if dies
                && reads.peek().is_some()
                && visited.node.numel() == self.shape.iter().product::<usize>()
                && reads.all(|(input, source)| {
                    source.layout.offset == 0 && source.layout.is_contiguous() && !self.expression.moves_input(input)
                })
            {
                dying.push(&visited.node);
            }
        }
        fence(Ordering::Acquire); // whoever dropped the other references has finished launching with them
        dying
    }
}
