//! Convolutions. There are three: the forward one, the transposed one, and the gradient of the weights. The VJP of each
//! is made of the other two, so they differentiate to any order.
//!
//! All tensors are NHWC. Images are `[images, .., channels]`, and weights are `[outputs, .., inputs]`, with the inputs
//! of one group. They have one float dtype, or for the forward convolution i32, and none is empty.
//! A *tap* is one spatial position of a filter, and a
//! *position* is one pixel of the result.
//!
//! | File | Job |
//! |---|---|
//! | `implicit_gemm` | The forward convolution and the gradient of the weights, each as one GEMM. |
//! | `depthwise` | The same two, where each channel has a filter of its own. |
//! | `planar` | The forward 1x1 convolution of images that are NCHW in memory. |
//! | `transposed` | The transposed convolution, as forward ones. |
//! | `overlap_add` | The transposed convolution, where the filter is far longer than the input. |
//!
//! Those files record nothing on a tape. The VJPs are attached here.

mod depthwise;
mod implicit_gemm;
mod overlap_add;
mod planar;
mod transposed;

use super::nhwc::Slides;
use super::vjp::{InputGradients, Spec, track_of};
use super::{Reuse, Tensor};
use crate::Result;
use crate::layout::Shape;

/// How the filter slides over the images, and into how many groups the channels fall.
#[derive(Debug, Clone)]
pub(crate) struct ConvGeometry {
    pub slides: Slides,
    pub groups: usize,
}

/// The forward convolution, at so many positions along each axis. It is lazy, as `linear` is.
pub(crate) fn convolve(
    images: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    geometry: &ConvGeometry,
    positions: &[usize],
    reuse: Reuse,
) -> Result<Tensor> {
    let planes = planar::layout(images, weight, geometry, positions);
    let images = if planes.is_some() { images.clone() } else { images.with_contiguous_rows() };
    let detached_bias = bias.map(Tensor::detach);
    let result = match &planes {
        Some(planes) => planar::forward(&images.detach(), planes, &weight.detach(), detached_bias.as_ref(), reuse)?,
        None => forward(&images.detach(), &weight.detach(), detached_bias.as_ref(), geometry, positions, reuse)?,
    };
    result.view.node.mark_nhwc();
    let vjps = BilinearVjps {
        of_first: |gradient, weight, geometry, sizes| {
            conv_transpose(gradient, weight, None, geometry, sizes, Reuse::Unlikely)
        },
        of_second: |gradient, images, geometry, taps| weight_gradient(images, gradient, geometry, taps),
    };
    Ok(vjps.attach(result, &images, weight, bias, geometry))
}

/// The transposed convolution: it adds each pixel of `input`, times the filter, to images of these sizes.
pub(crate) fn conv_transpose(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    geometry: &ConvGeometry,
    sizes: &[usize],
    reuse: Reuse,
) -> Result<Tensor> {
    let input = input.with_contiguous_rows();
    let detached_bias = bias.map(Tensor::detach);
    let result =
        transposed::forward(&input.detach(), &weight.detach(), detached_bias.as_ref(), geometry, sizes, reuse)?;
    result.view.node.mark_nhwc();
    let vjps = BilinearVjps {
        of_first: |gradient, weight, geometry, positions| {
            convolve(gradient, weight, None, geometry, positions, Reuse::Unlikely)
        },
        of_second: |gradient, input, geometry, taps| weight_gradient(gradient, input, geometry, taps),
    };
    Ok(vjps.attach(result, &input, weight, bias, geometry))
}

/// The gradient of weights with so many taps, from a convolution's images and the gradient of its result.
fn weight_gradient(
    images: &Tensor,
    result_gradient: &Tensor,
    geometry: &ConvGeometry,
    taps: &[usize],
) -> Result<Tensor> {
    let images = images.with_contiguous_rows();
    let inputs = images.channels() / geometry.groups;
    let is_depthwise = depthwise::applies(inputs, result_gradient.channels(), geometry.groups);
    let compute = if is_depthwise { depthwise::weight_gradient } else { implicit_gemm::weight_gradient };
    let result = compute(&images.detach(), &result_gradient.detach(), geometry, taps)?;
    let vjps = BilinearVjps {
        of_first: |gradient, result_gradient, geometry, sizes| {
            conv_transpose(result_gradient, gradient, None, geometry, sizes, Reuse::Unlikely)
        },
        of_second: |gradient, images, geometry, positions| {
            convolve(images, gradient, None, geometry, positions, Reuse::Unlikely)
        },
    };
    Ok(vjps.attach(result, &images, result_gradient, None, geometry))
}

/// The forward convolution of images that have contiguous rows, on no tape.
fn forward(
    images: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    geometry: &ConvGeometry,
    positions: &[usize],
    reuse: Reuse,
) -> Result<Tensor> {
    if !images.dtype().is_float() {
        // It is launched at once, since only a product of floats can have an epilogue.
        let sums = implicit_gemm::forward(images, weight, bias, geometry, positions, reuse)?;
        sums.eval()?;
        Ok(sums)
    } else if depthwise::applies(weight.channels(), weight.shape()[0], geometry.groups) {
        depthwise::forward(images, weight, bias, &geometry.slides, positions, reuse)
    } else {
        implicit_gemm::forward(images, weight, bias, geometry, positions, reuse)
    }
}

/// The gradient of one operand. It is given the result's gradient, the other operand, and its own spatial sizes.
type OperandGradient = fn(&Tensor, &Tensor, &ConvGeometry, &[usize]) -> Result<Tensor>;

/// Each convolution is linear in both of its operands, so the gradient of one needs only the other.
#[derive(Clone, Copy)]
struct BilinearVjps {
    of_first: OperandGradient,
    of_second: OperandGradient,
}

impl BilinearVjps {
    fn attach(
        self,
        result: Tensor,
        first: &Tensor,
        second: &Tensor,
        bias: Option<&Tensor>,
        geometry: &ConvGeometry,
    ) -> Tensor {
        result.with_vjp(&[first.track(), second.track(), &track_of(bias)], |_| {
            let first_sizes = Shape::from_slice(first.spatial());
            let second_sizes = Shape::from_slice(second.spatial());
            let saved_first = first.saved_for(second);
            let saved_second = second.saved_for(first);
            let geometry = geometry.clone();
            move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
                let gradient = gradient.with_contiguous_rows();
                gradient.eval()?;
                let bias = Spec { shape: Shape::from_slice(&[gradient.channels()]), dtype: gradient.dtype() };
                inputs.add(2, || gradient.sum_to(&bias))?;
                if let Some(first) = &saved_first {
                    inputs.add(1, || (self.of_second)(&gradient, first, &geometry, &second_sizes))?;
                }
                if let Some(second) = &saved_second {
                    inputs.add(0, || (self.of_first)(&gradient, second, &geometry, &first_sizes))?;
                }
                Ok(())
            }
        })
    }
}
