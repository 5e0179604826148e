//! The values that tensors look at.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use smallvec::SmallVec;

use super::fusion_cost::FusionCost;
use crate::DType;
use crate::buffer::Buffer;
use crate::layout::{Layout, Shape};
use crate::ops::{Op, Unary};
use crate::plan::Wrap;
use crate::plan::gemm::Product;
use crate::sync::lock;

/// A contiguous array: stored in a buffer, pending as a recipe, or empty and neither.
pub(crate) struct Node {
    pub dtype: DType,
    pub shape: Shape,
    /// Shared only for a moment, when a kernel writes its result over an input that is about to be dropped.
    pub(super) buffer: OnceLock<Arc<Buffer>>,
    pub(super) pending: Mutex<Option<Pending>>,
    pub(super) weight: FusionCost,
    /// Some of the pending nodes that keep this one alive, for `readers`.
    pub(super) readers: Mutex<SmallVec<[Weak<Node>; 2]>>,
    holds_images: AtomicBool,
}

pub(super) struct Pending {
    pub recipe: Recipe,
    /// How many of its elements kernels have computed without storing them.
    pub computed: usize,
    /// A thread is storing this value over one of its inputs, so no other may compute it.
    pub claimed: bool,
}

#[allow(
    clippy::large_enum_variant,
    reason = "nearly every recipe is the large one, and a box would cost an allocation"
)]
pub(crate) enum Recipe {
    /// Each element is its own position, as i64.
    Positions,
    /// The arguments broadcast to the node's shape.
    Apply(Op, SmallVec<[Argument; 2]>),
    Pad(View, Padding),
    Linear(Box<Linear>),
}

/// How a node extends a view that has as many axes, and is not empty.
pub(crate) struct Padding {
    /// For each axis, where the view starts in the node. Below zero, its start is cut off.
    pub before: SmallVec<[isize; 4]>,
    pub wrap: Wrap,
    /// A scalar that takes the place of whatever lies outside the view.
    pub fill: Option<u64>,
}

/// A matrix product with a bias: a `linear` or a convolution. The node has any shape with as many elements as it has.
#[derive(Clone)]
pub(crate) struct Linear {
    pub input: View,
    /// Of the input's dtype, or f16 or bf16 where that is f32, or the words of quantised blocks.
    pub weight: View,
    pub bias: Option<View>,
    /// Where the three lie in their nodes, as a, b and the addend.
    pub product: Product,
}

#[derive(Clone)]
pub(crate) enum Argument {
    View(View),
    Scalar { dtype: DType, word: u64 },
}

/// Elements of a node, as a layout picks them.
#[derive(Clone)]
pub(crate) struct View {
    pub node: Arc<Node>,
    pub layout: Layout,
}

impl Node {
    fn whole(
        dtype: DType,
        shape: &[usize],
        buffer: OnceLock<Arc<Buffer>>,
        recipe: Option<Recipe>,
        weight: FusionCost,
    ) -> View {
        let pending = Mutex::new(recipe.map(|recipe| Pending { recipe, computed: 0, claimed: false }));
        let (readers, holds_images) = Default::default();
        let node = Node { dtype, shape: Shape::from_slice(shape), buffer, pending, weight, readers, holds_images };
        View { node: Arc::new(node), layout: Layout::contiguous(shape) }
    }

    pub fn stored(dtype: DType, shape: &[usize], buffer: Buffer) -> View {
        Node::whole(dtype, shape, Arc::new(buffer).into(), None, FusionCost::default())
    }

    /// For a shape with no elements.
    pub fn empty(dtype: DType, shape: &[usize]) -> View {
        Node::whole(dtype, shape, OnceLock::new(), None, FusionCost::default())
    }

    /// 0, 1, 2 and so on in row-major order, as i64. Any view of it fuses, so it need never be stored.
    pub fn positions(shape: &[usize]) -> View {
        Node::pending(DType::I64, shape, Recipe::Positions, FusionCost::default())
    }

    pub(super) fn pending(dtype: DType, shape: &[usize], recipe: Recipe, weight: FusionCost) -> View {
        Node::whole(dtype, shape, OnceLock::new(), (!shape.contains(&0)).then_some(recipe), weight)
    }

    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.numel() * self.dtype.size()
    }

    pub fn buffer(&self) -> Option<&Buffer> {
        self.buffer.get().map(|buffer| &**buffer)
    }

    pub fn is_pending(&self) -> bool {
        self.buffer.get().is_none() && self.numel() > 0
    }

    /// The views that this node still needs.
    pub(super) fn inputs(&self) -> SmallVec<[View; 2]> {
        lock(&self.pending).iter().flat_map(|pending| pending.recipe.views()).cloned().collect()
    }

    /// Whether it holds images with their channels last, which elementwise work on them keeps so.
    pub fn holds_images(&self) -> bool {
        self.holds_images.load(Relaxed)
    }

    /// For a node that no other handle has seen yet.
    pub fn mark_as_images(&self) {
        self.holds_images.store(true, Relaxed);
    }

    pub fn is_light(&self) -> bool {
        !self.is_pending() || self.weight.is_light()
    }

    /// The function and its argument, if this node is pending as a function of one tensor.
    pub fn as_function(&self) -> Option<(Unary, View)> {
        match &lock(&self.pending).as_ref()?.recipe {
            Recipe::Apply(Op::Unary(op), arguments) => match &arguments[..] {
                [Argument::View(argument)] => Some((*op, argument.clone())),
                _ => None,
            },
            _ => None,
        }
    }

    fn take_inputs(&mut self) -> SmallVec<[Arc<Node>; 3]> {
        let pending = self.pending.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        pending.iter().flat_map(|pending| pending.recipe.views()).map(|view| view.node.clone()).collect()
    }
}

/// A chain grows without bound while its device keeps failing, so it is dropped without recursion.
impl Drop for Node {
    fn drop(&mut self) {
        let mut orphans: SmallVec<[Arc<Node>; 8]> = self.take_inputs().into_iter().collect();
        while let Some(orphan) = orphans.pop() {
            if let Some(mut node) = Arc::into_inner(orphan) {
                orphans.extend(node.take_inputs());
            }
        }
    }
}

impl Recipe {
    pub fn views(&self) -> impl Iterator<Item = &View> {
        let (arguments, others) = match self {
            Recipe::Positions => (&[][..], [None; 3]),
            Recipe::Apply(_, arguments) => (&arguments[..], [None; 3]),
            Recipe::Pad(view, _) => (&[][..], [Some(view), None, None]),
            Recipe::Linear(linear) => (&[][..], [Some(&linear.input), Some(&linear.weight), linear.bias.as_ref()]),
        };
        let views =
            arguments.iter().filter_map(|argument| if let Argument::View(view) = argument { Some(view) } else { None });
        views.chain(others.into_iter().flatten())
    }

    /// Visits each node under this recipe once. `visit` says whether to look under that node too.
    pub(super) fn walk(&self, mut visit: impl FnMut(&Arc<Node>) -> bool) {
        let mut found: SmallVec<[Arc<Node>; 8]> = self.views().map(|view| view.node.clone()).collect();
        let mut next = 0;
        while let Some(node) = found.get(next).cloned() {
            if !found[..next].iter().any(|earlier| Arc::ptr_eq(earlier, &node)) && visit(&node) {
                let pending = lock(&node.pending);
                found.extend(pending.iter().flat_map(|pending| pending.recipe.views()).map(|view| view.node.clone()));
            }
            next += 1;
        }
    }
}
