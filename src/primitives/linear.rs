//! Products with a matrix of weights. They are lazy, and take the elementwise work that follows into their launch.

use super::{Tensor, join};
use crate::graph::{self, Linear, Recipe};
use crate::layout::{Layout, Shape};
use crate::{DType, Result};

/// The bytes of weights that are converted at a time, where no kernel converts them as it reads.
const CONVERTED_BYTES: usize = 4 << 20;

/// `input @ weight.T + bias`, from `[.., k]`, `[n, k]` and `[n]`. The result is `shape`, which is `[.., n]`.
///
/// All are floats, the bias has the input's dtype, and none is empty.
pub(crate) fn linear(input: &Tensor, weight: &Tensor, bias: Option<&Tensor>, shape: &[usize]) -> Result<Tensor> {
    let (dtype, outputs, depth) = (input.dtype(), weight.shape()[0], weight.shape()[1]);
    if dtype == weight.dtype() || (dtype == DType::F32 && weight.dtype().size() == 2) {
        let matrix = [input.numel() / depth, depth];
        let input = match input.layout().reshape(&matrix) {
            Some(layout) => input.with_layout(layout),
            None => input.pending_copy(dtype).with_layout(Layout::contiguous(&matrix)),
        };
        let product =
            Linear { input: input.view, weight: weight.view.clone(), bias: bias.map(|bias| bias.view.clone()) };
        let view = graph::defer(weight.backend(), Recipe::Linear(Box::new(product)), dtype, shape);
        return Ok(Tensor::from_view(view, weight.device()));
    }
    let step = (CONVERTED_BYTES / (depth * dtype.size())).max(1);
    if outputs <= step {
        return linear(input, &weight.cast(dtype), bias, shape);
    }
    // Each part is launched, and its converted weights dropped, before the next.
    weight.eval()?;
    let part = |start: usize| {
        let (len, mut shape) = (step.min(outputs - start), Shape::from_slice(shape));
        let rows = |whole: &Tensor| whole.with_layout(whole.layout().clone().narrow(0, start, len, 1));
        *shape.last_mut().expect("the result has an axis") = len;
        linear(input, &rows(weight), bias.map(rows).as_ref(), &shape)?.dense()
    };
    let parts = (0..outputs).step_by(step).map(part).collect::<Result<Vec<_>>>()?;
    join(&parts.iter().collect::<Vec<_>>(), shape.len() - 1, shape, dtype)
}
