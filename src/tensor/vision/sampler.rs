//! Samples images between their pixels. Each sample is a weighted sum of a few pixels, its taps.
//!
//! The images are copied to NHWC, so that a tap is one row of channels. One gather fetches every tap of every sample,
//! and one reduction sums them. Gradients reach the images through the gather, and the positions through the weights.

use crate::error::{Result, bail};
use crate::plan::MOST_POSITIONS;
use crate::tensor::check::check_new;
use crate::{DType, Edge, Tensor};

/// The parameter `a` of Keys' cubic convolution kernel, as in PyTorch and OpenCV.
const CUBIC_A: f64 = -0.75;

/// The taps along one spatial axis. Both tensors are floats `[taps, ..]`, and their other axes broadcast to the samples.
pub(super) struct Taps {
    /// Whole numbers, which may lie outside the image.
    pub pixels: Tensor,
    /// `None` for a single tap.
    pub weights: Option<Tensor>,
}

impl Taps {
    /// A position is in pixels, with the first pixel's centre at 0.
    pub fn nearest(positions: &Tensor) -> Taps {
        Taps { pixels: positions.round().unsqueeze_unchecked(0), weights: None }
    }

    pub fn linear(positions: &Tensor) -> Result<Taps> {
        let offsets = tap_offsets(0, 2, positions)?;
        let floor = positions.floor();
        let fraction = positions.try_sub(&floor)?;
        let weights = offsets.eq(0)?.where_cond(1.0 - &fraction, &fraction)?;
        Ok(Taps { pixels: floor.try_add(offsets)?, weights: Some(weights) })
    }

    pub fn cubic(positions: &Tensor) -> Result<Taps> {
        let offsets = tap_offsets(-1, 3, positions)?;
        let floor = positions.floor();
        let signed = positions.try_sub(&floor)?.try_sub(&offsets)?;
        // The tap, and not the distance, picks each piece. That keeps the gradient right on a pixel's centre.
        let distance = offsets.le(0)?.where_cond(&signed, -&signed)?;
        let inner = (&distance * (CUBIC_A + 2.0) - (CUBIC_A + 3.0)) * distance.square() + 1.0;
        let outer = (((&distance - 5.0) * &distance + 8.0) * &distance - 4.0) * CUBIC_A;
        let weights = (&offsets - 0.5).abs().lt(1)?.where_cond(inner, outer)?;
        Ok(Taps { pixels: floor.try_add(offsets)?, weights: Some(weights) })
    }
}

/// The whole numbers from `start` to before `end`, along a new axis in front of those of `positions`.
fn tap_offsets(start: i32, end: i32, positions: &Tensor) -> Result<Tensor> {
    let offsets = Tensor::arange(start, end, 1, positions.dtype(), positions.device())?;
    Ok(offsets.reshape_unchecked(&[offsets.shape(), &vec![1; positions.ndim()]].concat()))
}

/// A batch of images, ready to be sampled.
pub(super) struct Sampler {
    op: &'static str,
    /// `[pixels, channels]`, for all images and with their borders.
    rows: Tensor,
    /// The spatial sizes, with the borders.
    sizes: Vec<usize>,
    /// The width of the border of zeros, 0 or 1. Every tap outside the image reads the border, so that no mask is
    /// needed. A weight of zero would not hide an infinite pixel.
    border: usize,
}

impl Sampler {
    /// `images` are floats `[batch, channels, ..]`, and are not empty. Outside them lie zeros if `pads_with_zeros`, and
    /// otherwise the nearest pixels.
    pub fn new(op: &'static str, images: &Tensor, pads_with_zeros: bool) -> Result<Sampler> {
        let border = usize::from(pads_with_zeros);
        let sizes = Vec::from_iter(images.shape()[2..].iter().map(|size| size + 2 * border));
        let pixels = sizes.iter().fold(images.shape()[0], |count, &size| count.saturating_mul(size));
        if pixels > MOST_POSITIONS {
            bail!(Shape, op, "the batch {:?} passes the limit of {MOST_POSITIONS} pixels", images.shape());
        }
        let mut amounts = vec![[border as isize; 2]; sizes.len()];
        amounts.push([0, 0]);
        let mut nhwc = images.channels_last();
        if pads_with_zeros {
            nhwc = nhwc.pad_with(&amounts, Edge::Constant(0.into()))?;
        }
        let rows = nhwc.contiguous().reshape_unchecked(&[pixels, images.shape()[1]]);
        Ok(Sampler { op, rows, sizes, border })
    }

    /// The samples `[.., channels]`, in the images' dtype. `image` is the number of each sample's image, and is in
    /// range. It has the samples' number of axes. There are taps for each spatial axis.
    pub fn sample(&self, image: &Tensor, axes: &[Taps]) -> Result<Tensor> {
        let mut index = image.cast(DType::I32);
        let mut weights = None::<Tensor>;
        for (axis, (taps, &size)) in axes.iter().zip(&self.sizes).enumerate() {
            // The taps of each spatial axis get an axis of their own, so that broadcasting makes every combination.
            let spread = |x: &Tensor| (0..axis).fold(x.clone(), |x, _| x.unsqueeze_unchecked(1));
            let pixels = spread(&taps.pixels).detach().try_add(self.border)?.cast(DType::I32);
            index = index.try_mul(size)?.try_add(pixels.clamp(0, size - 1)?)?;
            weights = match (weights, taps.weights.as_ref().map(spread)) {
                (Some(earlier), Some(own)) => Some(earlier.try_mul(own)?),
                (earlier, own) => earlier.or(own),
            };
        }

        let (tap_counts, samples) = index.shape().split_at(axes.len());
        let channels = self.rows.shape()[1];
        let result_shape = [samples, &[channels]].concat();
        check_new(self.op, &[index.numel(), channels], self.rows.dtype(), self.rows.device())?;
        let gathered = self.rows.index_select_unchecked(self.op, 0, &index.flatten())?;
        let Some(weights) = weights else { return Ok(gathered.reshape_unchecked(&result_shape)) };

        let tap_count = tap_counts.iter().product();
        let sample_count = samples.iter().product();
        let weights = weights.expand_unchecked(index.shape()).reshape_unchecked(&[tap_count, sample_count, 1]);
        let terms = gathered.reshape_unchecked(&[tap_count, sample_count, channels]).widened().try_mul(weights)?;
        Ok(terms.sum(0)?.cast(self.rows.dtype()).reshape_unchecked(&result_shape))
    }
}
