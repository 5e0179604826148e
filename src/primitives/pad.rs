//! Padding. It is lazy: the kernel that reads it guards its loads, as `graph/padding.rs` explains.

use super::vjp::{InputGradients, Vjp};
use super::{Indices, Tensor, scatter};
use crate::graph::{self, Padding, Recipe};
use crate::layout::{Layout, Shape};
use crate::plan::{Strided, Wrap};
use crate::{Result, Scalar};

/// From this many elements, of which most are the fill, filling and then copying is faster than guarding each load.
const MIN_ELEMENTS_TO_FILL: usize = 1 << 16;

/// Extends a tensor that is not empty to `shape`. Along each axis, it starts at `before`.
///
/// The elements outside it are `fill`. With no fill, they are those that `wrap` finds, by at most one reflection or
/// turn. Only with no fill may the tensor reach past the ends of `shape`.
pub(crate) fn pad(
    tensor: &Tensor,
    before: &[isize],
    shape: &[usize],
    wrap: Wrap,
    fill: Option<Scalar>,
) -> Result<Tensor> {
    if tensor.shape() == shape && before.iter().all(|&before| before == 0) {
        return Ok(tensor.unchanged());
    }
    let dtype = tensor.dtype();
    let device = tensor.device();
    let whole = Layout::contiguous(shape);
    let padded = match fill {
        Some(fill) if whole.numel() >= MIN_ELEMENTS_TO_FILL && whole.numel() > 2 * tensor.numel() => {
            let filled = Tensor::full_unchecked(shape, fill, dtype, device);
            let corner: Vec<_> = before.iter().map(|before| before.unsigned_abs()).collect();
            let layout = Layout { offset: whole.position(&corner), shape: tensor.shape().into(), ..whole };
            let bounds = filled.view.node.take_bounds();
            tensor.write_into(Strided { layout, ..filled.stored()? })?;
            filled.note_written_bounds(bounds, tensor.bounds());
            filled
        }
        _ => {
            let padding = Padding { before: before.into(), wrap, fill: fill.map(|fill| fill.to_word(dtype)) };
            let recipe = Recipe::Pad(tensor.view.clone(), padding);
            Tensor::from_view(graph::defer(tensor.backend(), recipe, dtype, shape), device)
        }
    };
    let wrap = fill.is_none().then_some(wrap);
    Ok(padded.with_vjp(&[tensor.track()], |_| pad_vjp(tensor.shape().into(), before.into(), wrap)))
}

/// Undoes the padding one axis at a time. `wrap` is `None` for padding with a fill.
fn pad_vjp(input_shape: Shape, before: Vec<isize>, wrap: Option<Wrap>) -> impl Vjp<Tensor> {
    move |mut gradient: Tensor, inputs: &mut InputGradients<'_>| {
        for (axis, (&size, &before)) in input_shape.iter().zip(&before).enumerate() {
            let is_padded = before != 0 || gradient.shape()[axis] != size;
            gradient = match wrap {
                Some(wrap) if is_padded => fold_padding(gradient, axis, size, before, wrap)?,
                _ => gradient.narrow_unchecked(axis, before.unsigned_abs(), size),
            };
        }
        inputs.add(0, || Ok(gradient))
    }
}

/// Adds the gradient at each position of a padded axis to the element that the position repeats.
fn fold_padding(gradient: Tensor, axis: usize, size: usize, before: isize, wrap: Wrap) -> Result<Tensor> {
    let device = gradient.device();
    let index = pad(&Tensor::positions(&[size], device), &[before], &[gradient.shape()[axis]], wrap, None)?;
    let indices = Indices { axis, size, shape: gradient.shape().into(), index, slices: true };
    let mut folded = gradient.spec();
    folded.shape[axis] = size;
    let mut sums = folded.zeros(device);
    scatter(&mut sums, indices, gradient, true)?;
    Ok(sums)
}
