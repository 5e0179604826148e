//! The transposed convolution with a kernel that is far longer than its input, by overlap-add. Nothing here is on a tape.
//!
//! As an ordinary convolution it would multiply mostly padding: with one pixel and 256 taps, each of the 256 results
//! would visit all the taps to use one. So the taps of such an axis are cut into chunks that span as much as the pixels
//! do. The chunks are spread side by side, as further channels, and each result then overlaps only the next.

use super::super::nhwc::Slide;
use super::super::{Tensor, pad};
use super::ConvGeometry;
use super::transposed::spread;
use crate::Result;
use crate::layout::Shape;
use crate::plan::Wrap;

/// The taps in a chunk, for so many pixels.
pub(super) fn chunk_length(slide: &Slide, pixels: usize) -> usize {
    ((pixels - 1) * slide.step).div_ceil(slide.dilation).max(1)
}

/// As `spread`, with the taps of one spatial axis in chunks.
pub(super) fn spread_in_chunks(
    pixels: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    sliding: &ConvGeometry,
    sizes: &[usize],
    spatial_axis: usize,
) -> Result<Tensor> {
    let axis = spatial_axis + 1;
    let slide = sliding.slides[spatial_axis];
    let length = chunk_length(&slide, pixels.shape()[axis]);
    let taps = weight.shape()[axis];
    let whole_taps = taps / length * length;
    // Results that overlap are added before they are rounded.
    let wide = if pixels.shape()[axis] > 1 { pixels.dtype().computed_in() } else { pixels.dtype() };
    let job = Job { pixels: pixels.cast(wide), sliding, sizes, axis };

    let mut terms = job.spread_chunks(&weight.narrow_unchecked(axis, 0, whole_taps).cast(wide), length)?;
    if whole_taps < taps {
        let rest = job.spread_uncropped(&weight.narrow_unchecked(axis, whole_taps, taps - whole_taps).cast(wide))?;
        terms.push((whole_taps * slide.dilation, rest));
    }
    let before = slide.before.unsigned_abs();
    let ends = terms.iter().map(|(start, term)| start + term.shape()[axis]);
    let total = ends.fold(before + sizes[spatial_axis], usize::max);
    let placed =
        terms.iter().map(|(start, term)| among_zeros(term, axis, *start, total)).collect::<Result<Vec<_>>>()?;
    let sum = placed.into_iter().chain(bias.map(|bias| bias.cast(wide))).reduce(|sum, term| sum.add_unchecked(&term));
    Ok(sum.expect("there is a chunk").cast(pixels.dtype()).narrow_unchecked(axis, before, sizes[spatial_axis]))
}

struct Job<'a> {
    pixels: Tensor,
    sliding: &'a ConvGeometry,
    sizes: &'a [usize],
    /// The axis of the images and of the weights that is cut.
    axis: usize,
}

impl Job<'_> {
    /// Spreads the pixels by some of the taps. Along the axis, the result has all that those reach, padding included.
    fn spread_uncropped(&self, weight: &Tensor) -> Result<Tensor> {
        let mut sliding = self.sliding.clone();
        let mut sizes = self.sizes.to_vec();
        let slide = &mut sliding.slides[self.axis - 1];
        slide.before = 0;
        sizes[self.axis - 1] =
            (self.pixels.shape()[self.axis] - 1) * slide.step + (weight.shape()[self.axis] - 1) * slide.dilation + 1;
        spread(&self.pixels, weight, None, &sliding, &sizes)
    }

    /// The one or two images that whole chunks of `length` taps add up to, each with its start along the axis.
    fn spread_chunks(&self, weight: &Tensor, length: usize) -> Result<Vec<(usize, Tensor)>> {
        let axis = self.axis;
        let last = weight.ndim() - 1;
        let chunks = weight.shape()[axis] / length;
        let inputs = weight.shape()[last];
        let groups = self.sliding.groups;

        // From [outputs, .., chunks * length, .., inputs] to [outputs, .., length, .., chunks * inputs].
        let split = weight.reshape_unchecked(&resized(weight.shape(), axis, &[chunks, length]));
        let moved = split.movedim_unchecked(axis, last);
        let shape = resized(&resized(weight.shape(), axis, &[length]), last, &[chunks * inputs]);
        let results = self.spread_uncropped(&moved.reshape_unchecked(&shape))?;

        // From [images, .., reach, .., groups * chunks * inputs] to [images, .., chunks, reach, .., groups, inputs].
        let reach = results.shape()[axis];
        let split = results.reshape_unchecked(&resized(results.shape(), last, &[groups, chunks, inputs]));
        let by_chunk = split.movedim_unchecked(last + 1, axis);

        // Each chunk starts a period after the one before, and reaches at most two periods far.
        let period = length * self.sliding.slides[axis - 1].dilation;
        let shape = resized(&resized(results.shape(), axis, &[chunks * period]), last, &[groups * inputs]);
        let end_to_end = |start: usize| {
            let parts = by_chunk.narrow_unchecked(axis + 1, start, period.min(reach - start));
            Ok((start, among_zeros(&parts, axis + 1, 0, period)?.contiguous().reshape_unchecked(&shape)))
        };
        (0..reach).step_by(period).map(end_to_end).collect()
    }
}

/// A shape with some sizes in place of one axis.
fn resized(shape: &[usize], axis: usize, sizes: &[usize]) -> Shape {
    shape[..axis].iter().chain(sizes).chain(&shape[axis + 1..]).copied().collect()
}

/// A tensor from `start` on, along an axis of `total` positions.
fn among_zeros(tensor: &Tensor, axis: usize, start: usize, total: usize) -> Result<Tensor> {
    let mut before = vec![0; tensor.ndim()];
    before[axis] = start as isize;
    pad(tensor, &before, &resized(tensor.shape(), axis, &[total]), Wrap::Nearest, Some(0.into()))
}
