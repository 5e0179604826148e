//! From the arguments of PyTorch and torchvision to those of warping, RoIAlign, deformable convolution and NMS.

use cltensor::{GridPadding, GridSample, Interpolation, Nms, Result, RoiAlign, Tensor};
use serde_json::Value;

use super::networks::conv;
use super::values::{Input, float, sizes};

fn grid_sample(args: &Value) -> GridSample {
    let mode = match args["mode"].as_str().unwrap() {
        "nearest" => Interpolation::Nearest,
        "bilinear" => Interpolation::Bilinear,
        "bicubic" => Interpolation::Bicubic,
        other => panic!("unknown mode {other}"),
    };
    let padding = match args["padding_mode"].as_str().unwrap() {
        "zeros" => GridPadding::Zeros,
        "border" => GridPadding::Border,
        "reflection" => GridPadding::Reflection,
        other => panic!("unknown padding {other}"),
    };
    GridSample::default().mode(mode).padding_mode(padding).align_corners(args["align_corners"] == true)
}

fn roi_align(args: &Value) -> RoiAlign {
    RoiAlign::new(sizes(&args["output_size"]))
        .spatial_scale(args["spatial_scale"].as_f64().unwrap_or(1.0))
        .sampling_ratio(args["sampling_ratio"].as_u64().unwrap_or(0) as usize)
        .aligned(args["aligned"] == true)
}

fn nms(args: &Value) -> Nms {
    Nms::new(float(&args["iou_threshold"]))
        .score_threshold(float(&args["score_threshold"]))
        .max_per_class(args["limit"].as_u64().unwrap() as usize)
}

/// `None` for an unknown operation.
pub fn call(op: &str, inputs: &[Input], args: &Value) -> Option<Result<Vec<Tensor>>> {
    let tensor = |index: usize| inputs[index].tensor();
    let optional = |index: usize| inputs.get(index).filter(|input| !matches!(input, Input::Absent)).map(Input::tensor);
    let x = tensor(0);
    let result = match op {
        "grid_sample" => x.grid_sample(tensor(1), grid_sample(args)),
        "affine_grid" => x.affine_grid(sizes(&args["size"]), args["align_corners"] == true),
        "roi_align" => x.roi_align(tensor(1), tensor(2), roi_align(args)),
        "deform_conv2d" => x.deform_conv2d(tensor(1), tensor(2), optional(3), optional(4), conv(args)),
        "box_iou" => x.box_iou(tensor(1)),
        "nms" => x.nms(tensor(1), float(&args["iou_threshold"])),
        "multiclass_nms" => x.multiclass_nms(tensor(1), nms(args)),
        _ => return None,
    };
    Some(result.map(|result| vec![result]))
}
