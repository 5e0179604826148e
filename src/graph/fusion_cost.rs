//! Keeps pending graphs small enough for one kernel, by evaluating inputs when a new node would pass the limits.

use std::sync::Arc;

use super::carried::{self, Pattern};
use super::node::{Node, Recipe, View};
use super::{evaluate, readers};
use crate::DType;
use crate::backend::Backend;

pub(super) const MAX_OPERATIONS: u32 = 32;
const MAX_BUFFERS: u32 = 12;
/// More than this many buffers may keep alive a quarter of the device's memory, or `MAX_BYTES`.
const BUFFERS_OF_ANY_SIZE: u32 = 4;
const MAX_BYTES: u64 = 4 << 30;
/// The most pending products that may each wait for the one before.
const MAX_PRODUCTS: u32 = 4;
/// In simple instructions, as the table of operations counts them.
const PADDING_COST: u32 = 8;
const LIGHT_COST: u32 = 7;
const PRODUCT_COST: u32 = 1000;

/// An upper bound on the pending graph under a node: shared parts may be counted twice.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct FusionCost {
    pub cost: u32,
    operations: u32,
    pub buffers: u32,
    pub bytes: u64,
    /// The longest chain of pending products.
    products: u32,
    /// Whether the node is a product itself. A kernel above it sees a buffer, and nothing of what lies below.
    pub is_product: bool,
    pub pattern: Pattern,
    /// Evaluating something below has failed. The next read will try again and report it; new nodes do not.
    stalled: bool,
}

impl FusionCost {
    fn add(&mut self, other: FusionCost) {
        self.cost = self.cost.saturating_add(other.cost);
        self.operations = self.operations.saturating_add(other.operations);
        self.buffers = self.buffers.saturating_add(other.buffers);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.products = self.products.max(other.products);
        self.stalled |= other.stalled;
    }

    fn of_buffer(node: &Node) -> FusionCost {
        FusionCost { buffers: 1, bytes: node.bytes() as u64, ..FusionCost::default() }
    }

    fn estimate(recipe: &Recipe) -> FusionCost {
        let mut weight = FusionCost { operations: 1, ..FusionCost::default() };
        for View { node, .. } in recipe.views() {
            weight.add(if node.is_pending() { node.weight } else { FusionCost::of_buffer(node) });
        }
        let own = match recipe {
            Recipe::Positions => 0,
            Recipe::Apply(op, _) => op.cost(),
            Recipe::Pad(..) => PADDING_COST,
            Recipe::Linear(linear) => {
                let products = weight.products + 1;
                let bytes = linear.input.node.bytes() as u64;
                return FusionCost {
                    cost: PRODUCT_COST,
                    operations: 1,
                    buffers: 1,
                    bytes,
                    products,
                    is_product: true,
                    ..weight
                };
            }
        };
        FusionCost { cost: weight.cost.saturating_add(own), ..weight }
    }

    /// Tightens an estimate by walking the graph, counting each node and each view of a buffer once.
    fn recount(self, recipe: &Recipe) -> FusionCost {
        if self.is_product {
            return self;
        }
        let mut weight =
            FusionCost { cost: self.cost, products: self.products, operations: 1, ..FusionCost::default() };
        let mut unvisited: Vec<View> = recipe.views().cloned().collect();
        let mut visited: Vec<View> = Vec::new();
        while let Some(view) = unvisited.pop() {
            let same_node = || visited.iter().filter(|other| Arc::ptr_eq(&other.node, &view.node));
            let new_node = same_node().next().is_none();
            if view.node.is_pending() {
                if new_node && view.node.weight.is_product {
                    weight.add(FusionCost { cost: 0, ..view.node.weight });
                } else if new_node {
                    let inputs = view.node.inputs();
                    weight.operations += u32::from(!inputs.is_empty());
                    unvisited.extend(inputs);
                }
            } else if new_node {
                weight.add(FusionCost::of_buffer(&view.node));
            } else if same_node().all(|other| other.layout != view.layout) {
                weight.buffers += 1;
            }
            visited.push(view);
        }
        weight
    }

    pub fn has_products(&self) -> bool {
        self.products > 0
    }

    /// Whether it is a few cheap operations, which a larger kernel takes in without storing any.
    pub fn is_light(&self) -> bool {
        self.products == 0 && self.cost <= LIGHT_COST && self.buffers <= BUFFERS_OF_ANY_SIZE
    }

    fn fits(&self, backend: &dyn Backend) -> bool {
        let memory = (backend.info().global_memory / 4).min(MAX_BYTES);
        self.operations <= MAX_OPERATIONS
            && self.products <= MAX_PRODUCTS
            && self.buffers <= MAX_BUFFERS
            && (self.buffers <= BUFFERS_OF_ANY_SIZE || self.bytes <= memory)
    }
}

/// A pending node. It cannot fail: a failure to evaluate an input waits for the next read.
pub(crate) fn defer(backend: &dyn Backend, recipe: Recipe, dtype: DType, shape: &[usize]) -> View {
    let pattern_now = || Pattern::of(&recipe, backend.counters().launches.get());
    let mut pattern = pattern_now();
    if let Some(state) = carried::state_under(&recipe, pattern, shape)
        && let Err(error) = evaluate(backend, [&state])
    {
        log::debug!("a loop's state stays pending: {error}");
    }
    let mut weight = FusionCost::estimate(&recipe);
    while !weight.fits(backend) && !weight.stalled {
        weight = weight.recount(&recipe);
        let pending = recipe.views().map(|view| &view.node).filter(|node| node.is_pending());
        let Some(heaviest) = pending.max_by_key(|node| node.weight.operations).filter(|_| !weight.fits(backend)) else {
            break;
        };
        match evaluate(backend, [heaviest]) {
            Ok(()) => (weight, pattern) = (FusionCost::estimate(&recipe), pattern_now()),
            Err(error) => {
                log::debug!("pending work stays pending: {error}");
                weight.stalled = true;
            }
        }
    }
    let pads = matches!(recipe, Recipe::Pad(..));
    let view = Node::pending(dtype, shape, recipe, FusionCost { pattern, ..weight });
    if pads {
        readers::note(&view.node);
    }
    view
}
