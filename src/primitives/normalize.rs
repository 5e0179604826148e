//! Softmax and the norms, in one kernel.

use super::vjp::InputGradients;
use super::vjp::{Track, Vjp};
use super::{ReducedAxes, Tensor, eval, reduce};
use crate::Result;
use crate::layout::around_axis;
use crate::plan::{Normalization, Normalize, Plan, Reduction};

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
    let result = Tensor::produce(input.shape(), dtype, input.device(), |output| {
        let [rows, length, _] = around_axis(input.shape(), axis);
        let input = match input.shape().get(..=axis) {
            Some(shape) if input.view.node.is_pending() => input.reshape_unchecked(shape),
            _ => with_contiguous_rows(input.reshape_unchecked(&[rows, length]))?,
        };
        let alike = affine.iter().flatten().all(|vector| vector.dtype() == dtype);
        let affine_dtype = if alike { dtype } else { dtype.computed_in() };
        let [weight, bias] =
            affine.map(|vector| vector.map(|vector| with_contiguous_rows(vector.cast(affine_dtype))).transpose());
        let weight = weight?;
        let bias = bias?;
        let [weight, bias] = [&weight, &bias].map(|vector| vector.as_ref().map(Tensor::stored).transpose());
        let weight = weight?;
        let bias = bias?;
        input.consume(|fused| {
            input.backend().run(&Plan::Normalize(Normalize { kind, input: fused, weight, bias, eps, output }))
        })
    })?;
    if let Normalization::Softmax | Normalization::LogSoftmax = kind {
        return Ok(result.with_vjp(&[input.track()], |result| softmax_rule(result.clone(), kind, axis)));
    }
    let [weight, bias] = affine.map(|vector| vector.map_or_else(Track::default, |vector| vector.track.clone()));
    Ok(result.with_vjp(&[input.track(), &weight, &bias], |_| norm_rule(input.clone(), kind, affine, eps)))
}

/// The sums along an axis over `divisor`, with that axis kept.
fn along(values: &Tensor, axis: usize, divisor: usize) -> Result<Tensor> {
    let axes: &[usize] = if values.ndim() == 0 { &[] } else { &[axis] };
    reduce(values, &ReducedAxes::new(values.shape(), axes, true), Reduction::Sum, divisor as f64, values.dtype())
}

fn softmax_rule(result: Tensor, kind: Normalization, axis: usize) -> impl Vjp<Tensor> {
    move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
        let gradient = gradient.widened();
        let wide = result.widened();
        let slope = match kind {
            Normalization::Softmax => {
                wide.mul_unchecked(&gradient.sub_unchecked(&along(&gradient.mul_unchecked(&wide), axis, 1)?))
            }
            _ => gradient.sub_unchecked(&wide.exp().mul_unchecked(&along(&gradient, axis, 1)?)),
        };
        inputs.add(0, || Ok(slope.cast(result.dtype())))
    }
}

/// It finds each row's mean and scale again, so that the forward kernel need not keep them.
fn norm_rule(input: Tensor, kind: Normalization, affine: [Option<&Tensor>; 2], eps: f64) -> impl Vjp<Tensor> + use<> {
    let weight = affine[0].cloned();
    let bias = affine[1].map(Tensor::spec);
    move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
        let last = input.ndim() - 1;
        let mean = |values: &Tensor| along(values, last, input.shape()[last]);
        let mean_if_centred = |values: &Tensor| (kind == Normalization::LayerNorm).then(|| mean(values)).transpose();
        let less =
            |values: Tensor, term: Option<Tensor>| term.iter().fold(values, |values, term| values.sub_unchecked(term));
        eval([&gradient, &input])?;
        let gradient = gradient.widened();

        // As in the kernel, `drift` is what the rounding of the mean left out. Each use makes its own differences, since
        // the graph would store ones that are held.
        let centre = mean_if_centred(&input.detach().widened())?;
        let centred = || less(input.widened(), centre.clone());
        let drift = mean_if_centred(&centred())?;
        let times_drift = |factor: &Tensor| drift.as_ref().map(|drift| drift.mul_unchecked(factor));
        let exactly_centred = || less(centred(), drift.clone());
        let variance = mean(&exactly_centred().square())?;
        let scale = variance.add_unchecked(eps).rsqrt().dense()?;

        if let Some(bias) = &bias {
            inputs.add(2, || gradient.sum_to(bias))?;
        }
        if let Some(weight) = &weight {
            inputs
                .add(1, || gradient.mul_unchecked(&exactly_centred().mul_unchecked(&scale)).sum_to(&weight.spec()))?;
        }
        inputs.add(0, || {
            let gradient = weight
                .as_ref()
                .map_or(gradient.clone(), |weight| gradient.mul_unchecked(&weight.cast(gradient.dtype())));
            let plain = mean_if_centred(&gradient)?;
            let radial = less(mean(&gradient.mul_unchecked(&centred()))?, plain.as_ref().and_then(times_drift));
            let pull = radial.mul_unchecked(&scale).mul_unchecked(&scale);
            let shift = plain.map(|plain| less(plain, times_drift(&pull)));
            eval([&pull].into_iter().chain(&shift))?;
            Ok(less(gradient.sub_unchecked(&centred().mul_unchecked(&pull)), shift)
                .mul_unchecked(&scale)
                .cast(input.dtype()))
        })
    }
}

/// The same elements, side by side along the last axis. It copies only if they are not.
fn with_contiguous_rows(tensor: Tensor) -> Result<Tensor> {
    if tensor.has_contiguous_rows() { Ok(tensor) } else { tensor.dense() }
}
