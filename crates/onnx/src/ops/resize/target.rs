//! The output size and the scale of each axis, from a node's `scales`, `sizes`, `roi` and `axes`.

use anyhow::{Context, Result, bail, ensure};
use cltensor::{DType, Tensor};

use super::filter::{Coordinates, Mapping};
use crate::ops::arguments;
use crate::run::Call;

/// ONNX's `keep_aspect_ratio_policy`, as the function that picks one scale from two. `stretch` picks none.
type Policy = Option<fn(f64, f64) -> f64>;

const POLICIES: &[(&str, Policy)] =
    &[("stretch", None), ("not_larger", Some(f64::min)), ("not_smaller", Some(f64::max))];

/// Before opset 11. The scales are an attribute in opsets 7 and 8, and then the second input.
pub(super) fn from_scales(call: &Call<'_>, x: &Tensor, coordinates: Coordinates) -> Result<Vec<Mapping>> {
    let scales = match call.floats("scales")? {
        Some(scales) => scales.to_vec(),
        None => call.read_floats(1)?,
    };
    let mut mappings = unchanged(x, coordinates);
    apply_scales(&mut mappings, &Vec::from_iter(0..x.ndim()), &scales)?;
    Ok(mappings)
}

pub(super) fn from_scales_or_sizes(call: &Call<'_>, x: &Tensor, coordinates: Coordinates) -> Result<Vec<Mapping>> {
    let axes = resized_axes(call, x.ndim())?;
    let mut mappings = unchanged(x, coordinates);
    // In opsets 11 and 12, an input that is not used is an empty tensor.
    let is_given = |index: usize| call.peek(index).is_ok_and(|list| list.numel() > 0);
    match (is_given(2), is_given(3)) {
        (true, false) => apply_scales(&mut mappings, &axes, &call.read_floats(2)?)?,
        (false, true) => {
            let policy = call.choice("keep_aspect_ratio_policy", POLICIES)?;
            apply_sizes(&mut mappings, &axes, &call.read_ints(3)?, policy)?
        }
        _ => bail!("it needs either scales or sizes"),
    }
    if coordinates == Coordinates::TfCropAndResize {
        let roi = call.read_floats(1).context("tf_crop_and_resize needs a roi")?;
        ensure!(roi.len() == 2 * axes.len(), "the roi has {} numbers for {} axes", roi.len(), axes.len());
        for (number, &axis) in axes.iter().enumerate() {
            mappings[axis].crop = [roi[number], roi[axes.len() + number]];
        }
    }
    Ok(mappings)
}

fn unchanged(x: &Tensor, coordinates: Coordinates) -> Vec<Mapping> {
    let is_f64 = x.dtype() == DType::F64;
    let mapping =
        |&size| Mapping { coordinates, input_size: size, output_size: size, scale: 1.0, crop: [0.0, 1.0], is_f64 };
    x.shape().iter().map(mapping).collect()
}

fn resized_axes(call: &Call<'_>, rank: usize) -> Result<Vec<usize>> {
    match call.ints("axes")? {
        Some(axes) => arguments::axes(axes, rank),
        None => Ok((0..rank).collect()),
    }
}

fn apply_scales(mappings: &mut [Mapping], axes: &[usize], scales: &[f64]) -> Result<()> {
    ensure!(scales.len() == axes.len(), "there are {} scales for {} axes", scales.len(), axes.len());
    for (&axis, &scale) in axes.iter().zip(scales) {
        ensure!(scale > 0.0 && scale.is_finite(), "a scale must be positive and finite, not {scale}");
        let mapping = &mut mappings[axis];
        mapping.scale = scale;
        // The product is rounded to f32, as in ONNX Runtime. So a scale of 0.7 makes 7 pixels of 10, and not 6.
        if scale != 1.0 {
            mapping.output_size = (scale * mapping.input_size as f64) as f32 as usize;
        }
    }
    Ok(())
}

fn apply_sizes(mappings: &mut [Mapping], axes: &[usize], sizes: &[i64], policy: Policy) -> Result<()> {
    ensure!(sizes.len() == axes.len(), "there are {} sizes for {} axes", sizes.len(), axes.len());
    for (&axis, &size) in axes.iter().zip(sizes) {
        let mapping = &mut mappings[axis];
        mapping.output_size = arguments::size(size)?;
        if mapping.input_size > 0 {
            mapping.scale = size as f64 / mapping.input_size as f64;
        }
    }
    if let Some(scale) = policy.and_then(|pick| axes.iter().map(|&axis| mappings[axis].scale).reduce(pick)) {
        for &axis in axes {
            mappings[axis].scale = scale;
            mappings[axis].output_size = (scale * mappings[axis].input_size as f64).round() as usize;
        }
    }
    Ok(())
}
