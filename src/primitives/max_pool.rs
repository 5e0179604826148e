//! Max pooling, on NHWC images.

use super::Tensor;
use super::nhwc::Slide;
use super::vjp::{InputGradients, Spec};
use crate::plan::{MaxPool, Plan, Unpool, Window};
use crate::{DType, Result};

/// Pools floats `[images, .., channels]` that are not empty, with a window of `taps` at so many `positions`.
///
/// With `wants_argmax`, it also gives the pixel that each maximum came from, as i32.
pub(crate) fn max_pool(
    images: &Tensor,
    slides: &[Slide],
    [taps, positions]: [&[usize]; 2],
    wants_argmax: bool,
) -> Result<(Tensor, Option<Tensor>)> {
    let images = images.with_contiguous_rows();
    let window = images.window(slides, taps, positions, images.channels());
    let shape = images.nhwc_shape(positions, images.channels());
    let needs_argmax = wants_argmax || images.is_tracked();
    let argmax = needs_argmax.then(|| Tensor::uninitialized(&shape, DType::I32, images.device())).transpose()?;
    let maxima = Tensor::produce(&shape, images.dtype(), images.device(), |values| {
        let winners = argmax.as_ref().map(Tensor::stored).transpose()?.map(|argmax| argmax.buffer);
        images.backend().run(&Plan::MaxPool(MaxPool { window: &window, input: images.stored()?, values, winners }))
    })?;
    maxima.view.node.mark_nhwc();
    let maxima = maxima.with_vjp(&[images.track()], |_| {
        let input = images.spec();
        let argmax = argmax.clone().expect("a tracked pool finds its argmax");
        move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
            inputs.add(0, || unpool(&gradient, &argmax, &window, &input))
        }
    });
    Ok((maxima, argmax))
}

/// The backward pass: each pixel gets the gradients of the maxima that came from it.
fn unpool(gradient: &Tensor, argmax: &Tensor, window: &Window, input: &Spec) -> Result<Tensor> {
    let dense = gradient.dense()?;
    let dtype = input.dtype;
    let sums = Tensor::produce(&input.shape, dtype, gradient.device(), |output| {
        let values = dense.stored()?.buffer;
        let winners = argmax.stored()?.buffer;
        gradient.backend().run(&Plan::Unpool(Unpool { window, dtype, values, winners, output }))
    })?;
    sums.view.node.mark_nhwc();
    Ok(sums.without_vjp(&[gradient.track()], "max_pool", "it has no second derivative"))
}
