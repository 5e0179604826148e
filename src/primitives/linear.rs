//! Products with a matrix of weights. They are lazy, and take the elementwise work that follows into their launch.

use super::matmul::product;
use super::vjp::{InputGradients, Spec};
use super::vjp::{Vjp, track_of};
use super::{Tensor, cat};
use crate::graph::{self, PendingGemm, Recipe};
use crate::layout::Shape;
use crate::plan::gemm::Product;
use crate::{DType, Result};

/// The bytes of weights that are converted at a time, where no kernel converts them as it reads.
pub(super) const CONVERTED_BYTES: usize = 4 << 20;

/// `input @ weight.T + bias`, from `[.., k]`, `[n, k]` and `[n]`. The result is `shape`, which is `[.., n]`.
///
/// All are floats, the bias has the input's dtype, and none is empty.
pub(crate) fn linear(input: &Tensor, weight: &Tensor, bias: Option<&Tensor>, shape: &[usize]) -> Result<Tensor> {
    let matrix = [input.numel() / weight.shape()[1], weight.shape()[1]];
    let input = match input.layout().reshape(&matrix) {
        Some(_) => input.reshape_unchecked(&matrix),
        None => input.pending_copy(input.dtype()).reshape_unchecked(&matrix),
    };
    let tracks = [input.track(), weight.track(), &track_of(bias)];
    Ok(multiply(&input, weight, bias, shape)?.with_vjp(&tracks, |_| rule(&input, weight)))
}

/// The input is a matrix. It records nothing that saves a tensor, so converted weights do not outlive their launch.
fn multiply(input: &Tensor, weight: &Tensor, bias: Option<&Tensor>, shape: &[usize]) -> Result<Tensor> {
    let dtype = input.dtype();
    let outputs = weight.shape()[0];
    let depth = weight.shape()[1];
    if dtype == weight.dtype() || (dtype == DType::F32 && weight.dtype().size() == 2) {
        let addend = bias.map(|bias| bias.layout().broadcast_to(&[input.shape()[0], outputs]));
        let product = Product::new(input.layout(), &weight.layout().clone().transpose(0, 1), addend.as_ref());
        return Ok(pending_product([input, weight], bias, product, shape));
    }
    let step = (CONVERTED_BYTES / (depth * dtype.size())).max(1);
    if outputs <= step {
        return multiply(input, &weight.cast(dtype), bias, shape);
    }
    // Each part is launched, and its converted weights dropped, before the next.
    weight.eval()?;
    let part = |start: usize| {
        let len = step.min(outputs - start);
        let mut shape = Shape::from_slice(shape);
        let rows = |whole: &Tensor| whole.narrow_unchecked(0, start, len);
        *shape.last_mut().expect("the result has an axis") = len;
        multiply(input, &rows(weight), bias.map(rows).as_ref(), &shape)?.dense()
    };
    let parts = (0..outputs).step_by(step).map(part).collect::<Result<Vec<_>>>()?;
    cat(&parts.iter().collect::<Vec<_>>(), shape.len() - 1, shape, dtype)
}

/// A product in the dtype of its first factor, in any shape that has its count. It is on no tape.
pub(super) fn pending_product(
    [a, b]: [&Tensor; 2],
    bias: Option<&Tensor>,
    product: Product,
    shape: &[usize],
) -> Tensor {
    let linear =
        PendingGemm { a: a.view.clone(), b: b.view.clone(), bias: bias.map(|bias| bias.view.clone()), product };
    Tensor::from_view(graph::defer(a.backend(), Recipe::Gemm(Box::new(linear)), a.dtype(), shape), a.device())
}

/// The input's gradient is a `linear` too, so the derivative of an activation before it joins its launch.
fn rule(input: &Tensor, weight: &Tensor) -> impl Vjp<Tensor> + use<> {
    let rows = input.shape()[0];
    let outputs = weight.shape()[0];
    let of_weight = weight.dtype();
    let (input, weight) = (weight.is_tracked().then(|| input.lightest_twin()), weight.saved_for(input));
    move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
        let gradient = gradient.reshape_unchecked(&[rows, outputs]);
        gradient.eval()?;
        inputs.add(2, || gradient.sum_to(&Spec { shape: [outputs][..].into(), dtype: gradient.dtype() }))?;
        if let Some(input) = &input {
            inputs.add(1, || Ok(product(&gradient.t(), input, 1.into())?.cast(of_weight)))?;
        }
        let Some(weight) = &weight else { return Ok(()) };
        inputs.add(0, || linear(&gradient, &weight.t(), None, &[rows, weight.shape()[1]]))
    }
}
