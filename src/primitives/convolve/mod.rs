//! Convolutions. Each of the three here is the gradient of the other two, so they differentiate to any order.
//!
//! All tensors have their channels last: images are `[images, .., channels]`, and weights `[outputs, .., inputs]`, with
//! the inputs of one group. They have one float dtype, and none is empty.

mod implicit_gemm;
mod overlap_add;
mod transposed;

use super::Tensor;
use super::nhwc::Slides;
use super::vjp::Track;
use super::vjp::{InputGradients, Spec};
use crate::Result;
use crate::layout::Shape;

/// How the weights slide over the images, and into how many groups the channels fall.
#[derive(Debug, Clone)]
pub(crate) struct ConvGeometry {
    pub slides: Slides,
    pub groups: usize,
}

/// The window at so many positions along each axis, times the weights. It is lazy, as `linear` is.
pub(crate) fn convolve(
    images: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    sliding: &ConvGeometry,
    positions: &[usize],
) -> Result<Tensor> {
    let images = images.with_contiguous_rows();
    let result = implicit_gemm::forward(
        &images.detach(),
        &weight.detach(),
        bias.map(Tensor::detach).as_ref(),
        sliding,
        positions,
    )?;
    result.view.node.mark_nhwc();
    Ok(recorded(result, [&images, weight], bias, sliding, |gradient, [images, weight], sliding, sizes| match images {
        Some(images) => correlate(images, gradient, sliding, sizes),
        None => conv_transpose(gradient, weight.expect("one is given"), None, sliding, sizes),
    }))
}

/// The transposed convolution: it spreads each pixel, times the weights, over images of these sizes.
pub(crate) fn conv_transpose(
    pixels: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    sliding: &ConvGeometry,
    sizes: &[usize],
) -> Result<Tensor> {
    let pixels = pixels.with_contiguous_rows();
    let result =
        transposed::spread(&pixels.detach(), &weight.detach(), bias.map(Tensor::detach).as_ref(), sliding, sizes)?;
    result.view.node.mark_nhwc();
    Ok(recorded(result, [&pixels, weight], bias, sliding, |gradient, [pixels, weight], sliding, sizes| match pixels {
        Some(pixels) => correlate(gradient, pixels, sliding, sizes),
        None => convolve(gradient, weight.expect("one is given"), None, sliding, sizes),
    }))
}

/// The gradient of weights with so many taps, from a convolution's images and the gradient of its results.
fn correlate(images: &Tensor, results: &Tensor, sliding: &ConvGeometry, taps: &[usize]) -> Result<Tensor> {
    let images = images.with_contiguous_rows();
    let result = implicit_gemm::of_weights(&images.detach(), &results.detach(), sliding, taps)?;
    Ok(recorded(
        result,
        [&images, results],
        None,
        sliding,
        |gradient, [images, results], sliding, sizes| match images {
            Some(images) => convolve(images, gradient, None, sliding, sizes),
            None => conv_transpose(results.expect("one is given"), gradient, None, sliding, sizes),
        },
    ))
}

/// Given the result's gradient and one of the two factors, the gradient of the other, which has these spatial sizes.
type OfOther = fn(&Tensor, [Option<&Tensor>; 2], &ConvGeometry, &[usize]) -> Result<Tensor>;

fn recorded(
    result: Tensor,
    [a, b]: [&Tensor; 2],
    bias: Option<&Tensor>,
    sliding: &ConvGeometry,
    of_other: OfOther,
) -> Tensor {
    let tracks = [a.track(), b.track(), &bias.map_or_else(Track::default, |bias| bias.track.clone())];
    result.with_vjp(&tracks, |_| {
        let sizes = [a, b].map(|factor| Shape::from_slice(factor.spatial()));
        let sliding = sliding.clone();
        let (a, b) = (a.saved_for(b), b.saved_for(a));
        move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
            let gradient = gradient.with_contiguous_rows();
            gradient.eval()?;
            let channels = Spec { shape: gradient.shape()[gradient.ndim() - 1..].into(), dtype: gradient.dtype() };
            inputs.add(2, || gradient.sum_to(&channels))?;
            inputs.add(1, || of_other(&gradient, [a.as_ref(), None], &sliding, &sizes[1]))?;
            inputs.add(0, || of_other(&gradient, [None, b.as_ref()], &sliding, &sizes[0]))
        }
    })
}
