//! What convolution and pooling share: the batch axis of their input, and the geometry of their sliding window.

use crate::Tensor;
use crate::error::{Result, bail};
use crate::layout::Shape;
use crate::plan::MOST_POSITIONS;
use crate::primitives::{Slide, Slides};

impl Tensor {
    /// Calls `operation` with this tensor as floats `[batch, channels, ..]`, with `axes` spatial axes. If this tensor
    /// has no batch axis, one is added for the call and removed from the results.
    pub(super) fn as_batch<const N: usize>(
        &self,
        op: &'static str,
        axes: usize,
        operation: impl FnOnce(&Tensor) -> Result<[Tensor; N]>,
    ) -> Result<[Tensor; N]> {
        self.check_float(op, "input", self)?;
        self.with_batch_axis(op, axes, operation)
    }

    /// [`as_batch`](Self::as_batch), for a tensor of any dtype.
    pub(super) fn with_batch_axis<const N: usize>(
        &self,
        op: &'static str,
        axes: usize,
        operation: impl FnOnce(&Tensor) -> Result<[Tensor; N]>,
    ) -> Result<[Tensor; N]> {
        if self.ndim() == axes + 2 {
            return operation(self);
        }
        if self.ndim() != axes + 1 {
            let names = ["length", "height, width", "depth, height, width"][axes - 1];
            bail!(
                Shape,
                op,
                "needs [batch, channels, {names}] or [channels, {names}], but the shape is {:?}",
                self.shape()
            );
        }
        Ok(operation(&self.unsqueeze(0)?)?.map(|result| result.viewed(|layout| layout.select(0, 0))))
    }
}

/// A sliding window along one spatial axis. The numbers are i128, so that no argument overflows them.
#[derive(Clone, Copy)]
pub(super) struct WindowAxis {
    pub size: i128,
    pub kernel_size: i128,
    pub stride: i128,
    pub dilation: i128,
    pub padding: [i128; 2],
}

impl WindowAxis {
    /// Each slice has a number for every spatial axis.
    pub fn new(
        axis: usize,
        sizes: &[usize],
        kernel: &[usize],
        stride: &[usize],
        dilation: &[usize],
        padding: &[usize],
    ) -> WindowAxis {
        // Anything larger is refused later, and this keeps products in range.
        let of_axis = |numbers: &[usize]| numbers[axis].min(usize::MAX / 4) as i128;
        WindowAxis {
            size: of_axis(sizes),
            kernel_size: of_axis(kernel),
            stride: of_axis(stride),
            dilation: of_axis(dilation),
            padding: [of_axis(padding); 2],
        }
    }

    /// The size of the dilated kernel.
    pub fn span(self) -> i128 {
        (self.kernel_size - 1) * self.dilation + 1
    }

    pub fn padded(self) -> i128 {
        self.size + self.padding[0] + self.padding[1]
    }

    /// The number of windows. `ceil_mode` adds a last one that starts in the input and ends past the padding.
    pub fn output_size(self, ceil_mode: bool) -> i128 {
        let rounding = if ceil_mode { self.stride - 1 } else { 0 };
        let count = (self.padded() - self.span() + rounding).div_euclid(self.stride) + 1;
        let last_starts_past_input = ceil_mode && (count - 1) * self.stride >= self.size + self.padding[0];
        count - i128::from(last_starts_past_input)
    }
}

/// The windows as the primitives take them, and the spatial sizes of the output. Refuses an output with no positions,
/// or too many.
pub(super) fn slides(op: &'static str, images: usize, axes: &[WindowAxis], ceil_mode: bool) -> Result<(Slides, Shape)> {
    let each = |number: fn(WindowAxis) -> i128| Vec::from_iter(axes.iter().copied().map(number));
    if axes.iter().any(|axis| axis.output_size(ceil_mode) < 1) {
        let spans = each(WindowAxis::span);
        let padded = each(WindowAxis::padded);
        bail!(
            Shape,
            op,
            "the kernel spans {spans:?} with its dilation, which is more than the padded input's {padded:?}"
        );
    }
    let pixels =
        axes.iter().fold(images.max(1) as i128, |count, axis| count.saturating_mul(axis.padded().max(axis.span())));
    if pixels > MOST_POSITIONS as i128 {
        let padded = each(WindowAxis::padded);
        bail!(
            Shape,
            op,
            "a batch of {images} with padded sizes {padded:?} passes the limit of {MOST_POSITIONS} positions, \
             for each and for all"
        );
    }
    // With one window or one kernel element, the stride or the dilation is unused, and may be of any size.
    let slide = |axis: &WindowAxis| Slide {
        step: if axis.output_size(ceil_mode) > 1 { axis.stride as usize } else { 1 },
        dilation: if axis.kernel_size > 1 { axis.dilation as usize } else { 1 },
        before: axis.padding[0] as isize,
    };
    Ok((axes.iter().map(slide).collect(), axes.iter().map(|axis| axis.output_size(ceil_mode) as usize).collect()))
}
