//! Keeps pending graphs small enough for one kernel, by evaluating inputs when a new node would pass the limits.

use std::sync::Arc;

use smallvec::SmallVec;

use super::evaluate;
use super::node::{Argument, Node, Recipe, View};
use crate::DType;
use crate::backend::Backend;
use crate::ops::Op;

pub(super) const MAX_OPERATIONS: u32 = 32;
const MAX_BUFFERS: u32 = 12;
/// More than this many buffers may keep alive a quarter of the device's memory, or `MAX_BYTES`.
const BUFFERS_OF_ANY_SIZE: u32 = 4;
const MAX_BYTES: u64 = 4 << 30;

/// An upper bound on the pending graph under a node: shared parts may be counted twice.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Weight {
    pub cost: u32,
    operations: u32,
    buffers: u32,
    bytes: u64,
    /// Evaluating something below has failed. The next read will try again and report it; new nodes do not.
    stalled: bool,
}

impl Weight {
    fn add(&mut self, other: Weight) {
        self.cost = self.cost.saturating_add(other.cost);
        self.operations = self.operations.saturating_add(other.operations);
        self.buffers = self.buffers.saturating_add(other.buffers);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.stalled |= other.stalled;
    }

    fn of_buffer(node: &Node) -> Weight {
        Weight { buffers: 1, bytes: node.bytes() as u64, ..Weight::default() }
    }

    fn estimate(op: Op, recipe: &Recipe) -> Weight {
        let mut weight = Weight { cost: op.cost(), operations: 1, ..Weight::default() };
        for View { node, .. } in recipe.views() {
            weight.add(if node.is_pending() { node.weight } else { Weight::of_buffer(node) });
        }
        weight
    }

    /// Tightens an estimate by walking the graph, counting each node and each view of a buffer once.
    fn recount(self, recipe: &Recipe) -> Weight {
        let mut weight = Weight { cost: self.cost, operations: 1, ..Weight::default() };
        let mut unvisited: Vec<View> = recipe.views().cloned().collect();
        let mut visited: Vec<View> = Vec::new();
        while let Some(view) = unvisited.pop() {
            let same_node = || visited.iter().filter(|other| Arc::ptr_eq(&other.node, &view.node));
            let new_node = same_node().next().is_none();
            if view.node.is_pending() {
                if new_node {
                    let inputs = view.node.inputs();
                    weight.operations += u32::from(!inputs.is_empty());
                    unvisited.extend(inputs);
                }
            } else if new_node {
                weight.add(Weight::of_buffer(&view.node));
            } else if same_node().all(|other| other.layout != view.layout) {
                weight.buffers += 1;
            }
            visited.push(view);
        }
        weight
    }

    fn fits(&self, backend: &dyn Backend) -> bool {
        let memory = (backend.info().global_memory / 4).min(MAX_BYTES);
        self.operations <= MAX_OPERATIONS
            && self.buffers <= MAX_BUFFERS
            && (self.buffers <= BUFFERS_OF_ANY_SIZE || self.bytes <= memory)
    }
}

/// A pending node for `op` of `arguments`. It cannot fail: a failure to evaluate an input waits for the next read.
pub(crate) fn defer(
    backend: &dyn Backend,
    op: Op,
    arguments: SmallVec<[Argument; 2]>,
    dtype: DType,
    shape: &[usize],
) -> View {
    let recipe = Recipe::Apply(op, arguments);
    let mut weight = Weight::estimate(op, &recipe);
    while !weight.fits(backend) && !weight.stalled {
        weight = weight.recount(&recipe);
        let pending = recipe.views().map(|view| &view.node).filter(|node| node.is_pending());
        let Some(heaviest) = pending.max_by_key(|node| node.weight.operations).filter(|_| !weight.fits(backend)) else {
            break;
        };
        match evaluate(backend, [heaviest]) {
            Ok(()) => weight = Weight::estimate(op, &recipe),
            Err(error) => {
                log::debug!("pending work stays pending: {error}");
                weight.stalled = true;
            }
        }
    }
    Node::pending(dtype, shape, recipe, weight)
}
