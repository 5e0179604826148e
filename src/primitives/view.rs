//! Views: other layouts over the same node.

use super::vjp::{InputGradients, Spec};
use super::{Indices, Tensor, scatter};
use crate::Result;
use crate::graph::{self, View};
use crate::layout::{Layout, Shape};

/// # Views and copies that cannot fail
impl Tensor {
    /// Swaps the last two axes; a vector or scalar is returned as it is.
    #[doc(alias("T", "mT", "matrix_transpose"))]
    pub fn t(&self) -> Tensor {
        match self.ndim() {
            0 | 1 => self.unchanged(),
            ndim => self.viewed(|layout| layout.transpose(ndim - 2, ndim - 1)),
        }
    }

    /// This tensor with its elements side by side in row-major order. It copies only if they are not.
    #[doc(alias = "ascontiguousarray")]
    pub fn contiguous(&self) -> Tensor {
        if self.layout().is_contiguous() { self.unchanged() } else { self.copy() }
    }

    /// A tensor with storage of its own, so that it no longer keeps its source alive.
    ///
    /// The copy is launched at once. If that fails, it stays pending and the next read reports why.
    pub fn copy(&self) -> Tensor {
        let copy = self.pending_copy(self.dtype());
        if let Err(error) = copy.eval() {
            log::debug!("a copy stays pending: {error}");
        }
        copy
    }
}

// The unchecked twins of the public views.
impl Tensor {
    #[inline(never)]
    pub(crate) fn reshape_unchecked(&self, shape: &[usize]) -> Tensor {
        let view = match self.layout().reshape(shape) {
            Some(layout) => self.with_layout(layout),
            None => self.copy().with_layout(Layout::contiguous(shape)),
        };
        view.with_vjp(&[self.track()], |_| {
            let input_shape = Shape::from_slice(self.shape());
            move |gradient, inputs| inputs.add(0, || Ok(gradient.reshape_unchecked(&input_shape)))
        })
    }

    pub(crate) fn expand_unchecked(&self, shape: &[usize]) -> Tensor {
        self.viewed(|layout| layout.broadcast_to(shape))
    }

    pub(crate) fn select_unchecked(&self, axis: usize, position: usize) -> Tensor {
        self.viewed(|layout| layout.select(axis, position))
    }

    pub(crate) fn narrow_unchecked(&self, axis: usize, start: usize, len: usize) -> Tensor {
        self.viewed(|layout| layout.narrow(axis, start, len, 1))
    }

    pub(crate) fn permute_unchecked(&self, order: &[usize]) -> Tensor {
        self.viewed(|layout| layout.permute(order))
    }

    pub(crate) fn movedim_unchecked(&self, from: usize, to: usize) -> Tensor {
        self.viewed(|layout| layout.move_axis(from, to))
    }

    pub(crate) fn unsqueeze_unchecked(&self, axis: usize) -> Tensor {
        self.viewed(|layout| layout.insert_axis(axis, 1, 0))
    }

    /// Axis 0 of a scalar is allowed, as in the public method.
    pub(crate) fn flip_unchecked(&self, axis: usize) -> Tensor {
        match self.shape().get(axis) {
            None | Some(0) => self.unchanged(),
            Some(&size) => self.viewed(|layout| layout.narrow(axis, size - 1, size, -1)),
        }
    }
}

// What views are made of.
impl Tensor {
    /// Any layout over this tensor's node. No gradient flows through it.
    #[inline(never)]
    pub(super) fn with_layout(&self, layout: Layout) -> Tensor {
        Tensor::from_view(View { node: self.view.node.clone(), layout }, &self.device)
    }

    /// The view that `change` makes of this tensor's layout.
    ///
    /// For the VJP, `change` is also applied to a contiguous layout of this shape. So it must work for any strides: it
    /// may slice, reorder and repeat axes, but not merge them.
    pub(crate) fn viewed(&self, change: impl Fn(Layout) -> Layout) -> Tensor {
        let view = self.with_layout(change(self.layout().clone()));
        if !self.is_tracked() {
            return view;
        }
        self.record_view(view, change(Layout::contiguous(self.shape())))
    }

    /// [`Tensor::viewed`], for a `change` that may refuse the shape.
    pub(crate) fn try_viewed(&self, change: impl Fn(&Layout) -> Result<Layout>) -> Result<Tensor> {
        let view = self.with_layout(change(self.layout())?);
        if !self.is_tracked() {
            return Ok(view);
        }
        Ok(self.record_view(view, change(&Layout::contiguous(self.shape()))?))
    }

    /// The elements that `part`, a layout over a contiguous array of this shape, picks from this tensor.
    pub(super) fn part(&self, part: &Layout) -> Tensor {
        self.contiguous().viewed(|whole| Layout { offset: whole.offset + part.offset, ..part.clone() })
    }

    /// Attaches the VJP to a view of this tensor. `part` is the same view of a contiguous layout.
    fn record_view(&self, view: Tensor, part: Layout) -> Tensor {
        let input = self.spec();
        let mut view =
            view.with_vjp(&[self.track()], |_| move |gradient, inputs| view_vjp(gradient, &part, &input, inputs));
        if self.track.is_written && 2 * view.numel() <= self.view.node.numel() {
            // If a VJP saved this small view, the next write to the tensor would copy all of it, by copy-on-write.
            // With a pending copy in its place, that write materialises only the copy.
            let copy = view.pending_copy(view.dtype());
            graph::register_reader(&copy.view.node);
            return copy;
        }
        view.track.is_written = self.track.is_written;
        view
    }
}

/// The VJP of a view that picks `part` from a contiguous tensor like `input`.
fn view_vjp(gradient: Tensor, part: &Layout, input: &Spec, inputs: &mut InputGradients<'_>) -> Result<()> {
    // Broadcast axes are summed.
    let distinct = part.axes().map(|(size, stride)| if stride == 0 { 1 } else { size }).collect();
    let mut part = Layout { shape: distinct, ..part.clone() };
    let summed = gradient.sum_to(&Spec { shape: part.shape.clone(), dtype: input.dtype })?;
    drop(gradient);
    let mut gradient = summed;

    // Flipped axes are flipped back.
    for (axis, (size, stride)) in part.clone().axes().enumerate() {
        if stride < 0 {
            gradient = gradient.flip_unchecked(axis);
            part = part.narrow(axis, size - 1, size, -1);
        }
    }

    // Windows that overlap, as those of `unfold` do, are added up by index.
    let count = input.shape.iter().product();
    if part.may_overlap() {
        let device = gradient.device().clone();
        let flat = [gradient.numel()];
        let positions = Tensor::positions(&[count], &device).with_layout(part).reshape_unchecked(&flat);
        let mut sums = Tensor::zeros_unchecked(&[count], input.dtype, &device);
        let indices = Indices::of_positions(&sums, positions);
        scatter(&mut sums, indices, gradient.reshape_unchecked(&flat), true)?;
        return inputs.add(0, || Ok(sums.reshape_unchecked(&input.shape)));
    }

    // A slice is added in place. So all the slices of one tensor share one buffer, and each costs only its own size.
    if part.numel() < count {
        return inputs.accumulator(0).add_to_slice(&input.shape, &part, |sum, is_zero| {
            let mut sum = sum.map_or_else(|| input.zeros(gradient.device()), |sum| sum.contiguous());
            let value = if is_zero { gradient } else { sum.part(&part).add_unchecked(&gradient) };
            sum.assign_part(&part, value)?;
            Ok(sum)
        });
    }

    // What is left is a permutation, which the order of the strides undoes.
    let order = part.memory_order();
    inputs.add(0, || Ok(gradient.permute_unchecked(&order).reshape_unchecked(&input.shape)))
}
