//! Warping and detection: `GridSample`, `AffineGrid`, `DeformConv`, `Col2Im`, `NonMaxSuppression` and the RoI pools.

mod regions;

use anyhow::{Result, ensure};
use cltensor::{Conv, DType, Edge, GridPadding, GridSample, Interpolation, Nms, Tensor};

use super::arguments::{sizes, widened};
use super::pooling::windows::Windows;
use super::window::checked_extents;
use super::{Operator, all_superlinear, op};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &all_superlinear([
    op("AffineGrid", affine_grid),
    op("Col2Im", col2im),
    op("DeformConv", deform_conv),
    op("GridSample", grid_sample),
    op("MaxRoiPool", regions::max_roi_pool),
    op("NonMaxSuppression", non_max_suppression),
    op("RoiAlign", regions::roi_align),
]);

/// The limit on the axes of the image that `Col2Im` makes.
const MAX_SPATIAL_AXES: usize = 8;

/// Opset 20 renamed the modes.
const MODES: &[(&str, Interpolation)] = &[
    ("linear", Interpolation::Bilinear),
    ("bilinear", Interpolation::Bilinear),
    ("nearest", Interpolation::Nearest),
    ("cubic", Interpolation::Bicubic),
    ("bicubic", Interpolation::Bicubic),
];

const PADDINGS: &[(&str, GridPadding)] =
    &[("zeros", GridPadding::Zeros), ("border", GridPadding::Border), ("reflection", GridPadding::Reflection)];

fn grid_sample(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let mode = call.choice("mode", MODES)?;
    let padding = call.choice("padding_mode", PADDINGS)?;
    let align_corners = call.flag("align_corners", false)?;
    let mut grid = call.input(1)?.clone();
    // ONNX rounds a position and then reflects it, where PyTorch reflects it first. Halves can round differently.
    if mode == Interpolation::Nearest && padding == GridPadding::Reflection {
        grid = snap_to_pixels(&grid, x.shape().get(2..).unwrap_or_default(), align_corners)?;
    }
    let options = GridSample::default().mode(mode).padding_mode(padding).align_corners(align_corners);
    let floats = match x.dtype() {
        dtype if dtype.is_float() => x.clone(),
        dtype if dtype.size() <= 2 => x.to_dtype(DType::F32)?,
        _ => x.to_dtype(DType::F64)?,
    };
    Ok(floats.grid_sample(&grid, options)?.to_dtype(x.dtype())?)
}

/// Moves each position of a grid to the nearest pixel's centre, in an image of these sizes that goes on without end.
fn snap_to_pixels(grid: &Tensor, sizes: &[usize], align_corners: bool) -> Result<Tensor> {
    ensure!(grid.dtype().is_float(), "the grid must be a float, not {}", grid.dtype());
    ensure!(grid.shape().last() == Some(&sizes.len()), "the grid {:?} does not suit the sizes {sizes:?}", grid.shape());
    let margin = if align_corners { 0.0 } else { 0.5 };
    // From -1 to 1 is twice this many pixels. An axis of one pixel may have any span.
    let half_span = |&size: &usize| ((size as f32 - 1.0) / 2.0 + margin).max(0.5);
    let half_spans = Tensor::from_vec(sizes.iter().rev().map(half_span).collect(), [sizes.len()], grid.device())?;
    let pixels = ((widened(grid)? + 1.0) * &half_spans - margin).round();
    Ok((pixels + margin) / half_spans - 1.0)
}

fn affine_grid(call: &Call<'_>) -> Result<Tensor> {
    let size = sizes(&call.read_ints(1)?)?;
    Ok(call.input(0)?.affine_grid(size, call.flag("align_corners", false)?)?)
}

fn deform_conv(call: &Call<'_>) -> Result<Tensor> {
    let mut x = call.input(0)?.clone();
    let weight = call.input(1)?;
    let offset = call.input(2)?;
    ensure!(
        x.ndim() == 4 && weight.ndim() == 4,
        "only two spatial axes are supported, but the input is {:?} and the weight {:?}",
        x.shape(),
        weight.shape()
    );
    let kernel = &weight.shape()[2..];
    if let Some(declared) = call.ints("kernel_shape")? {
        let declared = checked_extents(declared, "kernel_shape", 2, 1)?;
        ensure!(declared == kernel, "kernel_shape is {declared:?}, but the weight is {:?}", weight.shape());
    }
    let windows = Windows::new(call, &x.shape()[2..], kernel)?;
    let groups = checked_extents(&[call.int("group", 1)?], "group", 1, 1)?[0];
    let offset_groups = call.int("offset_group", 1)?;
    let needed = 2 * (kernel[0] * kernel[1]) as i128 * i128::from(offset_groups);
    ensure!(offset.size(1)? as i128 == needed, "the offset is {:?}, and needs {needed} channels", offset.shape());

    let mut options = Conv::default()
        .stride(windows.each(|axis| axis.stride))
        .dilation(windows.each(|axis| axis.dilation))
        .groups(groups);
    if windows.0.iter().all(|axis| axis.before == axis.after) {
        options = options.padding(windows.each(|axis| axis.before));
    } else {
        let amounts = Vec::from_iter(windows.0.iter().map(|axis| [axis.before as isize, axis.after as isize]));
        x = x.pad_with(&amounts, Edge::Constant(0.into()))?;
    }
    Ok(x.deform_conv2d(offset, weight, call.optional(3)?, call.optional(4)?, options)?)
}

/// Adds each element of each block to its pixel of the padded image, and then crops the padding.
fn col2im(call: &Call<'_>) -> Result<Tensor> {
    let columns = call.input(0)?;
    let [batch, rows, blocks] = columns.dims()?;
    let rank = call.peek(1)?.numel();
    ensure!(
        (1..=MAX_SPATIAL_AXES).contains(&rank),
        "image_shape must have 1 to {MAX_SPATIAL_AXES} numbers, not {rank}"
    );
    let sizes = checked_extents(&call.read_ints(1)?, "image_shape", rank, 1)?;
    let kernel = checked_extents(&call.read_ints(2)?, "block_shape", rank, 1)?;
    let windows = Windows::new(call, &sizes, &kernel)?;
    let product = |numbers: &[usize]| numbers.iter().fold(1, |product, &number| number.saturating_mul(product));
    let taps = product(&kernel);
    let positions = windows.each(|axis| axis.outputs);
    ensure!(
        rows.is_multiple_of(taps) && blocks == product(&positions),
        "the input {:?} does not hold {positions:?} blocks of the shape {kernel:?}",
        columns.shape()
    );
    let channels = rows / taps;
    let padded = windows.each(|axis| axis.before + axis.size + axis.after);
    let shape = [&[batch, channels], &padded[..]].concat();
    let mut images = Tensor::zeros(&shape, columns.dtype(), columns.device())?;

    if columns.numel() > 0 {
        // The index has an axis for each axis of a block, and then one for each axis of the grid of blocks.
        let steps = |place: usize, count: usize, step: usize| {
            let shape = [&[count], &vec![1; 2 * rank - 1 - place][..]].concat();
            Tensor::arange(0, count * step, step, DType::I64, columns.device())?.reshape(shape)
        };
        let mut index = Tensor::zeros([], DType::I64, columns.device())?;
        for (number, axis) in windows.0.iter().enumerate() {
            let pixels = steps(number, axis.kernel, axis.dilation)? + steps(rank + number, axis.outputs, axis.stride)?;
            index = index * padded[number] + pixels;
        }
        let mut flat = images.reshape([batch * channels, product(&padded)])?;
        flat.index_add_(1, &index.flatten(), columns.reshape([batch * channels, taps * blocks])?)?;
        images = flat.reshape(shape)?;
    }
    Ok(windows
        .0
        .iter()
        .enumerate()
        .try_fold(images, |images, (number, axis)| images.narrow(2 + number, axis.before, axis.size))?)
}

fn non_max_suppression(call: &Call<'_>) -> Result<Tensor> {
    let boxes = call.input(0)?;
    ensure!(matches!(boxes.shape(), [_, _, 4]), "the boxes must be [batch, boxes, 4], not {:?}", boxes.shape());
    ensure!(boxes.dtype().is_float(), "the boxes must be floats, not {}", boxes.dtype());
    let is_given = |index: usize| call.peek(index).is_ok_and(|number| number.numel() > 0);
    let limit = if is_given(2) { call.read_int(2)?.max(0) } else { 0 };
    let iou_threshold = if is_given(3) { call.read_float(3)? } else { 0.0 };
    ensure!((0.0..=1.0).contains(&iou_threshold), "iou_threshold must be from 0 to 1, not {iou_threshold}");
    let mut options = Nms::new(iou_threshold).max_per_class(usize::try_from(limit).unwrap_or(usize::MAX));
    if is_given(4) {
        options = options.score_threshold(call.read_float(4)?);
    }

    // The corners are (y, x) and a centre is (x, y), but an IoU is the same in either order.
    let first = boxes.narrow(2, 0, 2)?;
    let second = boxes.narrow(2, 2, 2)?;
    let corners = match call.flag("center_point_box", false)? {
        true => [&first - &second / 2.0, &first + &second / 2.0],
        false => [first.minimum(&second)?, first.maximum(&second)?],
    };
    Ok(Tensor::cat(&corners, 2)?.multiclass_nms(call.input(1)?, options)?)
}
