//! Turns a pending graph into one expression. A view of a pending node becomes a view of each of that node's inputs.
//!
//! The caller holds the graph lock, so the graph does not change meanwhile.

use std::sync::Arc;

use smallvec::SmallVec;

use super::fusion_cost::MAX_OPERATIONS;
use super::guards::Guard;
use super::node::{Argument, Linear, Node, Recipe, View};
use super::reading::Reading;
use crate::DType;
use crate::layout::{Layout, Shape};
use crate::ops::{Binary, Op};
use crate::plan::{Action, Expression, Fused, Input};
use crate::sync::lock;

/// Room for several results that are evaluated together.
const MAX_KERNEL_NODES: usize = 2 * MAX_OPERATIONS as usize;
/// A producer that costs more than this, or reads more buffers, is stored rather than computed again.
pub(super) const MAX_RECOMPUTED_COST: u32 = 4;
const MAX_REREAD_BUFFERS: u32 = 2;
/// But a large one that is broadcast only over a few coordinates costs less to repeat than to store and load.
const FEW_COORDINATES: usize = 4;
const LARGE: usize = 1 << 12;
const MAX_COST_FOR_FEW: u32 = 64;
/// Beside a product's own work this much is slight. It allows for the scale and the shift of a batch norm.
const MAX_COST_IN_EPILOGUE: u32 = 48;

/// Why a graph cannot be one kernel yet.
pub(super) enum Obstacle {
    /// This node must be stored first.
    Needs(Arc<Node>),
    /// Another thread is about to store one of the nodes.
    Claimed,
    TooLarge,
}

/// A node that the expression touches. Inputs come before the nodes that use them.
pub(super) struct Visited {
    pub node: Arc<Node>,
    /// The step that holds all of its elements in order, if one computes them.
    pub whole: Option<u8>,
    /// One entry for each reference that its recipe holds.
    pub inputs: SmallVec<[usize; 3]>,
    /// How many of its elements this kernel computes, and how many earlier ones did.
    pub computed: usize,
    pub computed_before: usize,
}

/// One of the kernel's inputs.
pub(super) struct KernelInput {
    /// The entry in `visited` whose buffer it reads, unless it gives only positions.
    pub loaded: Option<usize>,
    pub layout: Layout,
}

/// The step that holds one reading of a node.
struct Value {
    visited: usize,
    reading: Reading,
    step: u8,
}

pub(super) struct Trace {
    pub shape: Shape,
    pub visited: SmallVec<[Visited; 4]>,
    /// The entries of `visited` that the kernel stores, in the order of the expression's results.
    pub outputs: SmallVec<[usize; 4]>,
    /// The product that the expression finishes, and its entry in `visited`.
    pub product: Option<(Box<Linear>, usize)>,
    pub expression: Expression,
    pub sources: SmallVec<[KernelInput; 3]>,
    pub scalars: SmallVec<[u64; 4]>,
    values: SmallVec<[Value; 4]>,
    pub guards: Vec<Guard>,
    entered: usize,
    /// Whether the output waits for a product.
    is_epilogue: bool,
    /// Without fusion, every pending input is stored first.
    fuses: bool,
}

/// A step, and the entry in `visited` of the node that it reads.
type Traced = Result<(u8, usize), Obstacle>;

impl Trace {
    pub fn new(shape: &[usize], fuses: bool) -> Trace {
        Trace {
            shape: Shape::from_slice(shape),
            visited: SmallVec::new(),
            outputs: SmallVec::new(),
            product: None,
            expression: Expression::default(),
            sources: SmallVec::new(),
            scalars: SmallVec::new(),
            values: SmallVec::new(),
            guards: Vec::new(),
            entered: 0,
            is_epilogue: false,
            fuses,
        }
    }

    /// Adds a pending node of the kernel's shape as a result to store.
    pub fn add_output(&mut self, node: &Arc<Node>) -> Result<(), Obstacle> {
        self.is_epilogue = node.waits_for_product();
        let (step, visited) = self.compute(node, Reading::new(&Layout::contiguous(&node.shape)))?;
        self.add_result(step)?;
        self.outputs.push(visited);
        Ok(())
    }

    /// Adds a view as a result that the kernel consumes.
    pub fn add_value(&mut self, view: &View) -> Result<(), Obstacle> {
        let (step, _) = self.read(&view.node, Reading::new(&view.layout))?;
        self.add_result(step)
    }

    fn add_result(&mut self, step: u8) -> Result<(), Obstacle> {
        self.expression.results.push(step);
        if self.is_full() { Err(Obstacle::TooLarge) } else { Ok(()) }
    }

    /// Also stores a node that the expression computes whole.
    pub fn add_extra_output(&mut self, visited: usize) {
        self.outputs.push(visited);
        self.expression.results.extend(self.visited[visited].whole);
    }

    pub fn is_full(&self) -> bool {
        self.sources.len() + self.outputs.len() >= Fused::MAX_BUFFERS
    }

    pub fn with_fused<R>(&self, kernel: impl FnOnce(Fused<'_>) -> R) -> R {
        let inputs = self.sources.iter().map(|source| self.input(source, &source.layout));
        let inputs: SmallVec<[_; 4]> = inputs.collect();
        kernel(Fused { expression: &self.expression, shape: &self.shape, inputs: &inputs, scalars: &self.scalars })
    }

    pub fn input<'a>(&'a self, source: &KernelInput, layout: &'a Layout) -> Input<'a> {
        let node = source.loaded.map(|visited| &self.visited[visited].node);
        Input { buffer: node.and_then(|node| node.buffer()), dtype: node.map_or(DType::I64, |node| node.dtype), layout }
    }

    fn read(&mut self, node: &Arc<Node>, reading: Reading) -> Traced {
        match node.is_pending() {
            true if self.fuses => self.compute(node, reading),
            true => Err(Obstacle::Needs(node.clone())),
            false => self.source(node, reading, true),
        }
    }

    /// The recursion is no deeper than `MAX_KERNEL_NODES`.
    fn compute(&mut self, node: &Arc<Node>, reading: Reading) -> Traced {
        let guard = lock(&node.pending);
        let pending = guard.as_ref().expect("a node is published only under the graph lock");
        if pending.claimed {
            return Err(Obstacle::Claimed);
        }
        if let Recipe::Positions = pending.recipe {
            return self.source(node, reading, false);
        }
        // A constant is the same under any view.
        let constant = pending.recipe.views().next().is_none();
        let known = self.find(node);
        if let Some(value) =
            self.values.iter().find(|value| Some(value.visited) == known && (constant || value.reading == reading))
        {
            return Ok((value.step, value.visited));
        }
        let unfused = || Obstacle::Needs(node.clone());
        let is_slight = self.is_epilogue && node.weight.cost <= MAX_COST_IN_EPILOGUE;
        if !constant
            && !is_slight
            && !is_worth_computing(node, known.map_or(0, |visited| self.visited[visited].computed), reading.count)
        {
            return Err(unfused());
        }
        self.entered += 1;
        if self.entered > MAX_KERNEL_NODES {
            return Err(Obstacle::TooLarge);
        }

        let mut inputs = SmallVec::new();
        let mut read = |trace: &mut Trace, view: &View, reading: Option<Reading>| {
            let (step, visited) = trace.read(&view.node, reading.ok_or_else(unfused)?)?;
            inputs.push(visited);
            Ok(step)
        };
        let step = match &pending.recipe {
            Recipe::Positions => unreachable!("positions are a source"),
            Recipe::Apply(op, arguments) => {
                let mut steps = SmallVec::<[u8; 3]>::new();
                for argument in arguments {
                    steps.push(match argument {
                        Argument::View(view) => read(self, view, reading.of_argument(&node.shape, view))?,
                        &Argument::Scalar { dtype, word } => self.scalar(word, dtype),
                    });
                }
                match op {
                    Op::Cast if !constant => self.expression.cast(steps[0], node.dtype),
                    _ => self.expression.apply(*op, &steps, node.dtype),
                }
            }
            Recipe::Pad(view, padding) => {
                let inner = reading.of_padded(&node.shape, (view, padding), |axis| self.guard(axis, padding.wrap));
                let own =
                    inner.as_ref().map(|inner| SmallVec::<[u8; 8]>::from_slice(&inner.guards[reading.guards.len()..]));
                let step = read(self, view, inner)?;
                self.filled(step, &own.unwrap_or_default(), padding, node.dtype)
            }
            Recipe::Linear(linear) => {
                if let Some(operand) = pending.recipe.views().find(|view| view.node.is_pending()) {
                    return Err(Obstacle::Needs(operand.node.clone()));
                }
                // The first of two products is stored, and the second reads it.
                if let Some((_, first)) = self.product {
                    return Err(Obstacle::Needs(self.finished_on(first)));
                }
                if !reading.is_whole(node.numel()) {
                    return Err(unfused());
                }
                self.product = Some((linear.clone(), self.visited.len()));
                self.expression.push(Action::Product, node.dtype)
            }
        };
        let visited = self.remember(node, reading.clone(), step)?;
        let entry = &mut self.visited[visited];
        entry.whole = entry.whole.or(reading.is_whole(node.numel()).then_some(step));
        (entry.inputs, entry.computed_before) = (inputs, pending.computed);
        entry.computed = entry.computed.saturating_add(reading.count);
        Ok((step, visited))
    }

    /// Reads a stored node, or the positions in one that is not `loaded`.
    fn source(&mut self, node: &Arc<Node>, reading: Reading, loaded: bool) -> Traced {
        let known = self.find(node);
        if let Some(value) = self.values.iter().find(|value| Some(value.visited) == known && value.reading == reading) {
            return Ok((value.step, value.visited));
        }
        if self.expression.steps.len() + 5 * reading.guards.len() + 4 > Fused::MAX_STEPS {
            return Err(Obstacle::TooLarge);
        }
        let (layout, distance) = self.unguarded(&reading);
        let input = self.sources.len() as u8;
        let step = match (distance, loaded) {
            (None, true) => self.expression.push(Action::Load(input), node.dtype),
            (Some(distance), true) => self.expression.push(Action::LoadMoved(input, distance), node.dtype),
            (_, false) => {
                let position = self.expression.push(Action::Position(input), DType::I64);
                distance.map_or(position, |distance| {
                    let distance = self.expression.cast(distance, DType::I64);
                    self.expression.apply(Op::Binary(Binary::Add), &[position, distance], DType::I64)
                })
            }
        };
        let visited = self.remember(node, reading, step)?;
        self.sources.push(KernelInput { loaded: loaded.then_some(visited), layout });
        Ok((step, visited))
    }

    pub fn scalar(&mut self, word: u64, dtype: DType) -> u8 {
        self.scalars.push(word);
        self.expression.push(Action::Scalar((self.scalars.len() - 1) as u8), dtype)
    }

    /// Notes the step that holds a reading of a node, and gives the node's entry in `visited`.
    fn remember(&mut self, node: &Arc<Node>, reading: Reading, step: u8) -> Result<usize, Obstacle> {
        if self.expression.steps.len() > Fused::MAX_STEPS {
            return Err(Obstacle::TooLarge);
        }
        let visited = self.find(node).unwrap_or_else(|| {
            let inputs = SmallVec::new();
            self.visited.push(Visited { node: node.clone(), whole: None, inputs, computed: 0, computed_before: 0 });
            self.visited.len() - 1
        });
        self.values.push(Value { visited, reading, step });
        Ok(visited)
    }

    fn find(&self, node: &Arc<Node>) -> Option<usize> {
        self.visited.iter().position(|visited| Arc::ptr_eq(&visited.node, node))
    }
}

/// Whether a kernel that computes `earlier` elements of a node for other readings should compute `count` more.
fn is_worth_computing(node: &Node, earlier: usize, count: usize) -> bool {
    let weight = node.weight;
    let numel = node.numel();
    if earlier.saturating_add(count) <= numel {
        true
    } else if earlier > 0 {
        weight.cost <= MAX_RECOMPUTED_COST && weight.buffers <= MAX_REREAD_BUFFERS
    } else {
        let over_few = numel >= LARGE && count / numel <= FEW_COORDINATES;
        weight.cost <= if over_few { MAX_COST_FOR_FEW } else { MAX_RECOMPUTED_COST }
    }
}
