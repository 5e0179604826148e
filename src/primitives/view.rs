//! Views: other layouts over the same node.

use super::Tensor;
use crate::graph::View;
use crate::layout::Layout;

impl Tensor {
    pub(crate) fn with_layout(&self, layout: Layout) -> Tensor {
        Tensor::from_view(View { node: self.view.node.clone(), layout }, &self.device)
    }

    /// A view in a shape that this tensor broadcasts to.
    pub(crate) fn broadcast(&self, shape: &[usize]) -> Tensor {
        self.with_layout(self.layout().broadcast_to(shape))
    }

    /// One position of an axis, without that axis.
    pub(super) fn at(&self, axis: usize, position: usize) -> Tensor {
        self.with_layout(self.layout().clone().select(axis, position))
    }

    /// The same elements in the same order, in a shape of the same count. It copies only where the strides require it.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Tensor {
        match self.layout().reshape(shape) {
            Some(layout) => self.with_layout(layout),
            None => self.duplicate().with_layout(Layout::contiguous(shape)),
        }
    }

    /// This tensor in row-major order, at any offset. It copies only if it must.
    pub(crate) fn in_order(&self) -> Tensor {
        if self.layout().is_contiguous() { self.clone() } else { self.duplicate() }
    }

    /// A copy that is launched at once. If that fails, it stays pending and the next read reports why.
    pub(crate) fn duplicate(&self) -> Tensor {
        let copy = self.pending_copy(self.dtype());
        if let Err(error) = copy.eval() {
            log::debug!("a copy stays pending: {error}");
        }
        copy
    }
}
