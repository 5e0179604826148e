//! `linear`: a product with a matrix of weights. It is lazy, so the elementwise work that follows becomes its epilogue.

use super::vjp::{InputGradients, Spec, Vjp, track_of};
use super::{Tensor, cat_columns};
use crate::graph::{self, PendingGemm, Recipe};
use crate::layout::Shape;
use crate::plan::gemm::Product;
use crate::{DType, Result};

/// The bytes of weights that are converted at a time, where no kernel converts them as it reads.
pub(super) const CONVERTED_BYTES: usize = 4 << 20;

/// `input @ weight.T + bias`, from `[.., k]`, `[n, k]` and `[n]`. The result has `shape`, which is `[.., n]`.
///
/// All are floats, the bias has the input's dtype, and none is empty.
pub(crate) fn linear(input: &Tensor, weight: &Tensor, bias: Option<&Tensor>, shape: &[usize]) -> Result<Tensor> {
    let k = weight.shape()[1];
    let matrix_shape = [input.numel() / k, k];
    let input = match input.layout().reshape(&matrix_shape) {
        Some(_) => input.reshape_unchecked(&matrix_shape),
        // The reshape would launch its own copy at once.
        None => input.pending_copy(input.dtype()).reshape_unchecked(&matrix_shape),
    };
    let result = forward(&input, weight, bias, shape)?;
    Ok(result.with_vjp(&[input.track(), weight.track(), &track_of(bias)], |_| linear_vjp(&input, weight)))
}

/// The input is a matrix. Nothing here saves a tensor for a VJP, so converted weights do not outlive their launch.
fn forward(input: &Tensor, weight: &Tensor, bias: Option<&Tensor>, shape: &[usize]) -> Result<Tensor> {
    let dtype = input.dtype();
    let m = input.shape()[0];
    let n = weight.shape()[0];
    let k = weight.shape()[1];
    let kernel_reads_weight = dtype == weight.dtype() || (dtype == DType::F32 && weight.dtype().size() == 2);
    if kernel_reads_weight {
        let addend = bias.map(|bias| bias.layout().broadcast_to(&[m, n]));
        let product = Product::new(input.layout(), &weight.layout().clone().transpose(0, 1), addend.as_ref());
        return Ok(pending_product([input, weight], bias, product, shape));
    }
    let rows_per_chunk = (CONVERTED_BYTES / (k * dtype.size())).max(1);
    if n <= rows_per_chunk {
        return forward(input, &weight.cast(dtype), bias, shape);
    }

    // Each chunk of the weights is converted, multiplied and dropped before the next.
    weight.eval()?;
    cat_columns((0..n).step_by(rows_per_chunk).map(|start| {
        let len = rows_per_chunk.min(n - start);
        let mut shape = Shape::from_slice(shape);
        *shape.last_mut().expect("the result has an axis") = len;
        let rows_of = |whole: &Tensor| whole.narrow_unchecked(0, start, len);
        forward(input, &rows_of(weight), bias.map(rows_of).as_ref(), &shape)?.dense()
    }))
}

/// A pending GEMM, in any shape that has its number of elements. It is on no tape.
///
/// A product with routes takes their table as its `bias`.
pub(super) fn pending_product(
    [a, b]: [&Tensor; 2],
    bias: Option<&Tensor>,
    product: Product,
    shape: &[usize],
) -> Tensor {
    let dtype = if product.has_integer_a { DType::F32 } else { a.dtype() };
    let gemm = PendingGemm { a: a.view.clone(), b: b.view.clone(), bias: bias.map(|bias| bias.view.clone()), product };
    Tensor::from_view(graph::defer(a.backend(), Recipe::Gemm(Box::new(gemm)), dtype, shape), a.device())
}

/// The input's gradient is a `linear` too, so the VJP of an activation before this layer becomes its epilogue.
fn linear_vjp(input: &Tensor, weight: &Tensor) -> impl Vjp<Tensor> + use<> {
    let m = input.shape()[0];
    let n = weight.shape()[0];
    let k = weight.shape()[1];
    let weight_dtype = weight.dtype();
    let saved_input = weight.is_tracked().then(|| input.saved_or_recomputed());
    let saved_weight = weight.saved_for(input);
    move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
        let gradient = gradient.reshape_unchecked(&[m, n]);
        gradient.eval()?;
        inputs.add(2, || gradient.sum_to(&Spec { shape: Shape::from_slice(&[n]), dtype: gradient.dtype() }))?;
        if let Some(input) = &saved_input {
            inputs.add(1, || Ok(gradient.t().matmul_unchecked(input)?.cast(weight_dtype)))?;
        }
        if let Some(weight) = &saved_weight {
            inputs.add(0, || linear(&gradient, &weight.t(), None, &[m, k]))?;
        }
        Ok(())
    }
}
