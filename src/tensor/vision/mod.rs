//! Sampling images at positions that are themselves data, and the boxes of object detectors: `grid_sample` from
//! `torch.nn.functional`, and what `torchvision.ops` has.

/// `grid_sample`, `affine_grid`.
mod grid_sample;

/// `deform_conv2d`.
mod deform_conv;

/// `roi_align`.
mod roi_align;

/// `box_iou`, `nms`, `multiclass_nms`.
mod boxes;

/// The weighted sum of gathered pixels that the samplers share.
mod sampler;
