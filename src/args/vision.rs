//! The options of `grid_sample`, `roi_align` and `multiclass_nms`.

use super::{Extent, Interpolation};

/// What [`grid_sample`](crate::Tensor::grid_sample) finds outside the image.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GridPadding {
    /// Zero.
    #[default]
    Zeros,
    /// The nearest pixel on the border.
    Border,
    /// The mirror image, which repeats without end. The mirrors are at the positions -1 and 1.
    Reflection,
}

/// The options of [`grid_sample`](crate::Tensor::grid_sample). The defaults are PyTorch's: bilinear, with zeros outside
/// the image, and corners that are not aligned.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct GridSample {
    pub(crate) mode: Interpolation,
    pub(crate) padding_mode: GridPadding,
    pub(crate) align_corners: bool,
}

impl Default for GridSample {
    fn default() -> GridSample {
        GridSample { mode: Interpolation::Bilinear, padding_mode: GridPadding::Zeros, align_corners: false }
    }
}

impl GridSample {
    /// `Nearest`, `Bilinear` or `Bicubic`, whatever the number of spatial axes. `Nearest` rounds halves to even.
    pub fn mode(self, mode: Interpolation) -> GridSample {
        GridSample { mode, ..self }
    }

    /// What lies outside the image.
    pub fn padding_mode(self, padding_mode: GridPadding) -> GridSample {
        GridSample { padding_mode, ..self }
    }

    /// Whether -1 and 1 are the centres of the corner pixels, and not their outer edges.
    pub fn align_corners(self, align_corners: bool) -> GridSample {
        GridSample { align_corners, ..self }
    }
}

/// The options of [`roi_align`](crate::Tensor::roi_align), with torchvision's defaults.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct RoiAlign {
    pub(crate) output_size: Extent,
    pub(crate) spatial_scale: f64,
    pub(crate) sampling_ratio: usize,
    pub(crate) aligned: bool,
}

impl RoiAlign {
    /// Cuts each box into so many rows and columns of bins.
    pub fn new(output_size: impl Into<Extent>) -> RoiAlign {
        RoiAlign { output_size: output_size.into(), spatial_scale: 1.0, sampling_ratio: 0, aligned: false }
    }

    /// The factor from the boxes' coordinates to the input's pixels. The default is 1.
    pub fn spatial_scale(self, spatial_scale: f64) -> RoiAlign {
        RoiAlign { spatial_scale, ..self }
    }

    /// The samples along each side of a bin. With the default of 0, that is the side's length in pixels, rounded up.
    pub fn sampling_ratio(self, sampling_ratio: usize) -> RoiAlign {
        RoiAlign { sampling_ratio, ..self }
    }

    /// Whether the first pixel's centre is at 0.5, as in Detectron2. By default it is at 0, and every box is at least
    /// one pixel wide and high.
    pub fn aligned(self, aligned: bool) -> RoiAlign {
        RoiAlign { aligned, ..self }
    }
}

/// The options of [`multiclass_nms`](crate::Tensor::multiclass_nms).
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Nms {
    pub(crate) iou_threshold: f64,
    pub(crate) score_threshold: Option<f64>,
    pub(crate) max_per_class: usize,
}

impl Nms {
    /// A box is suppressed if its IoU with a better one that is kept is above this threshold.
    pub fn new(iou_threshold: f64) -> Nms {
        Nms { iou_threshold, score_threshold: None, max_per_class: usize::MAX }
    }

    /// Considers only the boxes whose score is above this.
    pub fn score_threshold(self, score_threshold: f64) -> Nms {
        Nms { score_threshold: Some(score_threshold), ..self }
    }

    /// Keeps at most so many boxes for each class of each image.
    pub fn max_per_class(self, max_per_class: usize) -> Nms {
        Nms { max_per_class, ..self }
    }
}
