//! A window that slides over a batch of NHWC images, for convolutions and pools.
//!
//! A *tap* is one spatial element of the window. A *position* is one place of the window, and so one pixel of the
//! result.

use smallvec::SmallVec;

use super::Strided;
use crate::DType;
use crate::buffer::Buffer;

/// The most spatial axes.
pub(crate) const WINDOW_AXES: usize = 3;
/// The most positions in a batch, padding included, and the most elements in a window. Kernels count both in 32 bits.
pub(crate) const MOST_POSITIONS: usize = 1 << 30;

/// At `position`, `tap` lies on the coordinate `start + position * step + tap * dilation`. Below 0 and from `size` on,
/// that is padding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct WindowAxis {
    pub size: usize,
    pub stride: isize,
    pub positions: usize,
    pub taps: usize,
    pub step: usize,
    pub dilation: usize,
    pub start: isize,
}

impl WindowAxis {
    /// An axis that changes nothing.
    pub const NONE: WindowAxis =
        WindowAxis { size: 1, stride: 0, positions: 1, taps: 1, step: 1, dilation: 1, start: 0 };
}

/// The im2col matrix of the images, which is never stored. It has a *line* for each position in each image. A line
/// holds the channels of one tap after another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Window {
    pub images: usize,
    pub image_stride: isize,
    /// Outermost first.
    pub axes: SmallVec<[WindowAxis; WINDOW_AXES]>,
    pub channels: usize,
}

/// What a position or a tap contributes to a pixel's coordinates, and to its offset in memory.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Spot {
    offset: isize,
    coordinates: [isize; WINDOW_AXES],
}

impl Window {
    pub fn positions(&self) -> usize {
        self.axes.iter().fold(self.images, |count, axis| count * axis.positions)
    }

    pub fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.taps).product()
    }

    /// The elements in a line.
    pub fn length(&self) -> usize {
        self.taps() * self.channels
    }

    /// The pixels in all the input images.
    pub fn pixels(&self) -> usize {
        self.axes.iter().fold(self.images, |count, axis| count * axis.size)
    }

    /// Whether its lines are just the pixels, as for a 1x1 convolution with no step and no padding.
    pub fn is_trivial(&self) -> bool {
        self.axes.iter().all(|axis| (axis.taps, axis.step, axis.start, axis.positions) == (1, 1, 0, axis.size))
    }

    /// A bound on the distance between any two elements, padding included.
    pub fn reach(&self) -> usize {
        let span = |axis: &WindowAxis| {
            let coordinates = axis.start.unsigned_abs() + axis.positions * axis.step + axis.taps * axis.dilation;
            coordinates.saturating_mul(axis.stride.unsigned_abs())
        };
        let images = self.images.saturating_mul(self.image_stride.unsigned_abs());
        self.axes.iter().map(span).fold(images.saturating_add(self.channels), usize::saturating_add)
    }

    /// Every stride, ORed together: the pixels start at multiples of its lowest bit.
    pub fn stride_bits(&self) -> isize {
        self.axes.iter().fold(self.image_stride, |bits, axis| bits | axis.stride)
    }

    pub fn position(&self, position: usize) -> Spot {
        let (mut spot, image) = self.spot(position, |axis| (axis.positions, axis.step, axis.start));
        spot.offset += image as isize * self.image_stride;
        spot
    }

    pub fn tap(&self, tap: usize) -> Spot {
        self.spot(tap, |axis| (axis.taps, axis.dilation, 0)).0
    }

    /// Unravels a row-major number over the axes. `grid` gives an axis's count, step and start.
    ///
    /// It also gives what is left of the number, which for a position is its image.
    fn spot(&self, mut number: usize, grid: impl Fn(&WindowAxis) -> (usize, usize, isize)) -> (Spot, usize) {
        let mut spot = Spot::default();
        for (place, axis) in self.axes.iter().enumerate().rev() {
            let (count, step, start) = grid(axis);
            spot.coordinates[place] = start + (number % count * step) as isize;
            spot.offset += spot.coordinates[place] * axis.stride;
            number /= count;
        }
        (spot, number)
    }

    /// The distance from the first pixel to the one under a tap at a position, unless that is padding.
    #[inline]
    pub fn find(&self, position: &Spot, tap: &Spot) -> Option<isize> {
        let coordinates =
            position.coordinates.iter().zip(&tap.coordinates).map(|(position, tap)| (position + tap) as usize);
        coordinates.zip(&self.axes).all(|(index, axis)| index < axis.size).then_some(position.offset + tap.offset)
    }

    /// The row-major number, within its image, of a pixel that `find` has found.
    #[inline]
    pub fn pixel(&self, position: &Spot, tap: &Spot) -> usize {
        let coordinates =
            position.coordinates.iter().zip(&tap.coordinates).map(|(position, tap)| (position + tap) as usize);
        coordinates.zip(&self.axes).fold(0, |pixel, (index, axis)| pixel * axis.size + index)
    }
}

/// The largest float under the window, for each position and channel. The first of equal values wins. A NaN beats
/// every number, and the last NaN wins.
pub(crate) struct MaxPool<'a> {
    pub window: &'a Window,
    /// Only its offset is read: the window has the rest of its layout.
    pub input: Strided<'a>,
    pub values: &'a Buffer,
    /// Takes each winner's [`Window::pixel`] as i32, or -1 where the window holds only padding.
    pub winners: Option<&'a Buffer>,
}

/// The gradient of a [`MaxPool`]: for each pixel and channel, the sum of `values` where it has won. All are dense.
pub(crate) struct Unpool<'a> {
    pub window: &'a Window,
    pub dtype: DType,
    pub values: &'a Buffer,
    pub winners: &'a Buffer,
    pub output: &'a Buffer,
}
