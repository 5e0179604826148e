//! Which element of a node a kernel wants at each of its positions, and so which it wants of the node's inputs.

use smallvec::SmallVec;

use super::node::{Padding, View};
use crate::layout::Layout;

#[derive(Clone, PartialEq)]
pub(super) struct Reading {
    /// The kernel's axes, and then one for each guard. The index along such an axis is the guard's coordinate, once
    /// that has been brought inside.
    pub layout: Layout,
    /// Places in the trace's list of guards.
    pub guards: SmallVec<[u8; 8]>,
    /// How many elements are computed for it, less those under narrow padding.
    pub count: usize,
}

/// An axis of padding.
#[derive(PartialEq)]
pub(super) struct Coordinate {
    /// The index along the padded view at each of the kernel's positions. It may be negative, or past the end.
    pub layout: Layout,
    pub size: usize,
}

impl Reading {
    /// `layout` has the kernel's shape.
    pub fn new(layout: &Layout) -> Reading {
        Reading { layout: layout.broadcast_to(&layout.shape), guards: SmallVec::new(), count: layout.numel() }
    }

    /// Whether it wants each of `numel` elements once, in order.
    pub fn is_whole(&self, numel: usize) -> bool {
        self.guards.is_empty() && self.count == numel && self.layout.offset == 0 && self.layout.is_contiguous()
    }

    /// The reading of an elementwise node's argument, if a layout can express it. The node has the shape `shape`.
    pub fn of_argument(&self, shape: &[usize], argument: &View) -> Option<Reading> {
        let mut layout = argument.layout.broadcast_to(shape);
        if self.layout.shape[..] != *shape || !self.is_whole(layout.numel()) {
            layout = layout.through(&self.layout)?;
        }
        Some(Reading { layout, guards: self.guards.clone(), count: self.count })
    }

    /// The same for the view that a node pads. `guard` gives the place of the guard for each axis that is padded.
    pub fn of_padded(
        &self,
        shape: &[usize],
        (view, padding): (&View, &Padding),
        mut guard: impl FnMut(Coordinate) -> Option<u8>,
    ) -> Option<Reading> {
        let padded =
            (0..shape.len()).filter(|&axis| padding.before[axis] != 0 || view.layout.shape[axis] != shape[axis]);
        let mut unpadded = Layout { shape: shape.into(), ..view.layout.clone() };
        padded.clone().for_each(|axis| unpadded.strides[axis] = 0);
        let share = view.layout.numel() as f64 / unpadded.numel() as f64;
        // The view is computed under the padding too, which is overlooked while that is the smaller part.
        let count = if share < 0.5 { self.count } else { ((self.count as f64 * share) as usize).max(1) };
        let mut reading = Reading { layout: unpadded.through(&self.layout)?, guards: self.guards.clone(), count };

        let kernel_axes = self.layout.shape.len() - self.guards.len();
        for axis in padded {
            let strides = (0..shape.len()).map(|other| isize::from(other == axis)).collect();
            let index = Layout { shape: shape.into(), strides, offset: padding.before[axis].wrapping_neg() as usize };
            let mut layout = index.through(&self.layout)?;
            // Padding around padding of the same axis would make one coordinate depend on another.
            if layout.strides.drain(kernel_axes..).any(|stride| stride != 0) {
                return None;
            }
            layout.shape.truncate(kernel_axes);
            let size = view.layout.shape[axis];
            reading.guards.push(guard(Coordinate { layout, size })?);
            reading.layout.shape.push(size);
            reading.layout.strides.push(if size > 1 { view.layout.strides[axis] } else { 0 });
        }
        Some(reading)
    }
}
