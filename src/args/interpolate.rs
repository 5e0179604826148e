//! The options of `interpolate`.

use super::Extent;

/// How [`interpolate`](crate::Tensor::interpolate) finds values between the pixels. These are PyTorch's modes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The pixel in which the new one starts.
    #[default]
    Nearest,
    /// The pixel under the new one's centre, as Pillow and scikit-image choose.
    NearestExact,
    /// A straight line, along one spatial axis.
    Linear,
    /// The same along two.
    Bilinear,
    /// The same along three.
    Trilinear,
    /// A cubic through four pixels, along two spatial axes. It can overshoot.
    Bicubic,
    /// The adaptive average.
    Area,
}

/// The new size of images, and how their values are found. The default mode is `Nearest`.
///
/// ```
/// use cltensor::{Device, Interpolation, Resize, Tensor};
///
/// let x = Tensor::from_vec(vec![0.0f32, 4.0], [1, 1, 2], &Device::cpu())?;
/// assert_eq!(x.interpolate(Resize::by(2.0))?.to_vec::<f32>()?, [0.0, 0.0, 4.0, 4.0]);
/// let line = Resize::to(5).mode(Interpolation::Linear).align_corners(true);
/// assert_eq!(x.interpolate(line)?.to_vec::<f32>()?, [0.0, 1.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Resize {
    pub(crate) goal: Goal,
    pub(crate) mode: Interpolation,
    pub(crate) align_corners: bool,
    pub(crate) antialias: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Goal {
    Sizes(Extent),
    Factors(Vec<f64>),
}

impl Resize {
    fn new(goal: Goal) -> Resize {
        Resize { goal, mode: Interpolation::default(), align_corners: false, antialias: false }
    }

    /// PyTorch's `size`.
    pub fn to(size: impl Into<Extent>) -> Resize {
        Resize::new(Goal::Sizes(size.into()))
    }

    /// PyTorch's `scale_factor`. Sizes are rounded down, and the pixels are spaced by the factor itself.
    pub fn by(factor: f64) -> Resize {
        Resize::by_each([factor])
    }

    /// The same, with a factor for each spatial axis.
    pub fn by_each(factors: impl AsRef<[f64]>) -> Resize {
        Resize::new(Goal::Factors(factors.as_ref().into()))
    }

    /// How values between the pixels are found.
    pub fn mode(self, mode: Interpolation) -> Resize {
        Resize { mode, ..self }
    }

    /// Whether the centres of the first and last pixels stay in place, and not their outer edges. For lines and cubics.
    pub fn align_corners(self, align_corners: bool) -> Resize {
        Resize { align_corners, ..self }
    }

    /// Whether shrinking averages over all the pixels that it covers, as Pillow does. For `Bilinear` and `Bicubic`.
    pub fn antialias(self, antialias: bool) -> Resize {
        Resize { antialias, ..self }
    }
}
