//! Images with their channels last in memory, under PyTorch's shape, which has them second.
//!
//! Convolutions and pools read and write that order. Elementwise work on their results keeps it, so it can join their
//! launch, and the next layer has nothing to rearrange. The result of any other elementwise work is contiguous.

use smallvec::SmallVec;

use super::Tensor;
use crate::graph::{self, Argument, Recipe};
use crate::layout::{Layout, Shape};
use crate::ops::Op;
use crate::plan::{Window, WindowAxis};
use crate::{DType, Device};

/// Where an argument has its channels, if it is a view of images in the result's shape that does not show them last.
#[inline]
pub(super) fn channel_axis(argument: &Argument, shape: &[usize]) -> Option<usize> {
    let Argument::View(view) = argument else { return None };
    if !view.node.is_nhwc() || view.layout.shape[..] != *shape {
        return None;
    }
    let is_innermost = |axis: &usize| shape[*axis] > 1 && view.layout.strides[*axis] == 1;
    (0..shape.len()).rfind(is_innermost).filter(|&axis| axis + 1 < shape.len())
}

/// An elementwise operation whose node has `axis` last.
pub(super) fn defer(
    op: Op,
    mut arguments: SmallVec<[Argument; 2]>,
    shape: &[usize],
    axis: usize,
    dtype: DType,
    device: &Device,
) -> Tensor {
    let last = shape.len() - 1;
    for argument in &mut arguments {
        if let Argument::View(view) = argument {
            view.layout = view.layout.broadcast_to(shape).move_axis(axis, last);
        }
    }
    let stored = Layout::contiguous(shape).move_axis(axis, last).shape;
    let mut view = graph::defer(device.backend(), Recipe::Apply(op, arguments), dtype, &stored);
    view.node.mark_nhwc();
    view.layout = view.layout.move_axis(last, axis);
    Tensor::from_view(view, device)
}

/// How a window moves along one axis. Its first tap starts `before` positions ahead of the image.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Slide {
    pub step: usize,
    pub dilation: usize,
    pub before: isize,
}

pub(crate) type Slides = SmallVec<[Slide; 3]>;

impl Tensor {
    /// From `[images, channels, ..]` to `[images, .., channels]`.
    pub(crate) fn channels_last(&self) -> Tensor {
        self.movedim_unchecked(1, self.ndim() - 1)
    }

    /// The way back, which moves no element either.
    pub(crate) fn channels_second(&self) -> Tensor {
        self.movedim_unchecked(self.ndim() - 1, 1)
    }

    /// Whether the elements along the last axis are neighbours.
    pub(crate) fn has_contiguous_rows(&self) -> bool {
        self.layout().axes().next_back().is_none_or(|(size, stride)| size == 1 || stride == 1)
    }

    /// This tensor, or a pending copy if it has no contiguous rows.
    pub(super) fn with_contiguous_rows(&self) -> Tensor {
        if self.has_contiguous_rows() { self.clone() } else { self.pending_copy(self.dtype()) }
    }

    /// The sizes between the first axis and the last.
    pub(super) fn spatial(&self) -> &[usize] {
        &self.shape()[1..self.ndim() - 1]
    }

    /// The shape `[images, spatial.., channels]`, with as many images as this tensor has.
    pub(super) fn shape_of_images(&self, spatial: &[usize], channels: usize) -> Shape {
        [self.shape()[0]].iter().chain(spatial).chain([&channels]).copied().collect()
    }

    /// A window over these images, which have their channels last and contiguous, that takes `channels` of them.
    pub(super) fn window(&self, slides: &[Slide], taps: &[usize], positions: &[usize], channels: usize) -> Window {
        let stride = |axis: usize| if self.shape()[axis] > 1 { self.layout().strides[axis] } else { 0 };
        let axes = slides.iter().enumerate().map(|(axis, &Slide { step, dilation, before })| WindowAxis {
            size: self.shape()[axis + 1],
            stride: stride(axis + 1),
            positions: positions[axis],
            taps: taps[axis],
            step,
            dilation,
            start: -before,
        });
        Window { images: self.shape()[0], image_stride: stride(0), axes: axes.collect(), channels }
    }
}
