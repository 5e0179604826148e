//! The largest value under a window.

use super::Tensor;
use super::nhwc::Slide;
use super::vjp::{InputGradients, Spec};
use crate::plan::{MaxPool, Plan, Unpool, Window};
use crate::{DType, Result};

/// Pools floats `[images, .., channels]` that are not empty. If `finds_winners`, it also gives their pixels, as i32.
pub(crate) fn max_pool(
    images: &Tensor,
    slides: &[Slide],
    [taps, positions]: [&[usize]; 2],
    finds_winners: bool,
) -> Result<(Tensor, Option<Tensor>)> {
    let (images, channels) = (images.with_contiguous_rows(), images.shape()[images.ndim() - 1]);
    let window = images.window(slides, taps, positions, channels);
    let shape = images.shape_of_images(positions, channels);
    let winners = finds_winners || images.is_tracked();
    let winners = winners.then(|| Tensor::produce(&shape, DType::I32, images.device(), |_| Ok(()))).transpose()?;
    let largest = Tensor::produce(&shape, images.dtype(), images.device(), |values| {
        let winners = winners.as_ref().map(|winners| winners.stored().map(|stored| stored.buffer)).transpose()?;
        images.backend().run(&Plan::MaxPool(MaxPool { window: &window, input: images.stored()?, values, winners }))
    })?;
    largest.view.node.mark_nhwc();
    let largest = largest.with_vjp(&[images.track()], |_| {
        let form = images.spec();
        let winners = winners.clone().expect("a tracked pool finds its winners");
        move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
            inputs.add(0, || unpool(&gradient, &winners, &window, &form))
        }
    });
    Ok((largest, winners))
}

fn unpool(gradient: &Tensor, winners: &Tensor, window: &Window, images: &Spec) -> Result<Tensor> {
    let dense = gradient.dense()?;
    let dtype = images.dtype;
    let sums = Tensor::produce(&images.shape, dtype, gradient.device(), |output| {
        let values = dense.stored()?.buffer;
        let winners = winners.stored()?.buffer;
        gradient.backend().run(&Plan::Unpool(Unpool { window, dtype, values, winners, output }))
    })?;
    sums.view.node.mark_nhwc();
    Ok(sums.without_vjp(&[gradient.track()], "max_pool", "it has no second derivative"))
}
