//! Fusion: turns a pending graph into one expression, by a depth-first walk from the results to the stored nodes.
//!
//! The caller holds the graph lock, so the graph does not change meanwhile.

use std::sync::Arc;

use smallvec::SmallVec;

use super::fusion_cost::MAX_OPERATIONS;
use super::index_map::IndexMap;
use super::node::{Argument, Node, Padding, PendingGemm, Recipe, View};
use super::padding::Guard;
use super::rearrange::Portion;
use super::rematerialize::is_worth_fusing;
use crate::DType;
use crate::buffer::Buffer;
use crate::layout::{Layout, Shape};
use crate::ops::{Binary, Op};
use crate::plan::{Action, Expression, Fused, Input};
use crate::sync::lock;

/// Twice the limit of one node's graph, to leave room for several results that are evaluated together.
const MAX_FUSED_NODES: usize = 2 * MAX_OPERATIONS as usize;
/// The room that a load needs in the expression, and the further room for each of its guards.
const STEPS_FOR_LOAD: usize = 4;
const STEPS_FOR_GUARD: usize = 5;

/// Why a graph cannot be one kernel yet.
pub(super) enum Obstacle {
    /// This node must be materialised first.
    Needs(Arc<Node>),
    /// This node is rearranged, and no layout over its portions gives the wanted elements.
    InPortions(Arc<Node>),
    /// This node is a deferred write, which has launches of its own.
    Unwritten(Arc<Node>),
    /// Another thread has claimed one of the nodes, and is about to store it.
    Claimed,
    /// The kernel would have too many steps or buffers.
    TooLarge,
}

/// A node that the kernel loads or fuses.
pub(super) struct TracedNode {
    pub node: Arc<Node>,
    /// That of a loaded node. Another thread may rearrange the node before the kernel is launched.
    pub buffer: Option<Arc<Buffer>>,
    /// The step that computes all of its elements in order. Only with one can the node be an output of this kernel.
    pub identity_step: Option<u8>,
    /// For each view in its recipe, the place of that view's node in [`Trace::nodes`]. A loaded node has none.
    pub inputs: SmallVec<[usize; 3]>,
    /// How many of its elements this kernel computes.
    pub fused_here: usize,
    /// How many of its elements earlier kernels computed without storing them.
    pub fused_before: usize,
}

/// One of the kernel's inputs.
pub(super) struct KernelInput {
    /// The place in [`Trace::nodes`] of the node whose buffer it reads. With `None`, it gives the layout's positions.
    pub loaded: Option<usize>,
    pub layout: Layout,
}

/// The GEMM whose epilogue the expression is.
pub(super) struct TracedGemm {
    pub operands: Box<PendingGemm>,
    /// Those of a, b and the bias, as [`TracedNode::buffer`].
    pub buffers: SmallVec<[Arc<Buffer>; 3]>,
    /// Its place in [`Trace::nodes`].
    pub node: usize,
}

/// The elements of a node under one index map.
#[derive(Clone, Copy)]
struct Value {
    /// The step of the expression that gives them.
    step: u8,
    /// The node's place in [`Trace::nodes`].
    node: usize,
}

/// The places of the nodes that a recipe reads.
type RecipeInputs = SmallVec<[usize; 3]>;

/// One kernel's expression, with the nodes that it was made from. It keeps those nodes alive.
#[derive(Default)]
pub(super) struct Trace {
    pub shape: Shape,
    /// In topological order: a node comes after its inputs.
    pub nodes: SmallVec<[TracedNode; 4]>,
    /// The places of the nodes that the kernel stores, in the order of the expression's results.
    pub outputs: SmallVec<[usize; 4]>,
    pub gemm: Option<TracedGemm>,
    pub expression: Expression,
    pub inputs: SmallVec<[KernelInput; 3]>,
    pub scalars: SmallVec<[u64; 4]>,
    pub guards: Vec<Guard>,
    /// What has been traced so far, for common subexpression elimination.
    values: SmallVec<[(Value, IndexMap); 4]>,
    /// A node counts once for each of its index maps.
    fused_nodes: usize,
    /// Whether the output that is being traced has a pending GEMM under it.
    is_epilogue: bool,
    /// False if the device was opened with fusion off. Each pending input is then materialised first.
    fuses: bool,
}

impl Trace {
    pub fn new(shape: &[usize], fuses: bool) -> Trace {
        Trace { shape: Shape::from_slice(shape), fuses, ..Trace::default() }
    }

    /// Adds a pending node of the kernel's shape, as a result that the kernel stores.
    pub fn add_output(&mut self, node: &Arc<Node>) -> Result<(), Obstacle> {
        self.is_epilogue = node.has_pending_gemm();
        let value = self.fuse(node, IndexMap::new(&Layout::contiguous(&node.shape)))?;
        self.add_result(value.step)?;
        self.outputs.push(value.node);
        Ok(())
    }

    /// Also stores a node that is fused already. It must have an `identity_step`.
    pub fn add_extra_output(&mut self, node: usize) {
        self.outputs.push(node);
        self.expression.results.extend(self.nodes[node].identity_step);
    }

    /// Adds a view as a result that the kernel consumes and does not store, as a reduction does.
    pub fn add_consumed(&mut self, view: &View) -> Result<(), Obstacle> {
        let value = self.read(&view.node, IndexMap::new(&view.layout))?;
        self.add_result(value.step)
    }

    pub fn add_scalar(&mut self, word: u64, dtype: DType) -> u8 {
        self.scalars.push(word);
        self.expression.push(Action::Scalar((self.scalars.len() - 1) as u8), dtype)
    }

    /// Whether the kernel has no room for another buffer.
    pub fn is_full(&self) -> bool {
        self.inputs.len() + self.outputs.len() >= Fused::MAX_BUFFERS
    }

    /// Hands `kernel` the expression with its inputs, as a plan takes them.
    pub fn with_fused<R>(&self, kernel: impl FnOnce(Fused<'_>) -> R) -> R {
        let inputs = self.plan_inputs();
        kernel(Fused { expression: &self.expression, shape: &self.shape, inputs: &inputs, scalars: &self.scalars })
    }

    pub fn plan_inputs(&self) -> SmallVec<[Input<'_>; 4]> {
        self.inputs.iter().map(|input| self.plan_input(input, &input.layout)).collect()
    }

    pub fn plan_input<'a>(&'a self, input: &KernelInput, layout: &'a Layout) -> Input<'a> {
        match input.loaded.map(|place| &self.nodes[place]) {
            Some(traced) => Input { buffer: traced.buffer.as_deref(), dtype: traced.node.dtype, layout },
            None => Input { buffer: None, dtype: DType::I64, layout },
        }
    }

    fn add_result(&mut self, step: u8) -> Result<(), Obstacle> {
        self.expression.results.push(step);
        if self.is_full() { Err(Obstacle::TooLarge) } else { Ok(()) }
    }

    fn read(&mut self, node: &Arc<Node>, map: IndexMap) -> Result<Value, Obstacle> {
        if !node.is_pending() {
            self.add_leaf(node, map, Leaf::Buffer)
        } else if self.fuses && node.is_fusable() {
            self.fuse(node, map)
        } else {
            Err(Obstacle::Needs(node.clone()))
        }
    }

    /// Adds the steps that compute a pending node. The recursion is no deeper than `MAX_FUSED_NODES`.
    fn fuse(&mut self, node: &Arc<Node>, map: IndexMap) -> Result<Value, Obstacle> {
        let pending = lock(&node.pending);
        let pending = pending.as_ref().expect("a node is published only under the graph lock");
        if pending.is_claimed {
            return Err(Obstacle::Claimed);
        }
        match pending.recipe {
            Recipe::Positions => return self.add_leaf(node, map, Leaf::Positions),
            Recipe::Write(_) => return Err(Obstacle::Unwritten(node.clone())),
            _ => {}
        }

        // A constant is the same under any index map, and costs nothing to repeat.
        let is_constant = pending.recipe.is_constant();
        let place = self.place_of(node);
        if let Some(value) = self.known_value(place, |known| is_constant || *known == map) {
            return Ok(value);
        }
        let fused_so_far = place.map_or(0, |place| self.nodes[place].fused_here);
        if !is_constant && !is_worth_fusing(node, fused_so_far, map.elements, self.is_epilogue) {
            return Err(Obstacle::Needs(node.clone()));
        }
        self.fused_nodes += 1;
        if self.fused_nodes > MAX_FUSED_NODES {
            return Err(Obstacle::TooLarge);
        }

        let (step, inputs) = match &pending.recipe {
            Recipe::Positions | Recipe::Write(_) => unreachable!("neither is fused"),
            Recipe::Apply(op, arguments) => self.fuse_elementwise(node, &map, *op, arguments)?,
            Recipe::Pad(view, padding) => self.fuse_padding(node, &map, view, padding)?,
            Recipe::Rearranged(portions) => self.fuse_rearranged(node, &map, portions)?,
            Recipe::Gemm(gemm) => {
                if let Some(operand) = pending.recipe.nodes().find(|operand| operand.is_pending()) {
                    return Err(Obstacle::Needs(operand.clone()));
                }
                (self.fuse_gemm(node, &map, gemm)?, RecipeInputs::new())
            }
        };

        let is_identity = map.is_identity(node.numel());
        let elements = map.elements;
        let value = self.remember(node, map, step)?;
        let traced = &mut self.nodes[value.node];
        if is_identity {
            traced.identity_step.get_or_insert(step);
        }
        traced.inputs = inputs;
        // To read a rearranged node again repeats no work.
        traced.fused_before = if pending.recipe.is_rearranged() { 0 } else { pending.fused_elements };
        traced.fused_here = traced.fused_here.saturating_add(elements);
        Ok(value)
    }

    fn fuse_elementwise(
        &mut self,
        node: &Arc<Node>,
        map: &IndexMap,
        op: Op,
        arguments: &[Argument],
    ) -> Result<(u8, RecipeInputs), Obstacle> {
        let mut inputs = RecipeInputs::new();
        let mut steps = SmallVec::<[u8; 3]>::new();
        for argument in arguments {
            match argument {
                Argument::View(view) => {
                    let map = map.of_argument(&node.shape, view).ok_or_else(|| Obstacle::Needs(node.clone()))?;
                    let value = self.read(&view.node, map)?;
                    inputs.push(value.node);
                    steps.push(value.step);
                }
                &Argument::Scalar { dtype, word } => steps.push(self.add_scalar(word, dtype)),
            }
        }
        // A copy of a view needs no step. A constant, which is a cast of a scalar, keeps its step.
        let step = match op {
            Op::Cast if !inputs.is_empty() => self.expression.cast(steps[0], node.dtype),
            _ => self.expression.apply(op, &steps, node.dtype),
        };
        Ok((step, inputs))
    }

    fn fuse_padding(
        &mut self,
        node: &Arc<Node>,
        map: &IndexMap,
        view: &View,
        padding: &Padding,
    ) -> Result<(u8, RecipeInputs), Obstacle> {
        let inner_map = map
            .of_padded(&node.shape, view, padding, |coordinate| self.add_guard(coordinate, padding.wrap))
            .ok_or_else(|| Obstacle::Needs(node.clone()))?;
        let own_guards = SmallVec::<[u8; 8]>::from_slice(&inner_map.guards[map.guards.len()..]);
        let inner = self.read(&view.node, inner_map)?;
        let step = match padding.fill {
            Some(fill) => self.fill_outside(inner.step, &own_guards, fill, node.dtype),
            None => inner.step,
        };
        Ok((step, RecipeInputs::from_slice(&[inner.node])))
    }

    fn fuse_rearranged(
        &mut self,
        node: &Arc<Node>,
        map: &IndexMap,
        portions: &[Portion],
    ) -> Result<(u8, RecipeInputs), Obstacle> {
        let in_portions = || Obstacle::InPortions(node.clone());
        let [portion] = portions else { return Err(in_portions()) };
        let layout = portion.in_node_order().compose(&map.layout).ok_or_else(in_portions)?;
        let copy = self.read(&portion.copy.node, IndexMap { layout, ..map.clone() })?;
        Ok((copy.step, RecipeInputs::from_slice(&[copy.node])))
    }

    /// Makes the expression the epilogue of a GEMM whose operands are stored.
    fn fuse_gemm(&mut self, node: &Arc<Node>, map: &IndexMap, gemm: &PendingGemm) -> Result<u8, Obstacle> {
        // A kernel has one GEMM. Of two, the first is materialised, and the second one's epilogue loads it.
        if let Some(first) = &self.gemm {
            return Err(Obstacle::Needs(self.end_of_epilogue(first)));
        }
        if !map.is_identity(node.numel()) {
            return Err(Obstacle::Needs(node.clone()));
        }
        let buffers = [&gemm.a, &gemm.b].into_iter().chain(&gemm.bias).filter_map(|view| view.node.buffer()).collect();
        self.gemm = Some(TracedGemm { operands: Box::new(gemm.clone()), buffers, node: self.nodes.len() });
        Ok(self.expression.push(Action::Product, node.dtype))
    }

    /// Adds an input of the kernel, and the step that reads it.
    fn add_leaf(&mut self, node: &Arc<Node>, map: IndexMap, leaf: Leaf) -> Result<Value, Obstacle> {
        if let Some(value) = self.known_value(self.place_of(node), |known| *known == map) {
            return Ok(value);
        }
        if self.expression.steps.len() + STEPS_FOR_LOAD + STEPS_FOR_GUARD * map.guards.len() > Fused::MAX_STEPS {
            return Err(Obstacle::TooLarge);
        }
        let (layout, correction) = self.lower_guards(&map);
        let input = self.inputs.len() as u8;
        let step = match (leaf, correction) {
            (Leaf::Buffer, None) => self.expression.push(Action::Load(input), node.dtype),
            (Leaf::Buffer, Some(correction)) => self.expression.push(Action::LoadMoved(input, correction), node.dtype),
            (Leaf::Positions, None) => self.expression.push(Action::Position(input), DType::I64),
            (Leaf::Positions, Some(correction)) => {
                let position = self.expression.push(Action::Position(input), DType::I64);
                let correction = self.expression.cast(correction, DType::I64);
                self.expression.apply(Op::Binary(Binary::Add), &[position, correction], DType::I64)
            }
        };
        let value = self.remember(node, map, step)?;
        self.inputs.push(KernelInput { loaded: (leaf == Leaf::Buffer).then_some(value.node), layout });
        Ok(value)
    }

    /// Notes that `step` gives a node under an index map, and adds the node if it is new.
    fn remember(&mut self, node: &Arc<Node>, map: IndexMap, step: u8) -> Result<Value, Obstacle> {
        if self.expression.steps.len() > Fused::MAX_STEPS {
            return Err(Obstacle::TooLarge);
        }
        let place = self.place_of(node).unwrap_or_else(|| {
            self.nodes.push(TracedNode {
                node: node.clone(),
                buffer: if node.is_pending() { None } else { node.buffer() },
                identity_step: None,
                inputs: SmallVec::new(),
                fused_here: 0,
                fused_before: 0,
            });
            self.nodes.len() - 1
        });
        let value = Value { step, node: place };
        self.values.push((value, map));
        Ok(value)
    }

    fn known_value(&self, place: Option<usize>, map_suits: impl Fn(&IndexMap) -> bool) -> Option<Value> {
        let place = place?;
        let (value, _) = self.values.iter().find(|(value, map)| value.node == place && map_suits(map))?;
        Some(*value)
    }

    fn place_of(&self, node: &Arc<Node>) -> Option<usize> {
        self.nodes.iter().position(|traced| Arc::ptr_eq(&traced.node, node))
    }
}

/// What a leaf of the expression reads.
#[derive(Clone, Copy, PartialEq)]
enum Leaf {
    /// The elements of a stored node.
    Buffer,
    /// The positions themselves, with no load.
    Positions,
}
