//! The transposed convolution, as forward ones with the filter flipped: a polyphase decomposition.
//!
//! With a step of 2, the even results come from the even taps alone, and the odd ones from the odd taps. Each such
//! *phase* is a convolution with a step of 1, so no inserted zero is ever multiplied. Phases that have equally many
//! taps share a launch, as further channels. That makes at most two launches for each axis.

use super::{ConvGeometry, overlap_add};
use crate::Result;
use crate::layout::{Layout, Shape};
use crate::plan::Strided;
use crate::primitives::Tensor;
use crate::primitives::nhwc::Slide;
use crate::primitives::weight_order::{Reuse, contiguous_parts};

/// From this many results for each input pixel along an axis, a forward convolution would multiply mostly padding.
const WASTEFUL_RATIO: usize = 3;

/// Neighbouring phases of one axis that have equally many taps. Phase `p` has the taps `p`, `p + period` and so on.
#[derive(Clone, Copy)]
struct Phases {
    first: usize,
    count: usize,
    period: usize,
    /// The taps in each phase.
    taps: usize,
    /// The distance between the input pixels that a phase's taps read.
    dilation: usize,
}

impl Phases {
    /// The phases of an axis with so many taps: those that have one tap more, and then the rest.
    fn of(slide: &Slide, taps: usize) -> Vec<Phases> {
        let common = gcd(slide.step, slide.dilation);
        let period = slide.step / common;
        let dilation = slide.dilation / common;
        let longer = Phases { first: 0, count: taps % period, period, taps: taps / period + 1, dilation };
        let shorter = Phases { first: longer.count, count: period - longer.count, taps: taps / period, ..longer };
        [longer, shorter].into_iter().filter(|phases| phases.count > 0 && phases.taps > 0).collect()
    }

    /// The distance in input pixels from a phase's first tap to its last.
    fn reach(&self) -> usize {
        (self.taps - 1) * self.dilation
    }

    /// The forward convolution that gives these phases, less their first `skipped` results.
    fn slide(&self, skipped: isize) -> Slide {
        Slide { step: 1, dilation: self.dilation, before: self.reach() as isize - skipped }
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The transposed convolution to images of these sizes. The input has contiguous rows.
pub(super) fn forward(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    geometry: &ConvGeometry,
    sizes: &[usize],
    reuse: Reuse,
) -> Result<Tensor> {
    let ConvGeometry { slides, groups } = geometry;
    let taps = weight.spatial();
    let phases_by_axis: Vec<_> = slides.iter().zip(taps).map(|(slide, &taps)| Phases::of(slide, taps)).collect();
    let has_one_phase = slides.iter().all(|slide| slide.step == 1);

    for (axis, &pixels) in input.spatial().iter().enumerate() {
        let results = if has_one_phase { sizes[axis] } else { pixels + phases_by_axis[axis][0].reach() };
        if results >= WASTEFUL_RATIO * pixels && overlap_add::chunk_length(&slides[axis], pixels) < taps[axis] {
            return overlap_add::forward(input, weight, bias, geometry, sizes, axis, reuse);
        }
    }

    if has_one_phase {
        let phases = phases_by_axis.concat();
        let slides = phases.iter().zip(slides).map(|(phases, slide)| phases.slide(slide.before)).collect();
        let geometry = ConvGeometry { slides, groups: *groups };
        let weight = flipped_weights(weight, &[phases], *groups, reuse)?.remove(0);
        return super::forward(input, &weight, bias, &geometry, sizes, reuse);
    }

    let mut result = interleave_phases(input, weight, geometry, &phases_by_axis, sizes, reuse)?;
    for (axis, slide) in slides.iter().enumerate() {
        result = result.narrow_unchecked(axis + 1, slide.before.unsigned_abs(), sizes[axis]);
    }
    Ok(match bias {
        Some(bias) => result.add_unchecked(bias),
        None => result,
    })
}

/// Computes every phase, and writes each to its places in images that still have their padding.
fn interleave_phases(
    input: &Tensor,
    weight: &Tensor,
    geometry: &ConvGeometry,
    phases_by_axis: &[Vec<Phases>],
    sizes: &[usize],
    reuse: Reuse,
) -> Result<Tensor> {
    let ConvGeometry { slides, groups } = geometry;
    let mut padded_sizes = Shape::new();
    let mut is_fully_written = true;
    for (axis, &Slide { step, dilation, before }) in slides.iter().enumerate() {
        let taps = weight.spatial()[axis];
        let reached = (input.spatial()[axis] - 1) * step + (taps - 1) * dilation + 1;
        padded_sizes.push(reached.max(before.unsigned_abs() + sizes[axis]));
        is_fully_written &= dilation == 1 && taps >= step && padded_sizes[axis] == reached;
    }
    let shape = input.nhwc_shape(&padded_sizes, groups * weight.channels());
    let padded = if is_fully_written {
        Tensor::uninitialized(&shape, input.dtype(), input.device())?
    } else {
        Tensor::zeros_unchecked(&shape, input.dtype(), input.device())
    };

    let launches = cartesian_product(phases_by_axis);
    for (phases, flipped) in launches.iter().zip(flipped_weights(weight, &launches, *groups, reuse)?) {
        let positions: Shape = phases.iter().zip(input.spatial()).map(|(phases, size)| size + phases.reach()).collect();
        let phase_shape = input.nhwc_shape(&positions, weight.channels());
        let places = places_of_phases(padded.layout(), phase_shape, phases, geometry);
        let unstrided = ConvGeometry { slides: phases.iter().map(|phases| phases.slide(0)).collect(), groups: *groups };
        let results = super::forward(input, &flipped, None, &unstrided, &positions, reuse)?;
        results.reshape_unchecked(&places.shape).write_into(Strided { layout: places, ..padded.stored()? })?;
    }
    Ok(padded)
}

/// Every way to choose one run of phases for each axis.
fn cartesian_product(phases_by_axis: &[Vec<Phases>]) -> Vec<Vec<Phases>> {
    let mut choices = vec![Vec::new()];
    for options in phases_by_axis {
        let extend = |chosen: &Vec<Phases>, next: &Phases| [&chosen[..], &[*next]].concat();
        choices = choices.iter().flat_map(|chosen| options.iter().map(move |next| extend(chosen, next))).collect();
    }
    choices
}

/// Where the results of these phases go in `whole`. One phase of one group has `phase_shape`.
///
/// The layout's axes are in the order of the results: images, positions, groups, phases and channels.
fn places_of_phases(whole: &Layout, phase_shape: Shape, phases: &[Phases], geometry: &ConvGeometry) -> Layout {
    let group_axis = phase_shape.len() - 1;
    let channels = phase_shape[group_axis];
    let mut places = Layout { shape: phase_shape, ..whole.clone() };
    places = places.insert_axis(group_axis, geometry.groups, channels as isize);
    for (axis, (phases, slide)) in phases.iter().zip(&geometry.slides).enumerate() {
        let stride = whole.strides[axis + 1];
        places.strides[axis + 1] = stride * slide.step as isize;
        places.offset += phases.first * slide.dilation * stride.unsigned_abs();
        places = places.insert_axis(group_axis + 1 + axis, phases.count, stride * slide.dilation as isize);
    }
    places
}

/// For each launch, the weights of the forward convolution that gives its phases:
/// `[groups * phases * inputs, taps.., outputs]`. They may be pending.
fn flipped_weights(weight: &Tensor, launches: &[Vec<Phases>], groups: usize, reuse: Reuse) -> Result<Vec<Tensor>> {
    let views: Vec<_> = launches.iter().map(|phases| flipped_view(weight, phases, groups)).collect();
    let merge_filters = |copy: &Tensor| {
        // The taps and the outputs come last.
        let (filters, rest) = copy.shape().split_at(copy.ndim() - weight.spatial().len() - 1);
        copy.reshape_unchecked(&[&[filters.iter().product()], rest].concat())
    };
    Ok(contiguous_parts(&views, 0, reuse)?.iter().map(merge_filters).collect())
}

/// The taps of these phases, flipped, and with inputs and outputs in each other's place:
/// `[groups, phases.., inputs, taps.., outputs]`.
fn flipped_view(weight: &Tensor, phases: &[Phases], groups: usize) -> Tensor {
    let whole = weight.layout();
    let outputs = whole.shape[0] / groups;
    let output_stride = whole.strides[0];
    let inputs = weight.channels();
    let input_stride = whole.strides[weight.ndim() - 1];
    let spatial_axes = || phases.iter().zip(&whole.strides[1..]);

    let axes = [(groups, outputs as isize * output_stride)]
        .into_iter()
        .chain(spatial_axes().map(|(phases, &stride)| (phases.count, stride)))
        .chain([(inputs, input_stride)])
        .chain(spatial_axes().map(|(phases, stride)| (phases.taps, -stride * phases.period as isize)))
        .chain([(outputs, output_stride)]);
    let (shape, strides) = axes.unzip();
    let last_tap = |phases: &Phases| (phases.first + (phases.taps - 1) * phases.period) as isize;
    let start = spatial_axes().map(|(phases, stride)| last_tap(phases) * stride).sum();
    weight.with_layout(Layout { shape, strides, offset: whole.offset.wrapping_add_signed(start) })
}
