//! What a node remembers of its values, and the bounds that follow for a view of it.

use smallvec::SmallVec;

use super::Bounds;
use super::elementwise::of_elementwise;
use crate::graph::node::{Node, View};
use crate::layout::Layout;
use crate::sync::lock;

/// An upload of up to this size stays on the host too. Its columns may each index a table of another size.
const MAX_HOST_BYTES: usize = 64 << 10;
const MAX_PARTS: usize = 8;
/// How many pending operations a view is pushed through. `arange` is three.
const MAX_DEPTH: usize = 4;

#[derive(Default)]
pub(in crate::graph) struct Known {
    whole: Option<Bounds>,
    /// The latest views of less than the whole node to have had bounds of their own.
    parts: Vec<(Part, Bounds)>,
    host_copy: Option<Box<[u8]>>,
}

/// The elements that a layout picks, whatever its shape and however often it repeats them.
#[derive(PartialEq)]
struct Part {
    offset: usize,
    /// Sizes and strides.
    axes: SmallVec<[(usize, isize); 4]>,
}

impl Part {
    fn of(layout: &Layout) -> Part {
        let mut axes = layout.merged_axes();
        axes.retain(|&mut (_, stride)| stride != 0);
        Part { offset: layout.offset, axes }
    }

    fn is_all_of(&self, node: &Node) -> bool {
        let (shape, strides) = self.axes.iter().copied().unzip();
        let layout = Layout { shape, strides, offset: self.offset };
        layout.numel() == node.numel() && !layout.may_overlap()
    }

    /// The bytes of its elements, from those of the whole node.
    fn bytes(&self, whole: &[u8], element_size: usize) -> Vec<u8> {
        let mut positions = vec![self.offset];
        for &(size, stride) in &self.axes {
            let line = |start: usize| (0..size as isize).map(move |index| start.wrapping_add_signed(index * stride));
            positions = positions.into_iter().flat_map(line).collect();
            // Windows that overlap name few elements many times.
            positions.sort_unstable();
            positions.dedup();
        }
        positions.iter().flat_map(|position| &whole[position * element_size..][..element_size]).copied().collect()
    }
}

impl Node {
    /// Notes the bounds of all the elements.
    pub fn set_bounds(&self, bounds: Bounds) {
        if self.dtype.is_integer() && bounds.fit(self.dtype) {
            lock(&self.known).get_or_insert_default().whole = Some(bounds);
        }
    }

    /// Notes the bytes that this node was uploaded from.
    pub fn set_host_values(&self, bytes: &[u8]) {
        let Some(bounds) = Bounds::of_bytes(bytes, self.dtype) else { return };
        let host_copy = (bytes.len() <= MAX_HOST_BYTES && bounds.min < bounds.max).then(|| bytes.into());
        *lock(&self.known) = Some(Box::new(Known { whole: Some(bounds), parts: Vec::new(), host_copy }));
    }

    /// Forgets all that is known, before a write in place. It gives the bounds that the elements had.
    pub fn take_bounds(&self) -> Option<Bounds> {
        lock(&self.known).take()?.whole
    }
}

impl View {
    /// Bounds of these elements, which are integers or bools. It is quick enough for every operation.
    pub fn bounds(&self) -> Bounds {
        let known = lock(&self.node.known);
        let remembered = known.as_ref().and_then(|known| {
            let own = known.parts.iter().find(|(part, _)| *part == Part::of(&self.layout));
            own.map(|&(_, bounds)| bounds).or(known.whole)
        });
        remembered.unwrap_or_else(|| Bounds::of_dtype(self.node.dtype))
    }

    /// Adds to what is known of these elements, which may be only some of their node's.
    pub fn learn_bounds(&self, bounds: Bounds) {
        if !self.node.dtype.is_integer() || self.layout.numel() == 0 || !bounds.fit(self.node.dtype) {
            return;
        }
        let Some(bounds) = self.bounds().intersection(bounds) else { return };
        let part = Part::of(&self.layout);
        if part.is_all_of(&self.node) {
            return self.node.set_bounds(bounds);
        }
        let mut known = lock(&self.node.known);
        let parts = &mut known.get_or_insert_default().parts;
        parts.retain(|(other, _)| *other != part);
        parts.truncate(MAX_PARTS - 1);
        parts.insert(0, (part, bounds));
    }

    /// [`View::bounds`], for a caller that would otherwise wait for the device. It looks at just these elements of an
    /// upload or of an iota, also through pending work. The view is not empty.
    pub fn tightest_bounds(&self) -> Bounds {
        self.tightest_bounds_within(MAX_DEPTH)
    }

    fn tightest_bounds_within(&self, depth: usize) -> Bounds {
        let known = self.bounds();
        let found = self.uploaded_bounds().or_else(|| self.pending_bounds(depth.checked_sub(1)?));
        found.and_then(|found| found.intersection(known)).unwrap_or(known)
    }

    fn uploaded_bounds(&self) -> Option<Bounds> {
        let known = lock(&self.node.known);
        let whole = known.as_ref()?.host_copy.as_ref()?;
        Bounds::of_bytes(&Part::of(&self.layout).bytes(whole, self.node.dtype.size()), self.node.dtype)
    }

    fn pending_bounds(&self, depth: usize) -> Option<Bounds> {
        if self.node.is_positions() {
            let spans = self.layout.axes().map(|(size, stride)| (size as i128 - 1) * stride as i128);
            let first = self.layout.offset as i128 + spans.map(|span| span.min(0)).sum::<i128>();
            return Some(Bounds::between(first, self.layout.last_position() as i128));
        }
        let (op, arguments) = self.node.as_elementwise()?;
        let of_view = |argument: &View| match argument.layout.broadcast_to(&self.node.shape).compose(&self.layout) {
            Some(layout) => View { node: argument.node.clone(), layout }.tightest_bounds_within(depth),
            None => argument.bounds(),
        };
        of_elementwise(op, &arguments, self.node.dtype, &of_view)
    }
}
