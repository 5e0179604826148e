//! The options of `interpolate`.

use super::Extent;

/// How [`interpolate`](crate::Tensor::interpolate) finds values between the pixels. These are PyTorch's modes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The input pixel in which the output pixel starts.
    #[default]
    Nearest,
    /// The input pixel under the output pixel's centre, as in Pillow and scikit-image.
    NearestExact,
    /// Linear interpolation along one spatial axis.
    Linear,
    /// Linear interpolation along two spatial axes.
    Bilinear,
    /// Linear interpolation along three spatial axes.
    Trilinear,
    /// Cubic interpolation along two spatial axes. It can overshoot the input's range.
    Bicubic,
    /// Adaptive average pooling.
    Area,
}

/// The output size and the mode of [`interpolate`](crate::Tensor::interpolate). The default mode is `Nearest`.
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
    pub(crate) target: ResizeTarget,
    pub(crate) mode: Interpolation,
    pub(crate) align_corners: bool,
    pub(crate) antialias: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum ResizeTarget {
    Sizes(Extent),
    Factors(Vec<f64>),
}

impl Resize {
    fn new(target: ResizeTarget) -> Resize {
        Resize { target, mode: Interpolation::default(), align_corners: false, antialias: false }
    }

    /// Resizes to this size: PyTorch's `size`.
    pub fn to(size: impl Into<Extent>) -> Resize {
        Resize::new(ResizeTarget::Sizes(size.into()))
    }

    /// Resizes by a factor: PyTorch's `scale_factor`. The size is rounded down, but coordinates are scaled by the exact
    /// factor.
    #[doc(alias = "scale_factor")]
    pub fn by(factor: f64) -> Resize {
        Resize::by_each([factor])
    }

    /// Like [`by`](Self::by), with a factor for each spatial axis.
    pub fn by_each(factors: impl AsRef<[f64]>) -> Resize {
        Resize::new(ResizeTarget::Factors(factors.as_ref().into()))
    }

    /// The interpolation mode.
    pub fn mode(self, mode: Interpolation) -> Resize {
        Resize { mode, ..self }
    }

    /// Whether the input and the output are aligned by the centres of their corner pixels, and not by their outer
    /// edges. Only the linear and cubic modes take it.
    pub fn align_corners(self, align_corners: bool) -> Resize {
        Resize { align_corners, ..self }
    }

    /// Whether downsampling averages over every input pixel that an output pixel covers, as Pillow does. Only
    /// `Bilinear` and `Bicubic` take it.
    pub fn antialias(self, antialias: bool) -> Resize {
        Resize { antialias, ..self }
    }
}
