//! `RoiAlign` and `MaxRoiPool`, which cut each region of interest into bins.
//!
//! The mean of `RoiAlign` is cltensor's. Its maximum is ONNX's own: the largest single term of any bilinear sample, and
//! not the largest sample. That and `MaxRoiPool` are both a maximum over weighted pixels.

use anyhow::{Context, Result, ensure};
use cltensor::{DType, RoiAlign, Tensor};

use crate::ops::window::checked_extents;
use crate::run::Call;

/// Regions are pooled in chunks whose gathered pixels have about this many elements.
const CHUNK_ELEMENTS: usize = 1 << 24;
/// The limit on the taps of one region, which is that of `Tensor::roi_align`.
const MAX_TAPS: usize = 1 << 26;

pub(super) fn roi_align(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let rois = call.input(1)?;
    let batch_indices = call.input(2)?;
    let bins = [call.int("output_height", 1)?, call.int("output_width", 1)?];
    let bins = checked_extents(&bins, "output_height and output_width", 2, 1)?;
    let ratio = checked_extents(&[call.int("sampling_ratio", 0)?], "sampling_ratio", 1, 0)?[0];
    let scale = call.float("spatial_scale", 1.0)?;
    // Opset 16 added the attribute, and its default is not what the operator did before.
    let mut modes = [("half_pixel", true), ("output_half_pixel", false)];
    if call.opset() < 16 {
        modes.reverse();
    }
    let is_aligned = call.choice("coordinate_transformation_mode", &modes)?;
    if call.choice("mode", &[("avg", true), ("max", false)])? {
        let options = RoiAlign::new(bins).spatial_scale(scale).sampling_ratio(ratio).aligned(is_aligned);
        return Ok(x.roi_align(rois, batch_indices, options)?);
    }

    let corners = scaled_corners(rois, 4, scale)? - if is_aligned { 0.5 } else { 0.0 };
    ensure!(batch_indices.shape() == &rois.shape()[..1], "there must be a batch index for each region");
    max_over_taps(x, batch_indices, &bins, |axis, size| {
        let start = corners.select(1, 1 - axis)?;
        let length = corners.select(1, 3 - axis)? - &start;
        let bin_size = if is_aligned { length } else { length.maximum(1.0)? } / bins[axis] as f64;
        let samples = if ratio == 0 { bin_size.ceil() } else { bin_size.full_like(ratio as f64)? };
        let most = if ratio == 0 { largest_count(&samples)? } else { ratio };
        check_taps(bins[axis].saturating_mul(most))?;

        // The samples are `[regions, bins, samples]`. A bin with fewer than the most repeats its last one.
        let sample = numbers(most, &start)?.minimum(&samples - 1.0)?;
        let bin_start = &start + numbers(bins[axis], &start)?.unsqueeze(1)? * &bin_size;
        let positions = bin_start + (sample + 0.5) * &bin_size / samples.maximum(1.0)?;
        let is_used = samples.gt(0.0)? & positions.ge(-1.0)? & positions.le(size as f64)?;
        let positions = positions.clamp(0.0, (size - 1) as f64)?.unsqueeze(3)?;

        // Each has two taps.
        let pixels = positions.floor() + numbers(2, &start)?;
        let weights = is_used.unsqueeze(3)?.where_cond(1.0 - (positions - &pixels).abs(), 0.0)?;
        Ok(Taps { count: 2 * most, pixels, weights })
    })
}

pub(super) fn max_roi_pool(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let rois = call.input(1)?;
    let bins = call.ints("pooled_shape")?.context("the attribute pooled_shape is missing")?;
    let bins = checked_extents(bins, "pooled_shape", 2, 1)?;
    let scaled = scaled_corners(rois, 5, call.float("spatial_scale", 1.0)?)?;
    // Halves round away from zero.
    let corners = (scaled.abs() + 0.5).floor().copysign(&scaled)?;
    max_over_taps(x, &rois.select(1, 0)?.to_dtype(DType::I64)?, &bins, |axis, size| {
        let start = corners.select(1, 1 - axis)?;
        let bin_size = (corners.select(1, 3 - axis)? - &start + 1.0).maximum(1.0)? / bins[axis] as f64;
        let bin = numbers(bins[axis], &start)?.unsqueeze(1)?;
        let first = ((&bin * &bin_size).floor() + &start).clamp(0.0, size as f64)?;
        let end = (((bin + 1.0) * bin_size).ceil() + &start).clamp(0.0, size as f64)?;
        let count = largest_count(&(&end - &first))?;
        check_taps(bins[axis].saturating_mul(count))?;
        // A bin with fewer pixels than the most repeats its last one.
        let pixels = (&first + numbers(count, &start)?).minimum(&end - 1.0)?;
        let weights = end.gt(first)?.to_dtype(pixels.dtype())?.expand(pixels.shape())?;
        Ok(Taps { count, pixels, weights })
    })
}

/// The last four of the regions' columns, in the input's pixels, as `[regions, 4, 1, 1]`.
fn scaled_corners(rois: &Tensor, columns: usize, scale: f64) -> Result<Tensor> {
    let is_valid = rois.ndim() == 2 && rois.shape()[1] == columns && rois.dtype().is_float();
    ensure!(is_valid, "the regions must be floats [regions, {columns}], not {} {:?}", rois.dtype(), rois.shape());
    let dtype = if rois.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    Ok(rois.detach().to_dtype(dtype)?.narrow(1, columns - 4, 4)?.unsqueeze(2)?.unsqueeze(3)? * scale)
}

/// The numbers below `count`, in the dtype of `like`.
fn numbers(count: usize, like: &Tensor) -> Result<Tensor> {
    Ok(Tensor::arange(0, count, 1, like.dtype(), like.device())?)
}

/// The largest of some whole floats, or at least 1. It waits for the device, since it decides a size.
fn largest_count(counts: &Tensor) -> Result<usize> {
    Ok(counts.to_dtype(DType::I32)?.max(..)?.item::<i32>()?.max(1) as usize)
}

fn check_taps(count: usize) -> Result<()> {
    ensure!(count <= MAX_TAPS, "a region would read more than {MAX_TAPS} pixels");
    Ok(())
}

/// The taps of each bin along one axis. Both tensors are floats `[regions, bins, ..]`, with `count` for each bin.
struct Taps {
    count: usize,
    pixels: Tensor,
    weights: Tensor,
}

/// The largest weighted pixel of each bin, as `[regions, channels, rows, columns]`. `taps_along` is given a spatial
/// axis and its size.
fn max_over_taps(
    x: &Tensor,
    batch_indices: &Tensor,
    bins: &[usize],
    taps_along: impl Fn(usize, usize) -> Result<Taps>,
) -> Result<Tensor> {
    let [batch, channels, height, width] = x.dims()?;
    ensure!(x.dtype().is_float() && height > 0 && width > 0, "the input must be floats, with some pixels");
    let regions = batch_indices.numel();
    let zeros = Tensor::zeros([regions, channels, bins[0], bins[1]], x.dtype(), x.device())?;
    if zeros.numel() == 0 {
        return Ok(zeros);
    }
    // Picking each image's number from the valid ones is what checks it.
    let images = Tensor::arange(0, batch, 1, DType::I64, x.device())?.index_select(0, batch_indices);
    let images = images.context("a batch index")?.reshape([regions, 1, 1, 1, 1])?;

    // The taps are `[regions, bins down, bins across, taps down, taps across]`.
    let down = taps_along(0, height)?;
    let across = taps_along(1, width)?;
    let taps_per_bin = down.count.saturating_mul(across.count);
    let taps_per_region = taps_per_bin.saturating_mul(bins[0] * bins[1]);
    check_taps(taps_per_region)?;
    let down_shape = [regions, bins[0], 1, down.count, 1];
    let across_shape = [regions, 1, bins[1], 1, across.count];
    let rows = down.pixels.to_dtype(DType::I64)?.reshape(down_shape)?.clamp(0, height - 1)?;
    let columns = across.pixels.to_dtype(DType::I64)?.reshape(across_shape)?.clamp(0, width - 1)?;
    let row_weights = down.weights.reshape(down_shape)?;
    let column_weights = across.weights.reshape(across_shape)?;

    let table = x.movedim(1, -1)?.reshape([batch * height * width, channels])?;
    let chunk_size = (CHUNK_ELEMENTS / taps_per_region.saturating_mul(channels)).max(1);
    let mut chunks = Vec::new();
    for start in (0..regions).step_by(chunk_size) {
        let length = chunk_size.min(regions - start);
        let chunk = |all: &Tensor| all.narrow(0, start, length);
        let index = (chunk(&images)? * height + chunk(&rows)?) * width + chunk(&columns)?;
        let shape = |last: usize| [length, bins[0], bins[1], taps_per_bin, last];
        let pixels = table.index_select(0, &index.flatten())?.reshape(shape(channels))?;
        let weights = (chunk(&row_weights)? * chunk(&column_weights)?).reshape(shape(1))?;
        // A weight of zero would not hide an infinite pixel.
        chunks.push(pixels.masked_fill(&weights.eq(0.0)?, 0.0)?.try_mul(weights)?.max(3)?);
    }
    Ok(Tensor::cat(&chunks, 0)?.to_dtype(x.dtype())?.movedim(-1, 1)?)
}
