//! Turns a pending graph into one expression, and says which of its nodes are worth storing.
//!
//! The caller holds the graph lock, so the graph does not change meanwhile.

use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, LazyLock};

use smallvec::SmallVec;

use super::node::{Argument, Node, Recipe, View};
use super::weight::MAX_OPERATIONS;
use crate::DType;
use crate::layout::{Layout, Shape};
use crate::ops::Op;
use crate::plan::{Action, Expression, Fused, Input, Step};
use crate::settings;
use crate::sync::lock;

/// Room for several results that are evaluated together. 24 pointers leave space in 256 bytes of arguments.
const MAX_KERNEL_NODES: usize = 2 * MAX_OPERATIONS as usize;
pub(super) const MAX_KERNEL_BUFFERS: usize = 24;
/// Steps are numbered by a byte, and a node adds up to four.
const MAX_STEPS: usize = 250;
/// A producer that costs more than this is stored before it is broadcast.
const MAX_RECOMPUTED_COST: u32 = 4;

static FUSION: LazyLock<bool> = LazyLock::new(|| settings::get(settings::FUSION).is_none_or(|value| value != "0"));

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
    /// The step that computes it; `None` for a node that is loaded or generated.
    step: Option<u8>,
    /// One entry for each reference that its recipe holds.
    inputs: SmallVec<[usize; 3]>,
    inlined_before: bool,
}

struct Source {
    visited: usize,
    layout: Layout,
    loaded: bool,
    step: u8,
}

pub(super) struct Trace {
    pub shape: Shape,
    pub visited: SmallVec<[Visited; 4]>,
    /// The entries of `visited` that the kernel stores, in the order of the expression's results.
    pub outputs: SmallVec<[usize; 4]>,
    expression: Expression,
    sources: SmallVec<[Source; 3]>,
    scalars: SmallVec<[u64; 4]>,
    entered: usize,
}

impl Trace {
    pub fn new(shape: &[usize]) -> Trace {
        Trace {
            shape: Shape::from_slice(shape),
            visited: SmallVec::new(),
            outputs: SmallVec::new(),
            expression: Expression::default(),
            sources: SmallVec::new(),
            scalars: SmallVec::new(),
            entered: 0,
        }
    }

    /// Adds a pending node of the kernel's shape as a result to store.
    pub fn add_output(&mut self, node: &Arc<Node>) -> Result<(), Obstacle> {
        let (step, visited) = self.compute(node, &Layout::contiguous(&node.shape))?;
        self.add_result(step)?;
        self.outputs.push(visited);
        Ok(())
    }

    /// Adds a view as a result that the kernel consumes.
    pub fn add_value(&mut self, view: &View) -> Result<(), Obstacle> {
        let (step, _) = self.read(view)?;
        self.add_result(step)
    }

    fn add_result(&mut self, step: u8) -> Result<(), Obstacle> {
        self.expression.results.push(step);
        if self.buffers() >= MAX_KERNEL_BUFFERS { Err(Obstacle::TooLarge) } else { Ok(()) }
    }

    /// Also stores a node that the expression computes anyway.
    pub fn add_extra_output(&mut self, visited: usize) {
        self.outputs.push(visited);
        self.expression.results.extend(self.visited[visited].step);
    }

    pub fn buffers(&self) -> usize {
        self.sources.len() + self.outputs.len()
    }

    pub fn with_fused<R>(&self, kernel: impl FnOnce(Fused<'_>) -> R) -> R {
        let inputs = self.sources.iter().map(|source| {
            let node = &self.visited[source.visited].node;
            Input { buffer: node.buffer().filter(|_| source.loaded), dtype: node.dtype, layout: &source.layout }
        });
        let inputs: SmallVec<[_; 4]> = inputs.collect();
        kernel(Fused { expression: &self.expression, shape: &self.shape, inputs: &inputs, scalars: &self.scalars })
    }

    /// Gives the step that holds a view's elements, and its node's entry in `visited`.
    fn read(&mut self, view: &View) -> Result<(u8, usize), Obstacle> {
        if view.node.is_pending() {
            if *FUSION { self.compute(&view.node, &view.layout) } else { Err(Obstacle::Needs(view.node.clone())) }
        } else {
            Ok(self.source(&view.node, &view.layout, true))
        }
    }

    /// The recursion is no deeper than `MAX_KERNEL_NODES`.
    fn compute(&mut self, node: &Arc<Node>, layout: &Layout) -> Result<(u8, usize), Obstacle> {
        let guard = lock(&node.pending);
        let pending = guard.as_ref().expect("a node is published only under the graph lock");
        if pending.claimed {
            return Err(Obstacle::Claimed);
        }
        let Recipe::Apply(op, arguments) = &pending.recipe else {
            return Ok(self.source(node, layout, false));
        };
        // A constant is the same under any view. Other nodes fuse only whole, or cheaply broadcast.
        let constant = pending.recipe.views().next().is_none();
        let whole = layout.shape == node.shape && layout.offset == 0 && layout.is_contiguous();
        let repeated = node.numel() < self.shape.iter().product();
        if !constant && (!whole || (repeated && node.weight.cost > MAX_RECOMPUTED_COST)) {
            return Err(Obstacle::Needs(node.clone()));
        }
        if let Some(visited) = self.find(node) {
            return Ok((self.visited[visited].step.expect("it is computed"), visited));
        }
        self.entered += 1;
        if self.entered > MAX_KERNEL_NODES {
            return Err(Obstacle::TooLarge);
        }

        let (mut steps, mut inputs) = (SmallVec::<[u8; 3]>::new(), SmallVec::new());
        for argument in arguments {
            steps.push(match argument {
                Argument::View(view) => self.read(view).map(|(step, visited)| {
                    inputs.push(visited);
                    step
                })?,
                &Argument::Scalar { dtype, word } => {
                    self.scalars.push(word);
                    self.push(Action::Scalar((self.scalars.len() - 1) as u8), dtype)
                }
            });
        }
        if self.expression.steps.len() > MAX_STEPS {
            return Err(Obstacle::TooLarge);
        }
        let copies = *op == Op::Cast && !constant && self.expression.steps[usize::from(steps[0])].dtype == node.dtype;
        let arguments = [0, 1, 2].map(|index| *steps.get(index).unwrap_or(&steps[0]));
        let step = if copies { steps[0] } else { self.push(Action::Apply(*op, arguments), node.dtype) };
        self.visited.push(Visited { node: node.clone(), step: Some(step), inputs, inlined_before: pending.inlined });
        Ok((step, self.visited.len() - 1))
    }

    fn source(&mut self, node: &Arc<Node>, layout: &Layout, loaded: bool) -> (u8, usize) {
        let visited = self.find(node).unwrap_or_else(|| {
            self.visited.push(Visited {
                node: node.clone(),
                step: None,
                inputs: SmallVec::new(),
                inlined_before: false,
            });
            self.visited.len() - 1
        });
        let layout = layout.broadcast_to(&self.shape);
        if let Some(same) = self.sources.iter().find(|source| source.visited == visited && source.layout == layout) {
            return (same.step, visited);
        }
        let input = self.sources.len() as u8;
        let step = self.push(if loaded { Action::Load(input) } else { Action::Position(input) }, node.dtype);
        self.sources.push(Source { visited, layout, loaded, step });
        (step, visited)
    }

    fn find(&self, node: &Arc<Node>) -> Option<usize> {
        self.visited.iter().position(|visited| Arc::ptr_eq(&visited.node, node))
    }

    fn push(&mut self, action: Action, dtype: DType) -> u8 {
        self.expression.steps.push(Step { action, dtype });
        (self.expression.steps.len() - 1) as u8
    }

    /// For each node, whether anything refers to it besides this trace and the nodes in it: a tensor, another pending
    /// node, or another thread's trace.
    fn held(&self) -> SmallVec<[bool; 16]> {
        let mut references: SmallVec<[usize; 16]> = smallvec::smallvec![1; self.visited.len()];
        self.visited.iter().flat_map(|visited| &visited.inputs).for_each(|&input| references[input] += 1);
        self.visited.iter().zip(references).map(|(visited, known)| Arc::strong_count(&visited.node) > known).collect()
    }

    /// Held nodes that repeat an earlier kernel's work, lowest first.
    ///
    /// A state such as momentum is updated every step, and read only through a value derived from it. Unless it is
    /// stored, its graph grows, and each step needs a new program.
    pub fn repeating(&self) -> SmallVec<[usize; 4]> {
        let (held, mut repeats) = (self.held(), SmallVec::<[bool; 16]>::new());
        for visited in &self.visited {
            repeats.push(visited.inlined_before || visited.inputs.iter().any(|&input| repeats[input]));
        }
        (0..repeats.len()).filter(|index| repeats[*index] && held[*index] && !self.outputs.contains(index)).collect()
    }

    /// The lowest such state, by a stricter test, for kernels that would need another launch to store it: a new held
    /// node built on an earlier one that only it keeps alive. A tensor that is merely reduced twice does not count,
    /// nor does one that is larger than everything it is made from.
    pub fn growing_state(&self) -> Option<&Arc<Node>> {
        let (held, mut buried) = (self.held(), SmallVec::<[bool; 16]>::new());
        let largest = self.sources.iter().filter(|source| source.loaded);
        let largest = largest.map(|source| self.visited[source.visited].node.numel()).max().unwrap_or(usize::MAX);
        for (visited, held) in self.visited.iter().zip(held) {
            let below = visited.inputs.iter().any(|&input| buried[input]);
            if held && below && !visited.inlined_before && visited.node.numel() <= largest {
                return Some(&visited.node);
            }
            buried.push(!held && (below || visited.inlined_before));
        }
        None
    }

    /// Records that the kernel computes its nodes without storing them.
    pub fn mark_inlined(&self) {
        for visited in self.visited.iter().filter(|visited| !visited.inputs.is_empty()) {
            if let Some(pending) = lock(&visited.node.pending).as_mut() {
                pending.inlined = true;
            }
        }
    }

    /// Stored nodes whose buffers the outputs may overwrite: each is read only at the position being written, and
    /// every node that can reach it is either stored by this kernel or dies with it.
    pub fn dying_inputs(&self) -> SmallVec<[&Arc<Node>; 4]> {
        let mut released: SmallVec<[usize; 16]> = smallvec::smallvec![1; self.visited.len()];
        let mut dying = SmallVec::new();
        for (index, visited) in self.visited.iter().enumerate().rev() {
            let dies = Arc::strong_count(&visited.node) == released[index];
            if dies || self.outputs.contains(&index) {
                visited.inputs.iter().for_each(|&input| released[input] += 1);
            }
            let aligned = |source: &Source| source.loaded && source.layout.offset == 0 && source.layout.is_contiguous();
            let same_size = || visited.node.numel() == self.shape.iter().product::<usize>();
            let mut reads = self.sources.iter().filter(|source| source.visited == index);
            if dies && visited.step.is_none() && same_size() && reads.all(aligned) {
                dying.push(&visited.node);
            }
        }
        fence(Ordering::Acquire); // whoever dropped the other references has finished launching with them
        dying
    }
}
