//! Padding. It is lazy: the kernel that reads it guards its loads.

use super::vjp::InputGradients;
use super::vjp::Vjp;
use super::{Indices, Tensor, scatter};
use crate::graph::{self, Padding, Recipe};
use crate::layout::{Layout, Shape};
use crate::plan::{Strided, Wrap};
use crate::{Result, Scalar};

/// With this many elements, of which most are the fill, filling and copying at once beats guarding each of them.
const WORTH_FILLING: usize = 1 << 16;

/// A tensor that is not empty, extended to `shape`. Along each axis it starts at `before`.
///
/// Outside it, the elements are `fill`, or else those that `wrap` finds in one step. Only without a fill may it reach
/// past the ends of `shape`.
pub(crate) fn pad(
    tensor: &Tensor,
    before: &[isize],
    shape: &[usize],
    wrap: Wrap,
    fill: Option<Scalar>,
) -> Result<Tensor> {
    let dtype = tensor.dtype();
    let device = tensor.device();
    let whole = Layout::contiguous(shape);
    if tensor.shape() == shape && before.iter().all(|&before| before == 0) {
        return Ok(tensor.unchanged());
    }
    let recorded = |padded: Tensor| {
        padded
            .with_vjp(&[tensor.track()], |_| rule(tensor.shape().into(), before.into(), fill.is_none().then_some(wrap)))
    };
    if let Some(fill) = fill.filter(|_| whole.numel() >= WORTH_FILLING.max(2 * tensor.numel() + 1)) {
        let filled = Tensor::full_unchecked(shape, fill, dtype, device);
        let corner: Vec<_> = before.iter().map(|before| before.unsigned_abs()).collect();
        let layout = Layout { offset: whole.position(&corner), shape: tensor.shape().into(), ..whole };
        tensor.write_into(Strided { layout, ..filled.stored()? })?;
        return Ok(recorded(filled));
    }
    let padding = Padding { before: before.into(), wrap, fill: fill.map(|fill| fill.to_word(dtype)) };
    let recipe = Recipe::Pad(tensor.view.clone(), padding);
    Ok(recorded(Tensor::from_view(graph::defer(tensor.backend(), recipe, dtype, shape), device)))
}

/// A fill has no gradient. With `wrap` instead, each axis is folded back by the positions that it repeats.
fn rule(shape: Shape, before: Vec<isize>, wrap: Option<Wrap>) -> impl Vjp<Tensor> {
    move |mut gradient: Tensor, inputs: &mut InputGradients<'_>| {
        for (axis, (&size, &before)) in shape.iter().zip(&before).enumerate() {
            let mut folded = gradient.spec();
            let device = gradient.device();
            let length = std::mem::replace(&mut folded.shape[axis], size);
            gradient = match wrap.filter(|_| before != 0 || length != size) {
                None => gradient.narrow_unchecked(axis, before.unsigned_abs(), size),
                Some(wrap) => {
                    let index = pad(&Tensor::positions(&[size], device), &[before], &[length], wrap, None)?;
                    let picks = Indices { axis, size, shape: gradient.shape().into(), index, slices: true };
                    let mut sums = folded.zeros(device);
                    scatter(&mut sums, picks, gradient, true).map(|()| sums)?
                }
            };
        }
        inputs.add(0, || Ok(gradient))
    }
}
