//! Index maps: which element of a node a kernel wants at each of its own positions.
//!
//! The map of a node gives the maps of its inputs, so a view is pushed down to the loads. For `(&x * 2.0).t()`, the
//! kernel wants the product transposed, and therefore loads `x` transposed.

use smallvec::SmallVec;

use super::node::{Padding, View};
use crate::layout::Layout;

#[derive(Clone, PartialEq)]
pub(super) struct IndexMap {
    /// It has the kernel's axes, and then one more axis for each guard. The index along a guard's axis is that guard's
    /// coordinate, brought back inside the padded view.
    pub layout: Layout,
    /// The guards of the padding above the node, as places in the trace's list.
    pub guards: SmallVec<[u8; 8]>,
    /// How many elements of the node the kernel computes for this map. Those under narrow padding are not counted.
    pub elements: usize,
}

/// The index along one padded axis.
#[derive(PartialEq)]
pub(super) struct Coordinate {
    /// Its value at each of the kernel's positions. Under the padding it is negative, or at least `size`.
    pub layout: Layout,
    /// The size of that axis in the view that is padded.
    pub size: usize,
}

impl IndexMap {
    /// `layout` has the kernel's shape.
    pub fn new(layout: &Layout) -> IndexMap {
        // The broadcast gives each axis of size 1 the stride 0, so that equal maps compare equal.
        IndexMap { layout: layout.broadcast_to(&layout.shape), guards: SmallVec::new(), elements: layout.numel() }
    }

    /// Whether it wants each of a node's `numel` elements once, in order.
    pub fn is_identity(&self, numel: usize) -> bool {
        self.guards.is_empty() && self.elements == numel && self.layout.offset == 0 && self.layout.is_contiguous()
    }

    /// Given this map of an elementwise node, the map of its argument, if a layout can express that.
    pub fn of_argument(&self, node_shape: &[usize], argument: &View) -> Option<IndexMap> {
        let mut layout = argument.layout.broadcast_to(node_shape);
        if self.layout.shape[..] != *node_shape || !self.is_identity(layout.numel()) {
            layout = layout.compose(&self.layout)?;
        }
        Some(IndexMap { layout, guards: self.guards.clone(), elements: self.elements })
    }

    /// Given this map of a padding node, the map of the view that it pads, if a layout can express that.
    ///
    /// `add_guard` gives the place of the guard for each padded axis, or `None` if the kernel has no room for it.
    pub fn of_padded(
        &self,
        node_shape: &[usize],
        view: &View,
        padding: &Padding,
        mut add_guard: impl FnMut(Coordinate) -> Option<u8>,
    ) -> Option<IndexMap> {
        let is_padded = |&axis: &usize| padding.before[axis] != 0 || view.layout.shape[axis] != node_shape[axis];
        let padded_axes = (0..node_shape.len()).filter(is_padded);

        // The axes that are not padded are mapped as those of any view.
        let mut other_axes = Layout { shape: node_shape.into(), ..view.layout.clone() };
        for axis in padded_axes.clone() {
            other_axes.strides[axis] = 0;
        }
        // The kernel computes the view under the padding too. That is overlooked while the padding is the smaller part.
        let share = view.layout.numel() as f64 / other_axes.numel() as f64;
        let elements = if share < 0.5 { self.elements } else { ((self.elements as f64 * share) as usize).max(1) };
        let mut map = IndexMap { layout: other_axes.compose(&self.layout)?, guards: self.guards.clone(), elements };

        // Each padded axis gets a guard, and an axis at the end of the layout.
        for axis in padded_axes {
            let size = view.layout.shape[axis];
            let layout = self.coordinate_along(node_shape, axis, padding.before[axis])?;
            map.guards.push(add_guard(Coordinate { layout, size })?);
            map.layout.shape.push(size);
            map.layout.strides.push(if size > 1 { view.layout.strides[axis] } else { 0 });
        }
        Some(map)
    }

    /// The index along one axis of the node, less `before`, at each of the kernel's positions.
    fn coordinate_along(&self, node_shape: &[usize], axis: usize, before: isize) -> Option<Layout> {
        let strides = (0..node_shape.len()).map(|other| isize::from(other == axis)).collect();
        let in_node = Layout { shape: node_shape.into(), strides, offset: before.wrapping_neg() as usize };
        let mut in_kernel = in_node.compose(&self.layout)?;
        let kernel_axes = self.layout.shape.len() - self.guards.len();
        // Padding around padding of the same axis would make one coordinate depend on another.
        if in_kernel.strides.drain(kernel_axes..).any(|stride| stride != 0) {
            return None;
        }
        in_kernel.shape.truncate(kernel_axes);
        Some(in_kernel)
    }
}
