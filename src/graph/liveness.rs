//! Liveness analysis: which of a trace's nodes outlive its kernel, and what follows from that.
//!
//! There is no program to analyse, so liveness comes from reference counts, read under the graph lock. A node is *held*
//! if anything besides the trace and its nodes refers to it: a tensor, another pending node, or another thread's trace.
//!
//! - A held node's [`History`] says whether to materialise it as well as fuse it.
//! - A stored node's [`Fate`] says whether it can donate its buffer to an output.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use smallvec::{SmallVec, smallvec};

use super::node::Node;
use super::register_reader;
use super::rematerialize::MAX_CHEAP_INSTRUCTIONS;
use super::trace::{Trace, TracedNode};
use crate::sync::lock;

/// A value for each of [`Trace::nodes`].
pub(super) type PerNode<T> = SmallVec<[T; 16]>;

/// What earlier kernels have done with a pending node.
///
/// Take Adam's momentum, `m = beta * m + gradient`, which is read only through the parameter's update:
///
/// | Step | The old `m` | The new `m` | The kernel |
/// |---|---|---|---|
/// | 1 | stored | `Fresh` | fuses the new `m`, and leaves it pending |
/// | 2 | `Fused` | `AboveFused` | also stores the new `m`, which drops the old one |
///
/// If it were never stored, the graph of `m` would grow in each step, and each step would need a new program.
#[derive(Clone, Copy, PartialEq)]
enum History {
    /// No kernel has computed this node, or a pending node under it. A stored node counts as fresh.
    Fresh,
    /// No kernel has computed this node, but it is built on a `Fused` one.
    AboveFused,
    /// A kernel has computed some of its elements without storing them.
    Fused,
}

impl History {
    /// `has_history` says whether the input at a place is anything but `Fresh`.
    fn of(traced: &TracedNode, has_history: impl Fn(usize) -> bool) -> History {
        if traced.fused_before > 0 {
            History::Fused
        } else if traced.inputs.iter().any(|&input| has_history(input)) {
            History::AboveFused
        } else {
            History::Fresh
        }
    }
}

/// What becomes of a node once the kernel has run and the trace is dropped.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    /// Nothing refers to it any more, so it is dropped with its references to its inputs.
    Dies,
    /// It is an output. It lives on, but drops its recipe, and so its references to its inputs.
    Materialized,
    /// It stays as it is, and keeps its inputs alive.
    Survives,
}

impl Trace {
    /// Whether each node is held.
    pub fn held(&self) -> PerNode<bool> {
        let mut own_references = self.one_reference_each();
        for &input in self.nodes.iter().flat_map(|traced| &traced.inputs) {
            own_references[input] += 1;
        }
        self.nodes.iter().zip(own_references).map(|(traced, own)| Arc::strong_count(&traced.node) > own).collect()
    }

    /// The held nodes for which this kernel repeats an earlier kernel's work, inputs first. They are worth storing as
    /// extra outputs, which costs no launch.
    pub fn rematerialized(&self) -> SmallVec<[usize; 4]> {
        let held = self.held();
        let mut histories = PerNode::<History>::new();
        let mut rematerialized = SmallVec::new();
        for (place, traced) in self.nodes.iter().enumerate() {
            let history = History::of(traced, |input| histories[input] != History::Fresh);
            histories.push(history);
            let repeats_work = match history {
                History::Fresh => false,
                History::AboveFused => true,
                // Kernels that each read another part of a node repeat nothing.
                History::Fused => traced.fused_before.saturating_add(traced.fused_here) > traced.node.numel(),
            };
            if repeats_work && held[place] && !self.outputs.contains(&place) {
                rematerialized.push(place);
            }
        }
        rematerialized
    }

    /// A held node that is worth a launch of its own before this kernel. It is for a kernel with no extra outputs, such
    /// as a reduction, so the test is stricter than that of [`Trace::rematerialized`]. In order of preference:
    ///
    /// 1. The first `AboveFused` node that alone keeps the `Fused` one alive. That is a loop-carried state.
    /// 2. The last expensive node that has been computed twice already.
    ///
    /// A node that is larger than every buffer that the kernel loads is never chosen.
    pub fn worth_a_launch(&self) -> Option<&Arc<Node>> {
        let held = self.held();
        let loaded = self.inputs.iter().filter_map(|input| input.loaded);
        let largest_loaded = loaded.map(|place| self.nodes[place].node.numel()).max();
        let mut histories = PerNode::<History>::new();
        let mut expensive = None;
        for (place, traced) in self.nodes.iter().enumerate() {
            let history = History::of(traced, |input| !held[input] && histories[input] != History::Fresh);
            histories.push(history);
            let node = &traced.node;
            if !held[place] || largest_loaded.is_some_and(|largest| node.numel() > largest) {
                continue;
            }
            if history == History::AboveFused {
                return Some(node);
            }
            let was_computed_twice = traced.fused_before / 2 >= node.numel();
            if was_computed_twice && largest_loaded.is_some() && node.cost.instructions > MAX_CHEAP_INSTRUCTIONS {
                expensive = Some(node);
            }
        }
        expensive
    }

    /// Moves the nodes that the kernel computes without storing them to [`History::Fused`].
    ///
    /// A held one among them is likely to stay pending, so it is also registered as a reader of its inputs.
    pub fn mark_fused(&self) {
        let mut own_references = self.one_reference_each();
        for (place, traced) in self.nodes.iter().enumerate().rev() {
            if traced.inputs.is_empty() {
                continue;
            }
            let mut state = lock(&traced.node.pending);
            // An output that has just been stored has dropped its references to its inputs.
            let Some(pending) = state.as_mut() else { continue };
            let is_first_time = pending.fused_elements == 0;
            pending.fused_elements = pending.fused_elements.saturating_add(traced.fused_here);
            drop(state);

            for &input in &traced.inputs {
                own_references[input] += 1;
            }
            if is_first_time && Arc::strong_count(&traced.node) > own_references[place] {
                register_reader(&traced.node);
            }
        }
    }

    /// Buffer donation: the stored nodes that an output may overwrite. Each dies with this kernel, and is read only at
    /// the position that is being written.
    pub fn donors(&self) -> SmallVec<[&TracedNode; 4]> {
        let mut dropped_references = self.one_reference_each();
        let mut donors = SmallVec::new();
        for (place, traced) in self.nodes.iter().enumerate().rev() {
            let fate = if Arc::strong_count(&traced.node) == dropped_references[place] {
                Fate::Dies
            } else if self.outputs.contains(&place) {
                Fate::Materialized
            } else {
                Fate::Survives
            };
            if fate != Fate::Survives {
                for &input in &traced.inputs {
                    dropped_references[input] += 1;
                }
            }
            if fate == Fate::Dies && self.is_loaded_in_place(place) {
                donors.push(traced);
            }
        }
        // Whoever dropped the other references has finished launching with them.
        fence(Ordering::Acquire);
        donors
    }

    /// Whether the kernel loads this node, and each load at position `i` reads element `i`.
    fn is_loaded_in_place(&self, place: usize) -> bool {
        let mut loads = self.inputs.iter().enumerate().filter(|(_, input)| input.loaded == Some(place)).peekable();
        loads.peek().is_some()
            && self.nodes[place].node.numel() == self.shape.iter().product::<usize>()
            && loads.all(|(number, input)| {
                input.layout.offset == 0 && input.layout.is_contiguous() && !self.expression.moves_input(number)
            })
    }

    /// The start of each count of references: the trace's own, in [`Trace::nodes`].
    fn one_reference_each(&self) -> PerNode<usize> {
        smallvec![1; self.nodes.len()]
    }
}
