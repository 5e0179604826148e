//! The pools: max, average and Lp, over a window or over a whole channel, and `MaxUnpool`.

pub(super) mod windows;

use anyhow::{Context, Result, ensure};
use cltensor::{Axes, Conv, DType, Tensor, keep};

use super::arguments::{along, widened};
use super::window::{checked_extents, extents};
use super::{Operator, all_superlinear, op, with_outputs};
use crate::run::Call;
use windows::{WindowAxis, Windows};

pub(super) const OPERATORS: &[Operator] = &all_superlinear([
    op("AveragePool", average_pool),
    op("GlobalAveragePool", global_average_pool),
    op("GlobalLpPool", global_lp_pool),
    op("GlobalMaxPool", global_max_pool),
    op("LpPool", lp_pool),
    with_outputs("MaxPool", max_pool),
    op("MaxUnpool", max_unpool),
]);

fn max_pool(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let windows = Windows::of_pool(call, x)?;
    let shape = windows.output_shape(x);
    if shape.contains(&0) {
        return Ok(vec![Tensor::zeros(&shape, x.dtype(), x.device())?, Tensor::zeros(&shape, DType::I64, x.device())?]);
    }
    // cltensor pools floats, and f16 holds every byte exactly.
    let floats = if x.dtype().size() == 1 { x.to_dtype(DType::F16)? } else { x.clone() };
    let (input, options, is_padded) = match windows.options() {
        Some(options) => (floats, options, false),
        None => (windows.pad(&floats, f64::NEG_INFINITY)?, windows.unpadded(), true),
    };
    let rank = windows.0.len();
    if !call.wants(1) {
        let pool = [Tensor::max_pool1d, Tensor::max_pool2d, Tensor::max_pool3d][rank - 1];
        return Ok(vec![windows.trim(pool(&input, options)?)?.to_dtype(x.dtype())?]);
    }
    let pools = [Tensor::max_pool1d_with_indices, Tensor::max_pool2d_with_indices, Tensor::max_pool3d_with_indices];
    let (maxima, mut places) = pools[rank - 1](&input, options)?;

    // cltensor counts within a channel of its own input. ONNX counts through the whole tensor, without the padding.
    let sizes = &x.shape()[2..];
    let is_column_major = call.flag("storage_order", false)?;
    let channels = Tensor::arange(0, shape[0] * shape[1], 1, DType::I64, x.device())?;
    let mut indices = channels.reshape([&shape[..2], &vec![1; rank]].concat())? * sizes.iter().product::<usize>();
    for (number, axis) in windows.0.iter().enumerate().rev() {
        let pooled_size = input.shape()[2 + number];
        let coordinate = places.remainder(pooled_size)? - if is_padded { axis.before } else { 0 };
        let faster = if is_column_major { &sizes[..number] } else { &sizes[number + 1..] };
        indices = indices.try_add(coordinate.clamp(0, axis.size - 1)? * faster.iter().product::<usize>())?;
        places = places.floor_divide(pooled_size)?;
    }
    Ok(vec![windows.trim(maxima)?.to_dtype(x.dtype())?, windows.trim(indices)?])
}

fn average_pool(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let windows = Windows::of_pool(call, x)?;
    let counts_padding = call.flag("count_include_pad", false)?;
    let is_plain =
        |axis: &WindowAxis| axis.dilation == 1 && axis.outputs > 0 && (!counts_padding || axis.before == axis.after);
    if let Some(options) = windows.options().filter(|_| windows.0.iter().all(is_plain)) {
        let pool = [Tensor::avg_pool1d, Tensor::avg_pool2d, Tensor::avg_pool3d][windows.0.len() - 1];
        return windows.trim(pool(x, options.count_include_pad(counts_padding))?);
    }
    let mut means = window_sums(&widened(x)?, &windows)?;
    for (number, axis) in windows.0.iter().enumerate() {
        means = means.try_div(along(&axis.tap_counts(counts_padding, &means)?, 2 + number, x.ndim())?)?;
    }
    Ok(means.to_dtype(x.dtype())?)
}

fn lp_pool(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let p = norm_order(call)?;
    let sums = window_sums(&widened(x)?.abs().pow(p)?, &Windows::of_pool(call, x)?)?;
    Ok(sums.pow(p.recip())?.to_dtype(x.dtype())?)
}

fn norm_order(call: &Call<'_>) -> Result<f64> {
    let p = call.int("p", 2)?;
    ensure!(p > 0, "the attribute p must be positive, not {p}");
    Ok(p as f64)
}

/// A depthwise convolution with a kernel of ones.
fn window_sums(x: &Tensor, windows: &Windows) -> Result<Tensor> {
    let shape = windows.output_shape(x);
    if shape.contains(&0) {
        return Ok(Tensor::zeros(shape, x.dtype(), x.device())?);
    }
    let channels = shape[1];
    let ones = Tensor::ones([&[channels, 1], &windows.each(|axis| axis.kernel)[..]].concat(), x.dtype(), x.device())?;
    let options = Conv::default().stride(windows.each(|axis| axis.stride)).dilation(windows.each(|axis| axis.dilation));
    let convolve = [Tensor::conv1d, Tensor::conv2d, Tensor::conv3d][windows.0.len() - 1];
    windows.trim(convolve(&windows.pad(x, 0)?, &ones, None, options.groups(channels))?)
}

/// Every axis after the batch and the channels, to be kept with a size of 1.
fn spatial_axes(x: &Tensor) -> Result<Axes> {
    ensure!(x.ndim() >= 3, "it needs [batch, channels] and at least one more axis, not {:?}", x.shape());
    Ok(keep(Vec::from_iter(2..x.ndim())))
}

fn global_average_pool(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    Ok(x.mean(spatial_axes(x)?)?)
}

fn global_max_pool(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    Ok(x.max(spatial_axes(x)?)?)
}

fn global_lp_pool(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    Ok(x.norm(spatial_axes(x)?, norm_order(call)?)?)
}

fn max_unpool(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let indices = call.input(1)?;
    ensure!(x.ndim() >= 3, "it needs [batch, channels] and at least one more axis, not {:?}", x.shape());
    ensure!(indices.shape() == x.shape(), "the indices are {:?}, for an input {:?}", indices.shape(), x.shape());
    let shape = match call.has(2) {
        true => checked_extents(&call.read_ints(2)?, "output_shape", x.ndim(), 0)?,
        false => unpooled_shape(call, x)?,
    };
    let mut y = Tensor::zeros(&shape, x.dtype(), x.device())?.flatten();
    y.index_copy_(0, &indices.flatten(), x.flatten())?;
    Ok(y.reshape(shape)?)
}

fn unpooled_shape(call: &Call<'_>, x: &Tensor) -> Result<Vec<usize>> {
    let rank = x.ndim() - 2;
    let kernel = call.ints("kernel_shape")?.context("the attribute kernel_shape is missing")?;
    let kernel = checked_extents(kernel, "kernel_shape", rank, 1)?;
    let strides = extents(call, "strides", rank, 1)?;
    let pads = extents(call, "pads", 2 * rank, 0)?;
    let mut shape = x.shape().to_vec();
    for (axis, size) in shape[2..].iter_mut().enumerate() {
        let reach = (*size as i128 - 1) * strides[axis] as i128 + kernel[axis] as i128;
        let unpooled = reach - (pads[axis] + pads[rank + axis]) as i128;
        *size = usize::try_from(unpooled)
            .ok()
            .with_context(|| format!("spatial axis {axis} would have the size {unpooled}"))?;
    }
    Ok(shape)
}
