//! Padding. It is lazy: the kernel that reads it guards its loads.

use super::Tensor;
use crate::Scalar;
use crate::graph::{self, Padding, Recipe};
use crate::plan::Wrap;

/// A tensor that is not empty, extended to `shape`. Along each axis it starts at `before`, which may be negative.
///
/// Outside it, the elements are `fill`, or else those that `wrap` finds in one step.
pub(crate) fn pad(tensor: &Tensor, before: &[isize], shape: &[usize], wrap: Wrap, fill: Option<Scalar>) -> Tensor {
    if tensor.shape() == shape && before.iter().all(|&before| before == 0) {
        return tensor.clone();
    }
    let padding = Padding { before: before.into(), wrap, fill: fill.map(|fill| fill.to_word(tensor.dtype())) };
    let recipe = Recipe::Pad(tensor.view.clone(), padding);
    Tensor::from_view(graph::defer(tensor.backend(), recipe, tensor.dtype(), shape), tensor.device())
}
