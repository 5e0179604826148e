//! Softmax, log-softmax, layer norm and RMS norm. Each works along rows, in one kernel.

use super::vjp::{InputGradients, Vjp, track_of};
use super::{ReducedAxes, Tensor, eval, reduce};
use crate::Result;
use crate::layout::around_axis;
use crate::plan::{Normalization, Normalize, Plan, Reduction};

/// Normalises a float tensor along `axis`, and then applies the weight and the bias. Pending work is fused in.
///
/// Every axis after `axis` has size 1.
pub(crate) fn normalize(
    input: &Tensor,
    kind: Normalization,
    axis: usize,
    [weight, bias]: [Option<&Tensor>; 2],
    eps: f64,
) -> Result<Tensor> {
    let dtype = input.dtype();
    let result = Tensor::produce(input.shape(), dtype, input.device(), |output| {
        // A pending input keeps its leading axes, since merging them could force a copy.
        let [row_count, length, _] = around_axis(input.shape(), axis);
        let rows = match input.shape().get(..=axis) {
            Some(shape) if input.view.node.is_pending() => input.reshape_unchecked(shape),
            _ => dense_unless_rows_are_contiguous(input.reshape_unchecked(&[row_count, length]))?,
        };

        let has_one_dtype = weight.into_iter().chain(bias).all(|vector| vector.dtype() == dtype);
        let affine_dtype = if has_one_dtype { dtype } else { dtype.computed_in() };
        let prepare = |vector: &Tensor| dense_unless_rows_are_contiguous(vector.cast(affine_dtype));
        let weight = weight.map(prepare).transpose()?;
        let bias = bias.map(prepare).transpose()?;
        let weight = weight.as_ref().map(Tensor::stored).transpose()?;
        let bias = bias.as_ref().map(Tensor::stored).transpose()?;

        rows.consume(|input| rows.backend().run(&Plan::Normalize(Normalize { kind, input, weight, bias, eps, output })))
    })?;
    Ok(match kind {
        Normalization::Softmax | Normalization::LogSoftmax => {
            result.with_vjp(&[input.track()], |result| softmax_vjp(result.clone(), kind, axis))
        }
        Normalization::LayerNorm | Normalization::RmsNorm => {
            let tracks = [input.track(), &track_of(weight), &track_of(bias)];
            result.with_vjp(&tracks, |_| norm_vjp(input.clone(), kind, weight, bias, eps))
        }
    })
}

fn dense_unless_rows_are_contiguous(tensor: Tensor) -> Result<Tensor> {
    if tensor.has_contiguous_rows() { Ok(tensor) } else { tensor.dense() }
}

/// The sums along an axis, divided by `divisor`. The axis is kept.
fn sum_along(values: &Tensor, axis: usize, divisor: usize) -> Result<Tensor> {
    let axes: &[usize] = if values.ndim() == 0 { &[] } else { &[axis] };
    reduce(values, &ReducedAxes::new(values.shape(), axes, true), Reduction::Sum, divisor as f64, values.dtype())
}

fn softmax_vjp(result: Tensor, kind: Normalization, axis: usize) -> impl Vjp<Tensor> {
    move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
        let g = gradient.widened();
        let y = result.widened();
        let sum = |values: &Tensor| sum_along(values, axis, 1);
        let input_gradient = if kind == Normalization::Softmax {
            // y * (g - sum(g * y))
            y.mul_unchecked(&g.sub_unchecked(&sum(&g.mul_unchecked(&y))?))
        } else {
            // g - exp(y) * sum(g)
            g.sub_unchecked(&y.exp().mul_unchecked(&sum(&g)?))
        };
        inputs.add(0, || Ok(input_gradient.cast(result.dtype())))
    }
}

/// With `g` for the gradient times the weight, and `c` for the centred input, the input's gradient is
/// `rstd * (g - mean(g) - c * rstd^2 * mean(g c))`. An RMS norm does not centre, and has no `mean(g)`.
///
/// Each row's mean and `rstd` are computed again here, so that the forward kernel need not store them.
fn norm_vjp(
    input: Tensor,
    kind: Normalization,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    eps: f64,
) -> impl Vjp<Tensor> + use<> {
    let weight = weight.cloned();
    let bias = bias.map(Tensor::spec);
    move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
        let last = input.ndim() - 1;
        let mean_of = |values: &Tensor| sum_along(values, last, input.shape()[last]);
        let mean_if_centring =
            |values: &Tensor| (kind == Normalization::LayerNorm).then(|| mean_of(values)).transpose();
        eval([&gradient, &input])?;
        let gradient = gradient.widened();

        // As in the kernel, `mean_error` is what the rounding of the mean left out. Each use makes its own differences,
        // since the graph would materialise ones that are held.
        let mean = mean_if_centring(&input.detach().widened())?;
        let centred = || sub_if_some(input.widened(), mean.clone());
        let mean_error = mean_if_centring(&centred())?;
        let exactly_centred = || sub_if_some(centred(), mean_error.clone());
        let variance = mean_of(&exactly_centred().square())?;
        let rstd = variance.add_unchecked(eps).rsqrt().dense()?;

        if let Some(bias) = &bias {
            inputs.add(2, || gradient.sum_to(bias))?;
        }
        if let Some(weight) = &weight {
            inputs.add(1, || gradient.mul_unchecked(&exactly_centred().mul_unchecked(&rstd)).sum_to(&weight.spec()))?;
        }
        inputs.add(0, || {
            let g = match &weight {
                Some(weight) => gradient.mul_unchecked(&weight.cast(gradient.dtype())),
                None => gradient.clone(),
            };
            let times_mean_error = |factor: &Tensor| mean_error.as_ref().map(|error| error.mul_unchecked(factor));
            let mean_g = mean_if_centring(&g)?;
            let mean_gc =
                sub_if_some(mean_of(&g.mul_unchecked(&centred()))?, mean_g.as_ref().and_then(times_mean_error));

            // The input's gradient is `(g - centred * centred_gain - shift) * rstd`.
            let centred_gain = mean_gc.mul_unchecked(&rstd).mul_unchecked(&rstd);
            let shift = mean_g.map(|mean_g| sub_if_some(mean_g, times_mean_error(&centred_gain)));
            eval([&centred_gain].into_iter().chain(&shift))?;
            let unscaled = sub_if_some(g.sub_unchecked(&centred().mul_unchecked(&centred_gain)), shift);
            Ok(unscaled.mul_unchecked(&rstd).cast(input.dtype()))
        })
    }
}

fn sub_if_some(values: Tensor, term: Option<Tensor>) -> Tensor {
    match term {
        Some(term) => values.sub_unchecked(&term),
        None => values,
    }
}
