//! RoIAlign, from Mask R-CNN: each box is cut into bins, and each bin is the mean of a grid of bilinear samples.

use super::sampler::{Sampler, Taps};
use crate::error::{Result, bail};
use crate::tensor::check::check_new;
use crate::tensor::index::check::{check_range, slice_indices};
use crate::{DType, RoiAlign, Tensor};

/// Boxes are pooled in chunks whose gathered taps have about this many elements.
const CHUNK_ELEMENTS: usize = 1 << 24;
/// The limit on the samples in one box. Without it, a box far larger than the image would ask for any amount of memory.
const MAX_SAMPLES: usize = 1 << 24;
const TAPS_PER_SAMPLE: usize = 4;

/// # Regions of interest
impl Tensor {
    /// Crops boxes out of floats `[batch, channels, height, width]`, and resizes each to one size. The result is
    /// `[boxes, channels, rows, columns]`. Gradients flow to the input, and not to the boxes.
    ///
    /// `boxes` is `[boxes, 4]`, each `(x1, y1, x2, y2)`. `batch_indices` is a vector of integers with each box's image,
    /// which torchvision takes as a first column of the boxes. Without a `sampling_ratio`, the call waits for the device
    /// to learn how large the boxes are.
    ///
    /// ```
    /// # use cltensor::{Device, RoiAlign, Tensor};
    /// let image = Tensor::from_vec(vec![1.0f32, 3.0, 5.0, 7.0, 9.0, 11.0], [1, 1, 2, 3], &Device::cpu())?;
    /// let boxes = Tensor::from_vec(vec![1.0f32, 0.0, 3.0, 2.0], [1, 4], image.device())?;
    /// let batch_indices = Tensor::from_vec(vec![0], [1], image.device())?;
    /// let crops = image.roi_align(&boxes, &batch_indices, RoiAlign::new([2, 1]).aligned(true))?;
    /// assert_eq!(crops.to_vec::<f32>()?, [4.0, 10.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "crop_and_resize")]
    pub fn roi_align(&self, boxes: &Tensor, batch_indices: &Tensor, options: RoiAlign) -> Result<Tensor> {
        let op = "roi_align";
        self.check_float(op, "input", self)?;
        self.check_float(op, "boxes", boxes)?;
        let &[_, channels, height @ (1..), width @ (1..)] = self.shape() else {
            bail!(Shape, op, "needs [batch, channels, height, width] with some pixels, not {:?}", self.shape());
        };
        let count = batch_indices.numel();
        if boxes.shape() != [count, 4] || batch_indices.ndim() != 1 {
            let given = [boxes.shape(), batch_indices.shape()];
            bail!(Shape, op, "needs boxes [boxes, 4] and batch indices [boxes], but their shapes are {given:?}");
        }
        check_range(op, &slice_indices(op, self, 0.into(), batch_indices)?)?;
        let bins = options.output_size.per_axis(op, "output size", 2, 1)?;
        let bins = [bins[0], bins[1]];
        let output_shape = [count, channels, bins[0], bins[1]];
        if check_new(op, &output_shape, self.dtype(), self.device())? == 0 {
            return Ok(Tensor::zeros_unchecked(&output_shape, self.dtype(), self.device()));
        }

        let boxes = boxes.detach().widened();
        let pooling = Pooling { sampler: Sampler::new(op, self, true)?, sizes: [height, width], bins, options };
        let grids = pooling.sample_grids(&boxes)?;
        // A chunk costs as if all its boxes were its largest, so boxes of like sizes go together.
        let mut order = Vec::from_iter(0..count);
        order.sort_by_key(|&number| (grids[number][0].max(grids[number][1]), grids[number]));
        let is_reordered = !order.is_sorted();
        let select = |x: &Tensor, numbers: &[usize]| {
            if !is_reordered {
                return Ok(x.clone());
            }
            let index = Tensor::from_vec(numbers.iter().map(|&number| number as i64).collect(), [count], x.device())?;
            x.index_select(0, &index)
        };
        let boxes = select(&boxes, &order)?;
        let batch_indices = select(batch_indices, &order)?;

        let sorted_grids = Vec::from_iter(order.iter().map(|&number| grids[number]));
        let elements_per_sample = (channels * bins[0] * bins[1]).saturating_mul(TAPS_PER_SAMPLE);
        let mut chunks = Vec::new();
        let mut start = 0;
        while start < count {
            let (length, grid) = first_chunk(&sorted_grids[start..], elements_per_sample);
            let chunk_of = |x: &Tensor| x.narrow_unchecked(0, start, length);
            chunks.push(pooling.pool(&chunk_of(&boxes), &chunk_of(&batch_indices), grid)?);
            start += length;
        }
        let pooled = if chunks.len() == 1 { chunks.remove(0) } else { Tensor::cat(&chunks, 0)? };
        let mut places = vec![0; count];
        order.iter().enumerate().for_each(|(place, &number)| places[number] = place);
        Ok(select(&pooled, &places)?.channels_second())
    }
}

/// How many of the first boxes make a chunk, and a grid of samples that is large enough for each of them.
fn first_chunk(grids: &[[usize; 2]], elements_per_sample: usize) -> (usize, [usize; 2]) {
    let mut largest = grids[0];
    for (length, grid) in grids.iter().enumerate().skip(1) {
        let grown = [largest[0].max(grid[0]), largest[1].max(grid[1])];
        let elements = [length + 1, grown[0], grown[1]].into_iter().fold(elements_per_sample, usize::saturating_mul);
        if elements > CHUNK_ELEMENTS {
            return (length, largest);
        }
        largest = grown;
    }
    (grids.len(), largest)
}

/// In each pair here, rows come before columns.
struct Pooling {
    sampler: Sampler,
    sizes: [usize; 2],
    bins: [usize; 2],
    options: RoiAlign,
}

/// The bins of each box along one axis. Each tensor is a vector over the boxes.
struct Bins {
    start: Tensor,
    bin_size: Tensor,
    /// The samples in a bin, as floats. A box that is empty or inside out may have none, or a negative number.
    samples: Tensor,
}

impl Pooling {
    fn bins_along(&self, boxes: &Tensor, axis: usize) -> Result<Bins> {
        let RoiAlign { spatial_scale, sampling_ratio, aligned, .. } = self.options;
        let edge = |column: usize| boxes.select_unchecked(1, column) * spatial_scale - if aligned { 0.5 } else { 0.0 };
        let start = edge(1 - axis);
        let length = edge(3 - axis) - &start;
        let length = if aligned { length } else { length.maximum(1.0)? };
        let bin_size = length / self.bins[axis] as f64;
        let samples = if sampling_ratio == 0 { bin_size.ceil() } else { bin_size.full_like(sampling_ratio as f64)? };
        Ok(Bins { start, bin_size, samples })
    }

    /// For each box, the samples along each side of a bin, or 1 if there are none.
    fn sample_grids(&self, boxes: &Tensor) -> Result<Vec<[usize; 2]>> {
        let count = boxes.shape()[0];
        let grids = match self.options.sampling_ratio {
            0 => {
                let samples = [self.bins_along(boxes, 0)?.samples, self.bins_along(boxes, 1)?.samples];
                let samples = Tensor::stack(&samples, 1)?.cast(DType::I32).to_vec::<i32>()?;
                samples.chunks_exact(2).map(|pair| [0, 1].map(|axis| pair[axis].max(1) as usize)).collect()
            }
            ratio => {
                let mut grids = crate::scratch::scratch::<[usize; 2]>(count)?;
                grids.fill([ratio; 2]);
                grids
            }
        };
        let samples_in_box = |grid: &[usize; 2]| grid.iter().chain(&self.bins).fold(1, |all, &n| n.saturating_mul(all));
        if let Some(number) = grids.iter().position(|grid| samples_in_box(grid) > MAX_SAMPLES) {
            let grid = grids[number];
            bail!(
                InvalidArgument,
                "roi_align",
                "box {number} has {:?} bins of {grid:?} samples, which passes the limit of {MAX_SAMPLES} in all",
                self.bins
            );
        }
        Ok(grids)
    }

    /// `[boxes, rows, columns, channels]`, for boxes whose bins have at most this `grid` of samples.
    fn pool(&self, boxes: &Tensor, batch_indices: &Tensor, grid: [usize; 2]) -> Result<Tensor> {
        let taps = [self.taps_along(boxes, 0, grid[0])?, self.taps_along(boxes, 1, grid[1])?];
        self.sampler.sample(&batch_indices.reshape_unchecked(&[boxes.shape()[0], 1, 1]), &taps)
    }

    /// The taps of all the samples in a bin, weighted for their mean. The sums over rows and columns are independent.
    fn taps_along(&self, boxes: &Tensor, axis: usize, max_samples: usize) -> Result<Taps> {
        let count = boxes.shape()[0];
        let size = self.sizes[axis] as f64;
        let Bins { start, bin_size, samples } = self.bins_along(boxes, axis)?;
        let [start, bin_size, samples] = [start, bin_size, samples].map(|x| x.unsqueeze_unchecked(1));
        let numbers = |shape: &[usize]| Tensor::positions(shape, boxes.device()).cast(boxes.dtype());

        // These are `[samples, boxes, bins]`.
        let sample = numbers(&[max_samples, 1, 1]);
        let divisor = samples.maximum(1.0)?;
        let positions = start + numbers(&[self.bins[axis]]) * &bin_size + (&sample + 0.5) * &bin_size / &divisor;
        // A sample within a pixel of the image moves onto it, and one further out is zero.
        let is_used = sample.lt(&samples)? & positions.ge(-1.0)? & positions.le(size)?;

        let Taps { pixels, weights } = Taps::linear(&positions.clamp(0.0, size - 1.0)?)?;
        let mut shape = [2 * max_samples, count, 1, 1];
        shape[2 + axis] = self.bins[axis];
        let pixels = is_used.where_cond(pixels, -1.0)?.reshape_unchecked(&shape);
        let weights = weights.map(|weights| is_used.where_cond(weights / &divisor, 0.0)).transpose()?;
        Ok(Taps { pixels, weights: weights.map(|weights| weights.reshape_unchecked(&shape)) })
    }
}
