//! Views: other layouts over the same node.

use super::totals::{Form, Inputs};
use super::{Picks, Tensor, scatter};
use crate::Result;
use crate::graph::{self, View};
use crate::layout::{Layout, Shape};

impl Tensor {
    /// Any elements of this tensor's node. No gradient flows through it.
    #[inline(never)]
    pub(super) fn with_layout(&self, layout: Layout) -> Tensor {
        Tensor::from_view(View { node: self.view.node.clone(), layout }, &self.device)
    }

    /// The view that `pick` makes of a layout of this shape, whatever its strides. It may slice, reorder and repeat
    /// axes, but not merge them.
    pub(crate) fn viewed(&self, pick: impl Fn(Layout) -> Layout) -> Tensor {
        let view = self.with_layout(pick(self.layout().clone()));
        if self.is_tracked() { self.recorded_view(view, pick(Layout::contiguous(self.shape()))) } else { view }
    }

    /// `viewed`, for a `pick` that may refuse the shape.
    pub(crate) fn try_viewed(&self, pick: impl Fn(&Layout) -> Result<Layout>) -> Result<Tensor> {
        let view = self.with_layout(pick(self.layout())?);
        Ok(if self.is_tracked() { self.recorded_view(view, pick(&Layout::contiguous(self.shape()))?) } else { view })
    }

    /// `part` is what `view` would be if this tensor were dense.
    fn recorded_view(&self, view: Tensor, part: Layout) -> Tensor {
        let form = self.form();
        let rule = |_: &Tensor| move |gradient, inputs: &mut Inputs<'_>| add_to_viewed(gradient, &part, &form, inputs);
        let mut view = view.recorded(&[self.track()], rule);
        if self.track.is_written && 2 * view.numel() <= self.view.node.numel() {
            // A rule that saved this part would make the next write copy the whole. That write stores a copy instead.
            let copy = view.pending_copy(view.dtype());
            graph::note_reader(&copy.view.node);
            return copy;
        }
        view.track.is_written = self.track.is_written;
        view
    }

    /// The elements that a layout picks from a dense tensor of this shape.
    pub(super) fn part(&self, part: &Layout) -> Tensor {
        self.in_order().viewed(|whole| Layout { offset: whole.offset + part.offset, ..part.clone() })
    }

    /// A view in a shape that this tensor broadcasts to.
    pub(crate) fn broadcast(&self, shape: &[usize]) -> Tensor {
        self.viewed(|layout| layout.broadcast_to(shape))
    }

    /// One position of an axis, without that axis.
    pub(super) fn at(&self, axis: usize, position: usize) -> Tensor {
        self.viewed(|layout| layout.select(axis, position))
    }

    /// `len` positions of an axis.
    pub(super) fn cut(&self, axis: usize, start: usize, len: usize) -> Tensor {
        self.viewed(|layout| layout.narrow(axis, start, len, 1))
    }

    /// Reverses an axis, if there is one and it is not empty.
    pub(crate) fn reversed(&self, axis: usize) -> Tensor {
        let Some(&size @ 1..) = self.shape().get(axis) else { return self.unchanged() };
        self.viewed(|layout| layout.narrow(axis, size - 1, size, -1))
    }

    /// Swaps the last two axes.
    pub(crate) fn turned(&self) -> Tensor {
        self.viewed(|layout| layout.transpose(self.ndim() - 2, self.ndim() - 1))
    }

    /// The same elements in the same order, in a shape of the same count. It copies only where the strides require it.
    #[inline(never)]
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Tensor {
        let view = match self.layout().reshape(shape) {
            Some(layout) => self.with_layout(layout),
            None => self.duplicate().with_layout(Layout::contiguous(shape)),
        };
        view.recorded(&[self.track()], |_| {
            let shape = Shape::from_slice(self.shape());
            move |gradient, inputs| inputs.add(0, || Ok(gradient.reshaped(&shape)))
        })
    }

    /// This tensor in row-major order, at any offset. It copies only if it must.
    pub(crate) fn in_order(&self) -> Tensor {
        if self.layout().is_contiguous() { self.unchanged() } else { self.duplicate() }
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

/// The rule of a view, which picks `part` from a dense tensor of the form `whole`.
fn add_to_viewed(gradient: Tensor, part: &Layout, whole: &Form, inputs: &mut Inputs<'_>) -> Result<()> {
    let distinct = part.axes().map(|(size, stride)| if stride == 0 { 1 } else { size }).collect();
    let mut part = Layout { shape: distinct, ..part.clone() };
    let summed = gradient.summed_to(&Form { shape: part.shape.clone(), dtype: whole.dtype })?;
    drop(gradient);
    let mut gradient = summed;
    for (axis, (size, stride)) in part.clone().axes().enumerate() {
        if stride < 0 {
            (part, gradient) = (part.narrow(axis, size - 1, size, -1), gradient.reversed(axis));
        }
    }
    let count = whole.shape.iter().product();
    let device = gradient.device().clone();
    if part.may_overlap() {
        let positions = Tensor::positions(&[count], &device).with_layout(part).reshaped(&[gradient.numel()]);
        let mut sums = Tensor::constant(&[count], 0.into(), whole.dtype, &device);
        let picks = Picks::of_positions(&sums, positions);
        scatter(&mut sums, picks, gradient.reshaped(&[gradient.numel()]), true)?;
        return inputs.add(0, || Ok(sums.reshaped(&whole.shape)));
    }
    if part.numel() < count {
        return inputs.add_to_part(0, whole, &part, gradient);
    }
    let mut order: Shape = (0..part.shape.len()).collect();
    order.sort_unstable_by_key(|&axis| -part.strides[axis]);
    inputs.add(0, || Ok(gradient.viewed(|layout| layout.permute(&order)).reshaped(&whole.shape)))
}
