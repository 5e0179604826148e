//! The transposed convolution, as ordinary ones with the taps reversed. Nothing here is on a tape.
//!
//! With a step of 2, the even results come from the even taps alone, and the odd ones from the odd taps. Each such
//! *phase* is a convolution with a step of 1, so no zero is ever multiplied. Phases that have equally many taps share a
//! launch, as further channels, which makes at most two launches for each axis.

use super::super::Tensor;
use super::super::nhwc::Slide;
use super::overlap_add::{chunk_length, spread_in_chunks};
use super::{ConvGeometry, implicit_gemm};
use crate::Result;
use crate::layout::{Layout, Shape};
use crate::plan::Strided;

/// From this many results for each pixel along an axis, a convolution would multiply mostly padding.
const WASTEFUL: usize = 3;

/// Neighbouring phases of one axis. Phase `p` has the taps `p`, `p + period` and so on.
#[derive(Clone, Copy)]
struct Phases {
    first: usize,
    count: usize,
    period: usize,
    taps: usize,
    /// The pixels between those that a phase's taps read.
    dilation: usize,
}

impl Phases {
    fn of(slide: &Slide, taps: usize) -> Vec<Phases> {
        let mut common = slide.step;
        let mut rest = slide.dilation;
        while rest > 0 {
            (common, rest) = (rest, common % rest);
        }
        let period = slide.step / common;
        let dilation = slide.dilation / common;
        let longer = Phases { first: 0, count: taps % period, period, taps: taps / period + 1, dilation };
        let shorter = Phases { first: longer.count, count: period - longer.count, taps: taps / period, ..longer };
        [longer, shorter].into_iter().filter(|phases| phases.count > 0 && phases.taps > 0).collect()
    }

    fn reach(&self) -> usize {
        (self.taps - 1) * self.dilation
    }
}

/// The pixels have contiguous rows.
pub(super) fn spread(
    pixels: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    sliding: &ConvGeometry,
    sizes: &[usize],
) -> Result<Tensor> {
    let slides = &sliding.slides;
    let groups = sliding.groups;
    let taps = weight.spatial();
    let by_axis: Vec<_> = slides.iter().zip(taps).map(|(slide, &taps)| Phases::of(slide, taps)).collect();
    let convolve = |phases: &[Phases], skipped: &dyn Fn(usize) -> isize, bias, positions: &[usize]| {
        let slides = phases.iter().enumerate().map(|(axis, phases)| Slide {
            step: 1,
            dilation: phases.dilation,
            before: phases.reach() as isize - skipped(axis),
        });
        let sliding = ConvGeometry { slides: slides.collect(), groups };
        implicit_gemm::forward(pixels, &reversed(weight, phases, groups), bias, &sliding, positions)
    };
    let has_no_stride = slides.iter().all(|slide| slide.step == 1);
    let is_wasteful = |&axis: &usize| {
        let count = pixels.spatial()[axis];
        let results = if has_no_stride { sizes[axis] } else { count + by_axis[axis][0].reach() };
        results >= WASTEFUL * count && chunk_length(&slides[axis], count) < taps[axis]
    };
    if let Some(axis) = (0..slides.len()).find(is_wasteful) {
        return spread_in_chunks(pixels, weight, bias, sliding, sizes, axis);
    }
    if has_no_stride {
        return convolve(&by_axis.concat(), &|axis| slides[axis].before, bias, sizes);
    }

    // The phases are woven into images that still have their padding.
    let inputs = weight.shape()[weight.ndim() - 1];
    let dtype = pixels.dtype();
    let mut lengths = Shape::new();
    let mut is_covered = true;
    for (axis, &Slide { step, dilation, before }) in slides.iter().enumerate() {
        let reached = (pixels.spatial()[axis] - 1) * step + (taps[axis] - 1) * dilation + 1;
        lengths.push(reached.max(before.unsigned_abs() + sizes[axis]));
        is_covered &= dilation == 1 && taps[axis] >= step && lengths[axis] == reached;
    }
    let shape = pixels.shape_of_images(&lengths, groups * inputs);
    let woven = match is_covered {
        true => Tensor::produce(&shape, dtype, pixels.device(), |_| Ok(()))?,
        false => Tensor::zeros_unchecked(&shape, dtype, pixels.device()),
    };
    let mut choices = vec![vec![]];
    for options in &by_axis {
        choices =
            choices.iter().flat_map(|chosen| options.iter().map(move |next| [chosen, &[*next][..]].concat())).collect();
    }
    for phases in choices {
        let positions: Shape =
            phases.iter().zip(pixels.spatial()).map(|(phases, size)| size + phases.reach()).collect();
        // It is laid out as the results are: images, positions, groups, phases and channels.
        let whole = woven.layout();
        let last = shape.len() - 1;
        let mut part = Layout { shape: pixels.shape_of_images(&positions, inputs), ..whole.clone() };
        part = part.insert_axis(last, groups, inputs as isize);
        for (axis, (phases, slide)) in phases.iter().zip(slides).enumerate() {
            let stride = whole.strides[axis + 1];
            part.strides[axis + 1] = stride * slide.step as isize;
            part.offset += phases.first * slide.dilation * stride.unsigned_abs();
            part = part.insert_axis(last + 1 + axis, phases.count, stride * slide.dilation as isize);
        }
        let results = convolve(&phases, &|_| 0, None, &positions)?;
        results.reshape_unchecked(&part.shape).write_into(Strided { layout: part, ..woven.stored()? })?;
    }
    let cropped = (0..sizes.len())
        .fold(woven, |images, axis| images.narrow_unchecked(axis + 1, slides[axis].before.unsigned_abs(), sizes[axis]));
    Ok(bias.map_or(cropped.clone(), |bias| cropped.add_unchecked(bias)))
}

/// The weights of the convolution that gives these phases: `[groups * phases * inputs, taps.., outputs]`, pending.
fn reversed(weight: &Tensor, phases: &[Phases], groups: usize) -> Tensor {
    let whole = weight.layout();
    let last = weight.ndim() - 1;
    let outputs = whole.shape[0] / groups;
    let inputs = whole.shape[last];
    let along = || phases.iter().zip(&whole.strides[1..]);
    let axes = [(groups, outputs as isize * whole.strides[0])]
        .into_iter()
        .chain(along().map(|(phases, &stride)| (phases.count, stride)))
        .chain([(inputs, whole.strides[last])])
        .chain(along().map(|(phases, stride)| (phases.taps, -stride * phases.period as isize)))
        .chain([(outputs, whole.strides[0])]);
    let (shape, strides) = axes.unzip();
    let start = along().map(|(phases, stride)| (phases.first + (phases.taps - 1) * phases.period) as isize * stride);
    let picked = weight.with_layout(Layout { shape, strides, offset: whole.offset.wrapping_add_signed(start.sum()) });
    let count = phases.iter().fold(groups * inputs, |count, phases| count * phases.count);
    let shape: Shape = [count].into_iter().chain(phases.iter().map(|phases| phases.taps)).chain([outputs]).collect();
    picked.pending_copy(weight.dtype()).with_layout(Layout::contiguous(&shape))
}
