//! Padding. It is lazy: the kernel that reads it guards its loads.

use super::Tensor;
use crate::graph::{self, Padding, Recipe};
use crate::layout::Layout;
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
    let (dtype, device, whole) = (tensor.dtype(), tensor.device(), Layout::contiguous(shape));
    if tensor.shape() == shape && before.iter().all(|&before| before == 0) {
        return Ok(tensor.clone());
    }
    if let Some(fill) = fill.filter(|_| whole.numel() >= WORTH_FILLING.max(2 * tensor.numel() + 1)) {
        let filled = Tensor::constant(shape, fill, dtype, device);
        let corner: Vec<_> = before.iter().map(|before| before.unsigned_abs()).collect();
        let layout = Layout { offset: whole.position(&corner), shape: tensor.shape().into(), ..whole };
        tensor.write_into(Strided { layout, ..filled.stored()? })?;
        return Ok(filled);
    }
    let padding = Padding { before: before.into(), wrap, fill: fill.map(|fill| fill.to_word(dtype)) };
    let recipe = Recipe::Pad(tensor.view.clone(), padding);
    Ok(Tensor::from_view(graph::defer(tensor.backend(), recipe, dtype, shape), device))
}
