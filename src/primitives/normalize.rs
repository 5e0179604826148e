//! Softmax and the norms, in one kernel.

use super::Tensor;
use crate::Result;
use crate::layout::around_axis;
use crate::plan::{Normalization, Normalize, Plan};

/// Normalises a float tensor along an axis that only axes of size 1 follow, and then applies the weight and the bias in
/// `affine`. Pending work is fused in.
pub(crate) fn normalize(
    input: &Tensor,
    kind: Normalization,
    axis: usize,
    affine: [Option<&Tensor>; 2],
    eps: f64,
) -> Result<Tensor> {
    let dtype = input.dtype();
    Tensor::produce(input.shape(), dtype, input.device(), |output| {
        let [rows, length, _] = around_axis(input.shape(), axis);
        let input = match input.shape().get(..=axis) {
            Some(shape) if input.view.node.is_pending() => input.reshaped(shape),
            _ => with_contiguous_rows(input.reshaped(&[rows, length]))?,
        };
        let alike = affine.iter().flatten().all(|vector| vector.dtype() == dtype);
        let affine_dtype = if alike { dtype } else { dtype.computed_in() };
        let [weight, bias] =
            affine.map(|vector| vector.map(|vector| with_contiguous_rows(vector.cast(affine_dtype))).transpose());
        let (weight, bias) = (weight?, bias?);
        let [weight, bias] = [&weight, &bias].map(|vector| vector.as_ref().map(Tensor::stored).transpose());
        let (weight, bias) = (weight?, bias?);
        input.consume(|fused| {
            input.backend().run(&Plan::Normalize(Normalize { kind, input: fused, weight, bias, eps, output }))
        })
    })
}

/// The same elements, side by side along the last axis. It copies only if they are not.
fn with_contiguous_rows(tensor: Tensor) -> Result<Tensor> {
    let contiguous = tensor.layout().axes().next_back().is_none_or(|(size, stride)| size == 1 || stride == 1);
    if contiguous { Ok(tensor) } else { tensor.dense() }
}
