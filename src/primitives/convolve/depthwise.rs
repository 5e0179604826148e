//! Depthwise convolutions, in which each output channel reads one input channel.
//!
//! They are implicit GEMMs of a special kind, whose kernels work on vectors of neighbouring channels.

use super::ConvGeometry;
use super::implicit_gemm::{bias_matrix, matrix, pending_contiguous, row_major, weight_shape, windowed_product};
use crate::Result;
use crate::layout::{Layout, Shape};
use crate::plan::gemm::{BatchAxis, Matrix, Windowed};
use crate::plan::{MOST_POSITIONS, Window, Wrap};
use crate::primitives::linear::pending_product;
use crate::primitives::nhwc::Slide;
use crate::primitives::weight_order::{Reuse, contiguous_weight};
use crate::primitives::{Tensor, cat, pad};

/// Fewer channels than this would leave a vector mostly empty, so it is filled with neighbouring positions instead.
const FEW_CHANNELS: usize = 4;
/// How many neighbouring positions then pass for channels.
const LANES: usize = 32;

const ONE_GROUP: BatchAxis = BatchAxis { size: 1, strides: [0; 4] };

/// Whether a convolution with so many inputs in each group, and so many outputs in all, is depthwise.
pub(super) fn applies(inputs: usize, outputs: usize, groups: usize) -> bool {
    inputs == 1 && (groups > 1 || outputs == 1)
}

/// The images have contiguous rows.
pub(super) fn forward(
    images: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    slides: &[Slide],
    positions: &[usize],
    reuse: Reuse,
) -> Result<Tensor> {
    let channels = weight.shape()[0];
    let images = repeat_channels(images, channels);
    let last = slides.len() - 1;
    let shape = images.nhwc_shape(positions, channels);
    let vectorizes_positions = channels < FEW_CHANNELS
        && slides[last].step == 1
        && slides[last].before >= 0
        && positions[last] >= 2 * LANES
        && shape.iter().product::<usize>() <= MOST_POSITIONS;
    if !vectorizes_positions {
        let window = images.window(slides, weight.spatial(), positions, 1);
        return pending_depthwise(&images, weight, bias, window, &shape, reuse);
    }

    let channel_axis = images.ndim() - 1;
    let mut results = Vec::new();
    for channel in 0..channels {
        let image = images.narrow_unchecked(channel_axis, channel, 1);
        let filter = weight.narrow_unchecked(0, channel, 1);
        let bias = bias.map(|bias| bias.narrow_unchecked(0, channel, 1));
        results.push(forward_one_channel(&image, &filter, bias.as_ref(), slides, positions)?);
    }
    if channels == 1 {
        return Ok(results.remove(0));
    }
    cat(&Vec::from_iter(&results), channel_axis, &shape, images.dtype())
}

/// The images have contiguous rows.
pub(super) fn weight_gradient(
    images: &Tensor,
    result_gradient: &Tensor,
    geometry: &ConvGeometry,
    taps: &[usize],
) -> Result<Tensor> {
    let channels = result_gradient.channels();
    let result_gradient = pending_contiguous(result_gradient);
    let images = repeat_channels(images, channels);
    let window = images.window(&geometry.slides, taps, result_gradient.spatial(), 1);
    let m = window.taps();
    let k = window.positions();
    let matrices =
        [matrix(&images, 0, 0), matrix(&result_gradient, channels, 1), Matrix::default(), row_major(channels)];
    let windowed = Windowed { window, sums_positions: true, is_depthwise: true };
    let product = windowed_product([m, channels, k], matrices, ONE_GROUP, windowed);
    let gradient = pending_product([&images, &result_gradient], None, product, &[m, channels])
        .t()
        .reshape_unchecked(&weight_shape(channels, taps, 1));
    drop(images);
    gradient.eval()?;
    Ok(gradient)
}

/// One channel, in which each run of `LANES` positions along the last axis passes for the channels of one position.
fn forward_one_channel(
    image: &Tensor,
    filter: &Tensor,
    bias: Option<&Tensor>,
    slides: &[Slide],
    positions: &[usize],
) -> Result<Tensor> {
    let last = slides.len() - 1;
    let last_axis = last + 1;
    let Slide { dilation, before, .. } = slides[last];
    let runs = positions[last].div_ceil(LANES);

    // A kernel tests for padding once for all the channels of a position. So the padding of this axis is stored.
    let needed = runs * LANES + (filter.spatial()[last] - 1) * dilation;
    let mut padded_shape = Shape::from_slice(image.shape());
    padded_shape[last_axis] = needed.max(image.shape()[last_axis] + before.unsigned_abs());
    let mut padding = vec![0; image.ndim()];
    padding[last_axis] = before;
    let padded = pending_contiguous(&pad(image, &padding, &padded_shape, Wrap::Nearest, Some(0.into()))?);

    // The window moves by a whole run.
    let mut run_slides = slides.to_vec();
    run_slides[last] = Slide { step: LANES, dilation, before: 0 };
    let mut sizes = positions.to_vec();
    sizes[last] = runs;
    let window = padded.window(&run_slides, filter.spatial(), &sizes, 1);
    sizes[last] = runs * LANES;

    let filter = filter.expand_unchecked(&[&[LANES], &filter.shape()[1..]].concat());
    let bias = bias.map(|bias| bias.expand_unchecked(&[LANES]));
    let shape = image.nhwc_shape(&sizes, 1);
    let result = pending_depthwise(&padded, &filter, bias.as_ref(), window, &shape, Reuse::Unlikely)?;
    Ok(result.narrow_unchecked(last_axis, 0, positions[last]))
}

/// The depthwise GEMM, with a column for each filter.
fn pending_depthwise(
    images: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    window: Window,
    shape: &[usize],
    reuse: Reuse,
) -> Result<Tensor> {
    let m = window.positions();
    let n = weight.shape()[0];
    let k = window.taps();
    let weight = contiguous_weight(&weight.movedim_unchecked(0, weight.ndim() - 1), 0, reuse)?;
    let matrices = [matrix(images, 0, 0), matrix(&weight, n, 1), bias_matrix(bias), row_major(n)];
    let windowed = Windowed { window, sums_positions: false, is_depthwise: true };
    Ok(pending_product([images, &weight], bias, windowed_product([m, n, k], matrices, ONE_GROUP, windowed), shape))
}

/// With a channel multiplier, several filters read each channel. This repeats each channel, so that there are `count`.
fn repeat_channels(images: &Tensor, count: usize) -> Tensor {
    if images.channels() == count {
        return images.clone();
    }
    let repeated = images.viewed(|layout| layout.insert_axis(images.ndim(), count / images.channels(), 0));
    let shape = images.nhwc_shape(images.spatial(), count);
    repeated.pending_copy(images.dtype()).with_layout(Layout::contiguous(&shape))
}
