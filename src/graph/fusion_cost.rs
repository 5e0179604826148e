//! The size of the pending graph under a node, and the limits that keep it to one kernel.

use std::sync::Arc;

use super::node::{Node, PendingGemm, Recipe, View};
use crate::backend::Backend;

pub(super) const MAX_OPERATIONS: u32 = 32;
const MAX_BUFFERS: u32 = 12;
/// A graph with more buffers than this may keep alive only a quarter of the device's memory, and at most `MAX_BYTES`.
const BUFFERS_OF_ANY_SIZE: u32 = 4;
const MAX_BYTES: u64 = 4 << 30;
/// The longest chain of pending GEMMs, each of which waits for the one before.
const MAX_GEMM_DEPTH: u32 = 4;

const PADDING_INSTRUCTIONS: u32 = 8;
/// So many that no rule takes a GEMM for cheap.
const GEMM_INSTRUCTIONS: u32 = 1000;
const MAX_LIGHT_INSTRUCTIONS: u32 = 7;

/// What a kernel takes on if it fuses a node. It is an upper bound: shared parts of the graph may be counted twice.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct FusionCost {
    /// For each element, in simple instructions, as the table of operations counts them.
    pub instructions: u32,
    /// The pending nodes.
    pub operations: u32,
    /// The views of stored nodes that the kernel would load.
    pub buffers: u32,
    /// The memory that the graph keeps alive.
    pub bytes: u64,
    /// The longest chain of pending GEMMs.
    gemm_depth: u32,
    /// Whether the node is a GEMM itself. To the nodes above, that counts as one buffer, whatever lies below it.
    pub is_gemm: bool,
    /// Evaluating a node below has failed. New nodes above do not try again; the next read does, and reports the error.
    pub is_stalled: bool,
}

impl FusionCost {
    /// Adds up the costs that the inputs have noted, without walking the graph.
    pub fn estimate(recipe: &Recipe) -> FusionCost {
        let mut cost = FusionCost { operations: 1, ..FusionCost::default() };
        for node in recipe.nodes() {
            cost.add(if node.is_fusable() { node.cost } else { FusionCost::of_buffer(node) });
        }
        let own_instructions = match recipe {
            Recipe::Positions | Recipe::Rearranged(_) | Recipe::Write(_) => 0,
            Recipe::Apply(op, _) => op.cost(),
            Recipe::Pad(..) => PADDING_INSTRUCTIONS,
            Recipe::Gemm(gemm) => return FusionCost::of_gemm(gemm, cost),
        };
        cost.instructions = cost.instructions.saturating_add(own_instructions);
        cost
    }

    /// Tightens an estimate by walking the graph. Each node counts once, and so does each view of a buffer.
    pub fn recount(self, recipe: &Recipe) -> FusionCost {
        if self.is_gemm {
            return self;
        }
        let mut cost = FusionCost {
            instructions: self.instructions,
            gemm_depth: self.gemm_depth,
            operations: 1,
            ..FusionCost::default()
        };
        let mut unvisited: Vec<View> = recipe.views().cloned().collect();
        let mut visited: Vec<View> = Vec::new();
        while let Some(view) = unvisited.pop() {
            let node = &view.node;
            let earlier_views = || visited.iter().filter(|other| Arc::ptr_eq(&other.node, node));
            let is_new_node = earlier_views().next().is_none();
            match (node.is_fusable(), is_new_node) {
                (true, true) if node.cost.is_gemm => cost.add(FusionCost { instructions: 0, ..node.cost }),
                (true, true) => {
                    // Constants and positions have no inputs, and are free.
                    let inputs = node.inputs();
                    cost.operations += u32::from(!inputs.is_empty());
                    unvisited.extend(inputs);
                }
                (false, true) => cost.add(FusionCost::of_buffer(node)),
                (false, false) if earlier_views().all(|other| other.layout != view.layout) => cost.buffers += 1,
                (_, false) => {}
            }
            visited.push(view);
        }
        cost
    }

    pub fn fits(&self, backend: &dyn Backend) -> bool {
        let max_bytes = (backend.info().global_memory / 4).min(MAX_BYTES);
        self.operations <= MAX_OPERATIONS
            && self.gemm_depth <= MAX_GEMM_DEPTH
            && self.buffers <= MAX_BUFFERS
            && (self.buffers <= BUFFERS_OF_ANY_SIZE || self.bytes <= max_bytes)
    }

    pub fn has_gemm(&self) -> bool {
        self.gemm_depth > 0
    }

    /// Whether it is a few cheap operations, which a larger kernel fuses without materialising any.
    pub fn is_light(&self) -> bool {
        !self.has_gemm() && self.instructions <= MAX_LIGHT_INSTRUCTIONS && self.buffers <= BUFFERS_OF_ANY_SIZE
    }

    fn of_buffer(node: &Node) -> FusionCost {
        FusionCost { buffers: 1, bytes: node.bytes() as u64, ..FusionCost::default() }
    }

    fn of_gemm(gemm: &PendingGemm, operands: FusionCost) -> FusionCost {
        FusionCost {
            instructions: GEMM_INSTRUCTIONS,
            operations: 1,
            buffers: 1,
            bytes: gemm.a.node.bytes() as u64,
            gemm_depth: operands.gemm_depth + 1,
            is_gemm: true,
            is_stalled: operands.is_stalled,
        }
    }

    fn add(&mut self, other: FusionCost) {
        self.instructions = self.instructions.saturating_add(other.instructions);
        self.operations = self.operations.saturating_add(other.operations);
        self.buffers = self.buffers.saturating_add(other.buffers);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.gemm_depth = self.gemm_depth.max(other.gemm_depth);
        self.is_stalled |= other.is_stalled;
    }
}
