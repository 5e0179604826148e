//! What convolutions and pools check alike: a batch of images, and how a window slides over it.

use crate::Tensor;
use crate::error::{Result, bail};
use crate::layout::Shape;
use crate::plan::MOST_POSITIONS;
use crate::primitives::{Slide, Slides};

impl Tensor {
    /// Gives `work` this tensor as floats `[images, channels, ..]` with so many spatial axes. If that took a new first
    /// axis, `work`'s results lose theirs.
    pub(super) fn as_batch<const N: usize>(
        &self,
        op: &'static str,
        axes: usize,
        work: impl FnOnce(&Tensor) -> Result<[Tensor; N]>,
    ) -> Result<[Tensor; N]> {
        self.check_float(op, "input", self)?;
        if self.ndim() == axes + 2 {
            return work(self);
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
        Ok(work(&self.unsqueeze(0)?)?.map(|result| result.viewed(|layout| layout.select(0, 0))))
    }
}

/// A window's way along one axis, in numbers wide enough for any argument.
#[derive(Clone, Copy)]
pub(super) struct Walk {
    pub size: i128,
    pub taps: i128,
    pub step: i128,
    pub dilation: i128,
    pub padding: [i128; 2],
}

impl Walk {
    pub fn along(axis: usize, [sizes, taps, stride, dilation, padding]: [&[usize]; 5]) -> Walk {
        // Anything larger is refused later, and this keeps products in range.
        let [size, taps, step, dilation, padding] =
            [sizes, taps, stride, dilation, padding].map(|all| all[axis].min(usize::MAX / 4) as i128);
        Walk { size, taps, step, dilation, padding: [padding; 2] }
    }

    /// From the first tap to the last, both counted.
    pub fn span(self) -> i128 {
        (self.taps - 1) * self.dilation + 1
    }

    pub fn padded(self) -> i128 {
        self.size + self.padding[0] + self.padding[1]
    }

    /// The positions at which the window fits. With `overhangs`, also a last one that starts inside and ends outside.
    pub fn positions(self, overhangs: bool) -> i128 {
        let count = (self.padded() - self.span() + if overhangs { self.step - 1 } else { 0 }).div_euclid(self.step) + 1;
        count - i128::from(overhangs && (count - 1) * self.step >= self.size + self.padding[0])
    }
}

/// The slides of windows over a batch, and their positions along each axis. It refuses what has none, or too many.
pub(super) fn slides(op: &'static str, images: usize, walks: &[Walk], overhangs: bool) -> Result<(Slides, Shape)> {
    let each = |number: fn(Walk) -> i128| Vec::from_iter(walks.iter().copied().map(number));
    if walks.iter().any(|walk| walk.positions(overhangs) < 1) {
        let spans = each(Walk::span);
        let padded = each(Walk::padded);
        bail!(
            Shape,
            op,
            "the kernel spans {spans:?} with its dilation, which is more than the padded input's {padded:?}"
        );
    }
    let pixels =
        walks.iter().fold(images.max(1) as i128, |count, walk| count.saturating_mul(walk.padded().max(walk.span())));
    if pixels > MOST_POSITIONS as i128 {
        let padded = each(Walk::padded);
        bail!(
            Shape,
            op,
            "a batch of {images} with padded sizes {padded:?} passes the limit of {MOST_POSITIONS} positions, for each and for all"
        );
    }
    // A step or a dilation that is never taken could be of any size.
    let slide = |walk: &Walk| Slide {
        step: if walk.positions(overhangs) > 1 { walk.step as usize } else { 1 },
        dilation: if walk.taps > 1 { walk.dilation as usize } else { 1 },
        before: walk.padding[0] as isize,
    };
    Ok((walks.iter().map(slide).collect(), walks.iter().map(|walk| walk.positions(overhangs) as usize).collect()))
}
