//! From PyTorch's arguments to the options of convolutions, pools, resizing, the norms of images and attention.

use cltensor::{Attention, Conv, Extent, Interpolation, Pool, Resize, Result, Tensor};
use serde_json::Value;

use super::values::{float, sizes};

/// `None` if the argument is absent, null or an empty list.
fn extent(value: &Value) -> Option<Extent> {
    match value {
        Value::Number(number) => Some((number.as_u64().unwrap() as usize).into()),
        Value::Array(numbers) if !numbers.is_empty() => Some(sizes(value).into()),
        _ => None,
    }
}

pub fn conv(args: &Value) -> Conv {
    let mut options = if args["padding"] == "same" { Conv::default().same() } else { Conv::default().valid() };
    options = extent(&args["stride"]).into_iter().fold(options, Conv::stride);
    options = extent(&args["padding"]).into_iter().fold(options, Conv::padding);
    options = extent(&args["dilation"]).into_iter().fold(options, Conv::dilation);
    options = extent(&args["output_padding"]).into_iter().fold(options, Conv::output_padding);
    options.groups(args["groups"].as_u64().unwrap_or(1) as usize)
}

fn pool(args: &Value) -> Pool {
    let mut options = Pool::new(extent(&args["kernel_size"]).unwrap()).ceil_mode(args["ceil_mode"] == true);
    options = extent(&args["stride"]).into_iter().fold(options, Pool::stride);
    options = extent(&args["padding"]).into_iter().fold(options, Pool::padding);
    options = extent(&args["dilation"]).into_iter().fold(options, Pool::dilation);
    options = args["count_include_pad"].as_bool().into_iter().fold(options, Pool::count_include_pad);
    args["divisor_override"].as_u64().into_iter().fold(options, |options, by| options.divisor_override(by as usize))
}

/// A null in the list keeps that axis.
fn output_size(x: &Tensor, size: &Value) -> Extent {
    let Some(list) = size.as_array() else { return extent(size).unwrap() };
    let own = &x.shape()[x.ndim().saturating_sub(list.len())..];
    Vec::from_iter(list.iter().zip(own).map(|(size, &own)| size.as_u64().map_or(own, |size| size as usize))).into()
}

fn resize(x: &Tensor, args: &Value) -> Resize {
    let factors: Vec<f64> = match &args["scale_factor"] {
        Value::Array(factors) => factors.iter().map(float).collect(),
        factor => vec![factor.as_f64().unwrap_or(1.0); x.ndim().saturating_sub(2)],
    };
    let scaled = || Vec::from_iter(x.shape()[2..].iter().zip(&factors).map(|(&size, by)| (size as f64 * by) as usize));
    let size = extent(&args["size"]).or_else(|| (args["recompute_scale_factor"] == true).then(|| scaled().into()));
    let mode = match args["mode"].as_str() {
        None | Some("nearest") => Interpolation::Nearest,
        Some("nearest-exact") => Interpolation::NearestExact,
        Some("linear") => Interpolation::Linear,
        Some("bilinear") => Interpolation::Bilinear,
        Some("trilinear") => Interpolation::Trilinear,
        Some("bicubic") => Interpolation::Bicubic,
        Some("area") => Interpolation::Area,
        Some(other) => panic!("unknown mode {other}"),
    };
    let options = size.map_or_else(|| Resize::by_each(&factors), Resize::to).mode(mode);
    options.align_corners(args["align_corners"] == true).antialias(args["antialias"] == true)
}

fn attention(args: &Value, mask: Option<&Tensor>) -> Attention {
    let options = if args["is_causal"] == true { Attention::default().causal(0) } else { Attention::default() };
    mask.into_iter().fold(args["scale"].as_f64().into_iter().fold(options, Attention::scale), Attention::mask)
}

/// `None` for any other operation. `input` gives those after the first, if they are there.
pub fn call<'a>(
    op: &str,
    x: &Tensor,
    input: impl Fn(usize) -> Option<&'a Tensor>,
    args: &Value,
) -> Option<Result<Vec<Tensor>>> {
    let given = |index: usize| input(index).unwrap();
    let eps = args["eps"].as_f64().unwrap_or(1e-5);
    let with_indices = |pair: Result<(Tensor, Tensor)>| Some(pair.map(|(values, indices)| vec![values, indices]));
    let result = match op {
        "max_pool1d" if args["return_indices"] == true => return with_indices(x.max_pool1d_with_indices(pool(args))),
        "max_pool2d" if args["return_indices"] == true => return with_indices(x.max_pool2d_with_indices(pool(args))),
        "max_pool3d" if args["return_indices"] == true => return with_indices(x.max_pool3d_with_indices(pool(args))),
        "conv1d" => x.conv1d(given(1), input(2), conv(args)),
        "conv2d" => x.conv2d(given(1), input(2), conv(args)),
        "conv3d" => x.conv3d(given(1), input(2), conv(args)),
        "conv_transpose1d" => x.conv_transpose1d(given(1), input(2), conv(args)),
        "conv_transpose2d" => x.conv_transpose2d(given(1), input(2), conv(args)),
        "conv_transpose3d" => x.conv_transpose3d(given(1), input(2), conv(args)),
        "max_pool1d" => x.max_pool1d(pool(args)),
        "max_pool2d" => x.max_pool2d(pool(args)),
        "max_pool3d" => x.max_pool3d(pool(args)),
        "avg_pool1d" => x.avg_pool1d(pool(args)),
        "avg_pool2d" => x.avg_pool2d(pool(args)),
        "avg_pool3d" => x.avg_pool3d(pool(args)),
        "adaptive_avg_pool1d" => x.adaptive_avg_pool1d(output_size(x, &args["output_size"])),
        "adaptive_avg_pool2d" => x.adaptive_avg_pool2d(output_size(x, &args["output_size"])),
        "adaptive_avg_pool3d" => x.adaptive_avg_pool3d(output_size(x, &args["output_size"])),
        "interpolate" => x.interpolate(resize(x, args)),
        "batch_norm" if args["training"] == true => x.batch_norm_training(None, input(3), input(4), 0.1, eps),
        "batch_norm" => x.batch_norm(given(1), given(2), input(3), input(4), eps),
        "group_norm" => x.group_norm(args["num_groups"].as_u64().unwrap() as usize, input(1), input(2), eps),
        "scaled_dot_product_attention" => x.scaled_dot_product_attention(given(1), given(2), attention(args, input(3))),
        _ => return None,
    };
    Some(result.map(|result| vec![result]))
}
