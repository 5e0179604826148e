//! NHWC images, which have their channels last in memory, under PyTorch's NCHW shape.
//!
//! Convolutions and pools read and write NHWC. Elementwise work on their results keeps that layout, so it can be their
//! epilogue, and the next layer has nothing to transpose. The result of any other elementwise work is contiguous.

use smallvec::SmallVec;

use super::Tensor;
use crate::graph::{self, Argument, Recipe};
use crate::layout::{Layout, Shape};
use crate::ops::Op;
use crate::plan::{Window, WindowAxis};
use crate::{DType, Device};

/// The axis that an elementwise result of `shape` should keep last in memory, for the sake of this argument.
///
/// There is one if the argument is a view of an NHWC node, has that shape, and shows its channels on an earlier axis.
#[inline]
pub(super) fn channel_axis(argument: &Argument, shape: &[usize]) -> Option<usize> {
    let Argument::View(view) = argument else { return None };
    if !view.node.is_nhwc() || view.layout.shape[..] != *shape {
        return None;
    }
    let is_innermost = |&axis: &usize| shape[axis] > 1 && view.layout.strides[axis] == 1;
    (0..shape.len()).rfind(is_innermost).filter(|&axis| axis + 1 < shape.len())
}

/// A pending elementwise operation. Its node has `channel_axis` last, and the result is a view that moves it back.
pub(super) fn defer(
    op: Op,
    mut arguments: SmallVec<[Argument; 2]>,
    shape: &[usize],
    channel_axis: usize,
    dtype: DType,
    device: &Device,
) -> Tensor {
    let last = shape.len() - 1;
    for argument in &mut arguments {
        if let Argument::View(view) = argument {
            view.layout = view.layout.broadcast_to(shape).move_axis(channel_axis, last);
        }
    }
    let node_shape = Layout::contiguous(shape).move_axis(channel_axis, last).shape;
    let mut view = graph::defer(device.backend(), Recipe::Apply(op, arguments), dtype, &node_shape);
    view.node.mark_nhwc();
    view.layout = view.layout.move_axis(last, channel_axis);
    Tensor::from_view(view, device)
}

/// How a window moves along one spatial axis. A *tap* is one element of the window.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Slide {
    /// PyTorch's `stride`. Here a stride is always a distance in memory.
    pub step: usize,
    pub dilation: usize,
    /// The padding in front of the image. Below zero, the first window starts inside the image.
    pub before: isize,
}

pub(crate) type Slides = SmallVec<[Slide; 3]>;

impl Tensor {
    /// A view of `[images, channels, ..]` as `[images, .., channels]`.
    pub(crate) fn channels_last(&self) -> Tensor {
        self.movedim_unchecked(1, self.ndim() - 1)
    }

    /// A view of `[images, .., channels]` as `[images, channels, ..]`.
    pub(crate) fn channels_second(&self) -> Tensor {
        self.movedim_unchecked(self.ndim() - 1, 1)
    }

    /// Whether the elements along the last axis are neighbours.
    pub(crate) fn has_contiguous_rows(&self) -> bool {
        self.layout().axes().next_back().is_none_or(|(size, stride)| size == 1 || stride == 1)
    }

    /// This tensor if it has contiguous rows, and otherwise a pending copy.
    pub(super) fn with_contiguous_rows(&self) -> Tensor {
        if self.has_contiguous_rows() { self.clone() } else { self.pending_copy(self.dtype()) }
    }
}

// These are for a tensor whose shape is `[images, spatial.., channels]`.
impl Tensor {
    pub(super) fn spatial(&self) -> &[usize] {
        &self.shape()[1..self.ndim() - 1]
    }

    pub(super) fn channels(&self) -> usize {
        self.shape()[self.ndim() - 1]
    }

    /// The shape of as many images, with other sizes.
    pub(super) fn nhwc_shape(&self, spatial: &[usize], channels: usize) -> Shape {
        [self.shape()[0]].iter().chain(spatial).chain([&channels]).copied().collect()
    }

    /// A sliding window over these images, which takes `channels` of their channels. The rows must be contiguous.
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
