//! Nodes, which hold a tensor's elements or the recipe for them, and views of nodes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use smallvec::SmallVec;

use super::bounds::{Bounds, Known};
use super::deferred_write::DeferredWrite;
use super::fusion_cost::FusionCost;
use super::loop_carried::Fingerprint;
use super::rearrange::{Backoff, Portion};
use crate::DType;
use crate::buffer::Buffer;
use crate::layout::{Layout, Shape};
use crate::ops::{Op, Unary};
use crate::plan::Wrap;
use crate::plan::gemm::Product;
use crate::sync::lock;

/// A contiguous array, in one of three states. Evaluation takes it from pending to stored, and only
/// [`Node::rearrange`] takes it back. Both hold the graph lock.
///
/// | State | `buffer` | `pending` |
/// |---|---|---|
/// | Pending | not set | the recipe |
/// | Stored | set | `None` |
/// | Empty (no elements) | not set | `None` |
pub(crate) struct Node {
    pub dtype: DType,
    pub shape: Shape,
    /// Two nodes share a buffer only for a moment, when an input that is about to be dropped donates it to a result.
    buffer: Mutex<Option<Arc<Buffer>>>,
    /// Whether there is a buffer, for the many callers that need no more.
    is_stored: AtomicBool,
    pub(super) pending: Mutex<Option<Pending>>,
    /// As estimated when the node was made. It means nothing once the node is stored.
    pub(super) cost: FusionCost,
    pub(super) fingerprint: Fingerprint,
    /// Some of the pending nodes that keep this one alive. See `pending_readers`.
    pub(super) readers: Mutex<SmallVec<[Weak<Node>; 2]>>,
    pub(super) backoff: Backoff,
    /// What the host knows of its values, if they are integers.
    pub(super) known: Mutex<Option<Box<Known>>>,
    is_nhwc: AtomicBool,
    is_fusion_barrier: AtomicBool,
}

pub(super) struct Pending {
    pub recipe: Recipe,
    /// How many elements kernels have computed without storing them. An element counts each time.
    pub fused_elements: usize,
    /// A thread is writing this node over one of its inputs, so no other thread may compute it from those.
    pub is_claimed: bool,
}

impl Pending {
    pub fn new(recipe: Recipe) -> Pending {
        Pending { recipe, fused_elements: 0, is_claimed: false }
    }
}

#[allow(
    clippy::large_enum_variant,
    reason = "nearly every recipe is the large one, and a box would cost an allocation"
)]
pub(crate) enum Recipe {
    /// An iota: each element is its own position, as i64.
    Positions,
    /// An elementwise operation. The arguments broadcast to the node's shape.
    Apply(Op, SmallVec<[Argument; 2]>),
    Pad(View, Padding),
    Gemm(Box<PendingGemm>),
    /// The node's own elements, stored in another order. See `rearrange`.
    Rearranged(Vec<Portion>),
    /// Another node, with a part of it replaced. No kernel fuses it.
    Write(Box<DeferredWrite>),
}

/// How a node extends a view. The view has as many axes as the node, and is not empty.
pub(crate) struct Padding {
    /// For each axis, where the view starts in the node. Below zero, its start is cut off.
    pub before: SmallVec<[isize; 4]>,
    pub wrap: Wrap,
    /// A scalar that takes the place of whatever lies outside the view.
    pub fill: Option<u64>,
}

/// `a @ b + bias`, from a `linear` or a convolution. The node may have any shape with that many elements.
#[derive(Clone)]
pub(crate) struct PendingGemm {
    pub a: View,
    /// It has the dtype of `a`. Or `a` is f32, and this is f16, bf16 or the words of quantised blocks.
    pub b: View,
    pub bias: Option<View>,
    /// The sizes, and where the three operands lie in their nodes.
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
    fn new(dtype: DType, shape: &[usize]) -> Node {
        Node {
            dtype,
            shape: Shape::from_slice(shape),
            buffer: Mutex::new(None),
            is_stored: AtomicBool::new(false),
            pending: Mutex::new(None),
            cost: FusionCost::default(),
            fingerprint: Fingerprint::default(),
            readers: Mutex::default(),
            backoff: Backoff::default(),
            known: Mutex::new(None),
            is_nhwc: AtomicBool::new(false),
            is_fusion_barrier: AtomicBool::new(false),
        }
    }

    fn into_view(self) -> View {
        let layout = Layout::contiguous(&self.shape);
        View { node: Arc::new(self), layout }
    }

    pub fn stored(dtype: DType, shape: &[usize], buffer: Buffer) -> View {
        let mut node = Node::new(dtype, shape);
        node.buffer = Mutex::new(Some(Arc::new(buffer)));
        node.is_stored = AtomicBool::new(true);
        node.into_view()
    }

    /// For a shape with no elements.
    pub fn empty(dtype: DType, shape: &[usize]) -> View {
        Node::new(dtype, shape).into_view()
    }

    /// 0, 1, 2 and so on in row-major order, as i64. Any view of it fuses, so it need never be stored.
    pub fn positions(shape: &[usize]) -> View {
        let view = Node::pending(DType::I64, shape, Recipe::Positions, FusionCost::default(), Fingerprint::default());
        view.node.set_bounds(Bounds::below(view.node.numel()));
        view
    }

    /// If the shape has no elements, the node is empty and the recipe is dropped.
    pub(super) fn pending(
        dtype: DType,
        shape: &[usize],
        recipe: Recipe,
        cost: FusionCost,
        fingerprint: Fingerprint,
    ) -> View {
        let mut node = Node::new(dtype, shape);
        node.cost = cost;
        node.fingerprint = fingerprint;
        if !shape.contains(&0) {
            node.pending = Mutex::new(Some(Pending::new(recipe)));
        }
        node.into_view()
    }

    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.numel() * self.dtype.size()
    }

    pub fn buffer(&self) -> Option<Arc<Buffer>> {
        lock(&self.buffer).clone()
    }

    /// Makes this node stored, unless another thread has done so. The caller then drops the recipe.
    pub(super) fn publish(&self, buffer: &Arc<Buffer>) {
        lock(&self.buffer).get_or_insert_with(|| buffer.clone());
        self.is_stored.store(true, Release);
    }

    /// Makes this node pending. The caller has given it a recipe.
    pub(super) fn take_buffer(&self) -> Option<Arc<Buffer>> {
        // A barrier was meant for the old recipe.
        self.is_fusion_barrier.store(false, Relaxed);
        self.is_stored.store(false, Release);
        lock(&self.buffer).take()
    }

    pub fn is_pending(&self) -> bool {
        !self.is_stored.load(Acquire) && self.numel() > 0
    }

    pub fn is_rearranged(&self) -> bool {
        self.is_pending() && lock(&self.pending).as_ref().is_some_and(|pending| pending.recipe.is_rearranged())
    }

    pub fn is_deferred_write(&self) -> bool {
        lock(&self.pending).as_ref().is_some_and(|pending| matches!(pending.recipe, Recipe::Write(_)))
    }

    /// The views that the recipe reads. A stored node has none.
    pub(super) fn inputs(&self) -> SmallVec<[View; 2]> {
        lock(&self.pending).iter().flat_map(|pending| pending.recipe.views()).cloned().collect()
    }

    /// Whether it holds images with their channels last. Elementwise work on such a node keeps that layout.
    pub fn is_nhwc(&self) -> bool {
        self.is_nhwc.load(Relaxed)
    }

    /// Only for a node that no other handle has seen yet.
    pub fn mark_nhwc(&self) {
        self.is_nhwc.store(true, Relaxed);
    }

    /// No kernel will fuse this node: the first to read it has it materialised. Only for a node that is new.
    pub fn mark_fusion_barrier(&self) {
        self.is_fusion_barrier.store(true, Relaxed);
    }

    /// Whether it is pending, and a kernel that reads it may compute it.
    pub fn is_fusable(&self) -> bool {
        self.is_pending() && !self.is_fusion_barrier.load(Relaxed)
    }

    /// Whether it is stored, or is a few cheap operations that any kernel can fuse.
    pub fn is_light(&self) -> bool {
        !self.is_pending() || (self.is_fusable() && self.cost.is_light())
    }

    /// The operation and its argument, if this node is pending as a unary operation.
    pub fn as_unary(&self) -> Option<(Unary, View)> {
        let pending = lock(&self.pending);
        let Recipe::Apply(Op::Unary(op), arguments) = &pending.as_ref()?.recipe else { return None };
        let [Argument::View(argument)] = &arguments[..] else { return None };
        Some((*op, argument.clone()))
    }

    /// The operation and its arguments, if this node is pending as an elementwise operation.
    pub(super) fn as_elementwise(&self) -> Option<(Op, SmallVec<[Argument; 2]>)> {
        let pending = lock(&self.pending);
        let Recipe::Apply(op, arguments) = &pending.as_ref()?.recipe else { return None };
        Some((*op, arguments.clone()))
    }

    /// Whether it is pending as one number.
    pub fn is_constant(&self) -> bool {
        lock(&self.pending).as_ref().is_some_and(|pending| pending.recipe.is_constant())
    }

    pub(super) fn is_positions(&self) -> bool {
        lock(&self.pending).as_ref().is_some_and(|pending| matches!(pending.recipe, Recipe::Positions))
    }

    fn take_inputs(&mut self) -> SmallVec<[Arc<Node>; 3]> {
        let pending = self.pending.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        pending.iter().flat_map(|pending| pending.recipe.nodes()).cloned().collect()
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

impl Argument {
    fn as_view(&self) -> Option<&View> {
        match self {
            Argument::View(view) => Some(view),
            Argument::Scalar { .. } => None,
        }
    }
}

impl Recipe {
    /// The views that it reads, in order.
    pub fn views(&self) -> impl Iterator<Item = &View> {
        let (arguments, others) = match self {
            Recipe::Positions | Recipe::Rearranged(_) => (&[][..], [None; 3]),
            Recipe::Apply(_, arguments) => (&arguments[..], [None; 3]),
            Recipe::Pad(view, _) => (&[][..], [Some(view), None, None]),
            Recipe::Gemm(gemm) => (&[][..], [Some(&gemm.a), Some(&gemm.b), gemm.bias.as_ref()]),
            Recipe::Write(write) => (&[][..], [Some(&write.old), Some(&write.value), None]),
        };
        let portions = if let Recipe::Rearranged(portions) = self { &portions[..] } else { &[] };
        let copies = portions.iter().map(|portion| &portion.copy);
        arguments.iter().filter_map(Argument::as_view).chain(others.into_iter().flatten()).chain(copies)
    }

    pub(super) fn is_constant(&self) -> bool {
        matches!(self, Recipe::Apply(..)) && self.views().next().is_none()
    }

    pub(super) fn is_rearranged(&self) -> bool {
        matches!(self, Recipe::Rearranged(_))
    }

    /// The node of each of those views.
    pub(super) fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.views().map(|view| &view.node)
    }

    /// Visits each node under this recipe once, breadth first. `visit` says whether to look under that node too.
    pub(super) fn walk(&self, mut visit: impl FnMut(&Arc<Node>) -> bool) {
        let mut queue: SmallVec<[Arc<Node>; 8]> = self.nodes().cloned().collect();
        let mut next = 0;
        while let Some(node) = queue.get(next).cloned() {
            let is_new = !queue[..next].iter().any(|earlier| Arc::ptr_eq(earlier, &node));
            if is_new
                && visit(&node)
                && let Some(pending) = lock(&node.pending).as_ref()
            {
                queue.extend(pending.recipe.nodes().cloned());
            }
            next += 1;
        }
    }
}
