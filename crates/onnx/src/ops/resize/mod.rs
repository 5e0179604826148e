//! `Resize`, and `Upsample`, its earlier form. Every filter is separable, so the axes are resized one at a time.

mod filter;
mod target;

use anyhow::{Result, ensure};
use cltensor::{DType, Tensor};

use super::arguments::along;
use super::{Operator, all_superlinear, op};
use crate::run::Call;
use filter::{Coordinates, Filter, Mapping, Rounding, Taps};

pub(super) const OPERATORS: &[Operator] = &all_superlinear([op("Resize", resize), op("Upsample", resize)]);

/// A sum of up to so many taps is written out, and so fuses into whatever reads it.
const MAX_FUSED_TAPS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

const MODES: &[(&str, Mode)] =
    &[("nearest", Mode::Nearest), ("linear", Mode::Linear), ("bilinear", Mode::Linear), ("cubic", Mode::Cubic)];

const COORDINATES: &[(&str, Coordinates)] = &[
    ("half_pixel", Coordinates::HalfPixel),
    ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
    ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
    ("align_corners", Coordinates::AlignCorners),
    ("asymmetric", Coordinates::Asymmetric),
    ("tf_half_pixel_for_nn", Coordinates::TfHalfPixelForNn),
    ("tf_crop_and_resize", Coordinates::TfCropAndResize),
];

const ROUNDINGS: &[(&str, Rounding)] = &[
    ("round_prefer_floor", Rounding::HalfDown),
    ("round_prefer_ceil", Rounding::HalfUp),
    ("floor", Rounding::Floor),
    ("ceil", Rounding::Ceil),
];

/// The axes that change, each with its number.
type Changes = Vec<(usize, Mapping)>;

fn resize(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let mode = call.choice("mode", MODES)?;
    let has_scales_only = call.opset() < 11 || call.node.is("Upsample");
    let (coordinates, rounding, mappings);
    if has_scales_only {
        coordinates = Coordinates::Asymmetric;
        rounding = Rounding::ByScale;
        mappings = target::from_scales(call, x, coordinates)?;
    } else {
        coordinates = call.choice("coordinate_transformation_mode", COORDINATES)?;
        rounding = call.choice("nearest_mode", ROUNDINGS)?;
        mappings = target::from_scales_or_sizes(call, x, coordinates)?;
    }
    let shape = Vec::from_iter(mappings.iter().map(|mapping| mapping.output_size));
    // This is lazy. It refuses a shape that no tensor can have, before any table is made for it.
    let zeros = Tensor::zeros(&shape, x.dtype(), x.device())?;
    if zeros.numel() == 0 {
        return Ok(zeros);
    }
    ensure!(x.numel() > 0, "it cannot resize the empty shape {:?} to {shape:?}", x.shape());

    let mut changes: Changes = mappings.into_iter().enumerate().filter(|(_, axis)| !axis.is_identity()).collect();
    // The axis that shrinks most goes first, so that no intermediate is larger than both the input and the output.
    changes.sort_by(|(_, a), (_, b)| a.scale.total_cmp(&b.scale));
    // Convolutions read and write NHWC. In that order, a gather also moves whole rows of channels.
    let is_nhwc = !changes.is_empty() && changes.iter().all(|&(axis, _)| axis >= 2);
    let mut y = x.clone();
    if is_nhwc {
        y = y.movedim(1, -1)?;
        changes.iter_mut().for_each(|(axis, _)| *axis -= 1);
    }

    let antialias = call.flag("antialias", false)?;
    y = if mode == Mode::Nearest {
        ensure!(!antialias, "antialias is for the modes linear and cubic");
        pick_nearest(y, &changes, rounding)?
    } else {
        let cubic = (mode == Mode::Cubic).then_some(call.float("cubic_coeff_a", -0.75)?);
        blend(y, &changes, Filter { cubic, antialias, exclude_outside: call.flag("exclude_outside", false)? })?
    };
    y = extrapolate(y, &changes, call.float("extrapolation_value", 0.0)?)?;
    Ok(if is_nhwc { y.movedim(-1, 1)? } else { y })
}

/// Axes that grow by a whole factor are broadcast, which is one lazy copy for them all. Each other axis is a gather.
fn pick_nearest(mut x: Tensor, changes: &Changes, rounding: Rounding) -> Result<Tensor> {
    let mut factors = vec![1; x.ndim()];
    for (axis, mapping) in changes {
        let pixels = mapping.nearest(rounding)?;
        let factor = mapping.output_size / mapping.input_size;
        let repeats = |(output, &pixel): (usize, &i32)| output / factor == pixel as usize;
        if mapping.output_size.is_multiple_of(mapping.input_size) && pixels.iter().enumerate().all(repeats) {
            factors[*axis] = factor;
        } else {
            x = x.index_select(*axis, &Tensor::from_vec(pixels, [mapping.output_size], x.device())?)?;
        }
    }
    let axes = || x.shape().iter().zip(&factors);
    let single = Vec::from_iter(axes().flat_map(|(&size, _)| [size, 1]));
    let repeated = Vec::from_iter(axes().flat_map(|(&size, &factor)| [size, factor]));
    let merged = Vec::from_iter(axes().map(|(size, factor)| size * factor));
    Ok(x.reshape(single)?.expand(repeated)?.reshape(merged)?)
}

/// For each axis, gathers the taps of every output pixel and sums them by their weights.
fn blend(mut x: Tensor, changes: &Changes, filter: Filter) -> Result<Tensor> {
    let dtype = x.dtype();
    let device = x.device().clone();
    let needs_f64 = dtype == DType::F64 || (dtype.is_integer() && dtype.size() >= 4 && device.supports(DType::F64));
    for &(axis, ref mapping) in changes {
        let Taps { pixels, weights } = mapping.taps(filter)?;
        let count = pixels.len() / mapping.output_size;
        let weights_shape = [&[count, mapping.output_size], &vec![1; x.ndim() - 1 - axis][..]].concat();
        let weights = match needs_f64 {
            true => Tensor::from_vec(weights, weights_shape, &device)?,
            false => {
                Tensor::from_vec(weights.into_iter().map(|weight| weight as f32).collect(), weights_shape, &device)?
            }
        };
        let shape = [&x.shape()[..axis], &[count, mapping.output_size], &x.shape()[axis + 1..]].concat();
        let index = Tensor::from_vec(pixels, [count * mapping.output_size], &device)?;
        let gathered = x.index_select(axis, &index)?.reshape(shape)?;
        let term = |tap: usize| gathered.select(axis, tap)?.to_dtype(weights.dtype())?.try_mul(weights.select(0, tap)?);
        x = match count {
            ..=MAX_FUSED_TAPS => (1..count).try_fold(term(0)?, |sum, tap| sum.try_add(term(tap)?))?,
            _ => gathered.to_dtype(weights.dtype())?.try_mul(&weights)?.sum(axis)?,
        };
    }
    Ok(if dtype.is_integer() { x.round() } else { x }.to_dtype(dtype)?)
}

/// Fills the pixels that a crop took from outside the input.
fn extrapolate(mut x: Tensor, changes: &Changes, value: f64) -> Result<Tensor> {
    for (axis, mapping) in changes {
        let Some(flags) = mapping.outside()? else { continue };
        let is_outside = along(&Tensor::from_vec(flags, [mapping.output_size], x.device())?, *axis, x.ndim())?;
        let fill = Tensor::full([], value, DType::F32, x.device())?.to_dtype(x.dtype())?;
        x = is_outside.where_cond(fill, x)?;
    }
    Ok(x)
}
