//! The values that tensors look at.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use smallvec::SmallVec;

use super::weight::Weight;
use crate::DType;
use crate::backend::Buffer;
use crate::layout::{Layout, Shape};
use crate::ops::Op;
use crate::sync::lock;

/// A contiguous array: stored in a buffer, pending as a recipe, or empty and neither.
pub(crate) struct Node {
    pub dtype: DType,
    pub shape: Shape,
    /// Shared only for a moment, when a kernel writes its result over an input that is about to be dropped.
    pub(super) buffer: OnceLock<Arc<Buffer>>,
    pub(super) pending: Mutex<Option<Pending>>,
    pub(super) weight: Weight,
}

pub(super) struct Pending {
    pub recipe: Recipe,
    /// A kernel has computed this value without storing it.
    pub inlined: bool,
    /// A thread is storing this value over one of its inputs, so no other may compute it.
    pub claimed: bool,
}

#[allow(
    clippy::large_enum_variant,
    reason = "nearly every recipe is the large one, and a box would cost an allocation"
)]
pub(super) enum Recipe {
    /// Each element is its own position, as i64.
    Positions,
    /// The arguments broadcast to the node's shape.
    Apply(Op, SmallVec<[Argument; 2]>),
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
        weight: Weight,
    ) -> View {
        let pending = Mutex::new(recipe.map(|recipe| Pending { recipe, inlined: false, claimed: false }));
        let node = Node { dtype, shape: Shape::from_slice(shape), buffer, pending, weight };
        View { node: Arc::new(node), layout: Layout::contiguous(shape) }
    }

    pub fn stored(dtype: DType, shape: &[usize], buffer: Buffer) -> View {
        Node::whole(dtype, shape, Arc::new(buffer).into(), None, Weight::default())
    }

    /// For a shape with no elements.
    pub fn empty(dtype: DType, shape: &[usize]) -> View {
        Node::whole(dtype, shape, OnceLock::new(), None, Weight::default())
    }

    /// 0, 1, 2 and so on in row-major order, as i64. Any view of it fuses, so it need never be stored.
    pub fn positions(shape: &[usize]) -> View {
        Node::pending(DType::I64, shape, Recipe::Positions, Weight::default())
    }

    pub(super) fn pending(dtype: DType, shape: &[usize], recipe: Recipe, weight: Weight) -> View {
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

    fn take_inputs(&mut self) -> impl Iterator<Item = Arc<Node>> + use<> {
        let arguments = match self.pending.get_mut().unwrap_or_else(PoisonError::into_inner).take() {
            Some(Pending { recipe: Recipe::Apply(_, arguments), .. }) => arguments,
            _ => SmallVec::new(),
        };
        arguments
            .into_iter()
            .filter_map(|argument| if let Argument::View(view) = argument { Some(view.node) } else { None })
    }
}

/// A chain grows without bound while its device keeps failing, so it is dropped without recursion.
impl Drop for Node {
    fn drop(&mut self) {
        let mut orphans: SmallVec<[Arc<Node>; 8]> = self.take_inputs().collect();
        while let Some(orphan) = orphans.pop() {
            if let Some(mut node) = Arc::into_inner(orphan) {
                orphans.extend(node.take_inputs());
            }
        }
    }
}

impl Recipe {
    pub fn views(&self) -> impl Iterator<Item = &View> {
        let arguments = match self {
            Recipe::Positions => &[][..],
            Recipe::Apply(_, arguments) => arguments,
        };
        arguments.iter().filter_map(|argument| if let Argument::View(view) = argument { Some(view) } else { None })
    }
}
