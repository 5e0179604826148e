//! The transposed convolution with a filter that is far longer than its input, by overlap-add.
//!
//! As a forward convolution it would multiply mostly padding: with one pixel and 256 taps, each of the 256 results
//! would visit all the taps to use one. So the taps of such an axis are cut into chunks that span as much as the input
//! does. The chunks are computed side by side, as further channels. The result of each then overlaps only that of the
//! next.

use super::{ConvGeometry, transposed};
use crate::Result;
use crate::layout::Shape;
use crate::plan::Wrap;
use crate::primitives::nhwc::Slide;
use crate::primitives::weight_order::contiguous_weight;
use crate::primitives::{Reuse, Tensor, pad};

/// The taps in a chunk, for an input of so many pixels.
pub(super) fn chunk_length(slide: &Slide, pixels: usize) -> usize {
    ((pixels - 1) * slide.step).div_ceil(slide.dilation).max(1)
}

/// [`transposed::forward`], with the taps of one spatial axis in chunks.
pub(super) fn forward(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    geometry: &ConvGeometry,
    sizes: &[usize],
    spatial_axis: usize,
    reuse: Reuse,
) -> Result<Tensor> {
    let axis = spatial_axis + 1;
    let slide = geometry.slides[spatial_axis];
    let length = chunk_length(&slide, input.shape()[axis]);
    let taps = weight.shape()[axis];
    let chunked_taps = taps / length * length;
    // Results that overlap are added before they are rounded.
    let sum_dtype = if input.shape()[axis] > 1 { input.dtype().computed_in() } else { input.dtype() };
    let convolution = ChunkedConvolution { input: input.cast(sum_dtype), geometry, sizes, axis, reuse };
    let taps_from = |start: usize, len: usize| weight.narrow_unchecked(axis, start, len).cast(sum_dtype);

    // The terms: those of the whole chunks, and one for the taps that are left over.
    let mut terms = convolution.of_chunks(&taps_from(0, chunked_taps), length)?;
    if chunked_taps < taps {
        let images = convolution.uncropped(&taps_from(chunked_taps, taps - chunked_taps))?;
        terms.push(Term { start: chunked_taps * slide.dilation, images });
    }

    // Pad them to one length, add them up, and crop.
    let before = slide.before.unsigned_abs();
    let ends = terms.iter().map(|term| term.start + term.images.shape()[axis]);
    let total = ends.fold(before + sizes[spatial_axis], usize::max);
    let padded = terms.iter().map(|term| pad_with_zeros(&term.images, axis, term.start, total));
    let padded = padded.collect::<Result<Vec<_>>>()?;
    let bias = bias.map(|bias| bias.cast(sum_dtype));
    let sum = padded.into_iter().chain(bias).reduce(|sum, term| sum.add_unchecked(&term));
    Ok(sum.expect("there is a chunk").cast(input.dtype()).narrow_unchecked(axis, before, sizes[spatial_axis]))
}

/// Images that are added to the result, from `start` on along the chunked axis.
struct Term {
    start: usize,
    images: Tensor,
}

struct ChunkedConvolution<'a> {
    input: Tensor,
    geometry: &'a ConvGeometry,
    sizes: &'a [usize],
    /// The axis of the images and of the weights that is cut into chunks.
    axis: usize,
    reuse: Reuse,
}

impl ChunkedConvolution<'_> {
    /// The transposed convolution by some of the taps. Along the chunked axis, it has every result that those reach.
    fn uncropped(&self, weight: &Tensor) -> Result<Tensor> {
        let spatial_axis = self.axis - 1;
        let mut geometry = self.geometry.clone();
        geometry.slides[spatial_axis].before = 0;
        let Slide { step, dilation, .. } = geometry.slides[spatial_axis];
        let mut sizes = self.sizes.to_vec();
        sizes[spatial_axis] =
            (self.input.shape()[self.axis] - 1) * step + (weight.shape()[self.axis] - 1) * dilation + 1;
        transposed::forward(&self.input, weight, None, &geometry, &sizes, self.reuse)
    }

    /// The one or two terms that whole chunks of `length` taps add up to.
    fn of_chunks(&self, weight: &Tensor, length: usize) -> Result<Vec<Term>> {
        let axis = self.axis;
        let last = weight.ndim() - 1;
        let chunks = weight.shape()[axis] / length;
        let inputs = weight.channels();
        let groups = self.geometry.groups;

        // From [outputs, .., chunks * length, .., inputs] to [outputs, .., length, .., chunks * inputs].
        let split = weight.reshape_unchecked(&replace_axis(weight.shape(), axis, &[chunks, length]));
        let moved = split.movedim_unchecked(axis, last);
        let shape = replace_axis(&replace_axis(weight.shape(), axis, &[length]), last, &[chunks * inputs]);
        let is_view = moved.layout().reshape(&shape).is_some();
        let moved = if is_view { moved } else { contiguous_weight(&moved, 0, self.reuse)? };
        let results = self.uncropped(&moved.reshape_unchecked(&shape))?;

        // From [images, .., reach, .., groups * chunks * inputs] to [images, .., chunks, reach, .., groups, inputs].
        let reach = results.shape()[axis];
        let split = results.reshape_unchecked(&replace_axis(results.shape(), last, &[groups, chunks, inputs]));
        let by_chunk = split.movedim_unchecked(last + 1, axis);

        // Each chunk starts one period after the one before, and reaches at most two periods far. The first periods of
        // all the chunks, end to end, are one term. The second periods are the other.
        let period = length * self.geometry.slides[axis - 1].dilation;
        let shape = replace_axis(&replace_axis(results.shape(), axis, &[chunks * period]), last, &[groups * inputs]);
        let end_to_end = |start: usize| {
            let parts = by_chunk.narrow_unchecked(axis + 1, start, period.min(reach - start));
            let images = pad_with_zeros(&parts, axis + 1, 0, period)?.contiguous().reshape_unchecked(&shape);
            Ok(Term { start, images })
        };
        (0..reach).step_by(period).map(end_to_end).collect()
    }
}

/// A shape with some sizes in place of one axis.
fn replace_axis(shape: &[usize], axis: usize, sizes: &[usize]) -> Shape {
    shape[..axis].iter().chain(sizes).chain(&shape[axis + 1..]).copied().collect()
}

/// Places a tensor at `start`, on an axis of `total` positions.
fn pad_with_zeros(tensor: &Tensor, axis: usize, start: usize, total: usize) -> Result<Tensor> {
    let mut before = vec![0; tensor.ndim()];
    before[axis] = start as isize;
    pad(tensor, &before, &replace_axis(tensor.shape(), axis, &[total]), Wrap::Nearest, Some(0.into()))
}
