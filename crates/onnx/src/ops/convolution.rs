//! Convolutions in one to three dimensions.

use anyhow::{Result, bail, ensure};
use cltensor::{Conv, Edge, Tensor};

use super::arguments::{along, product, size, sizes};
use super::window::{AutoPad, Window, extents};
use super::{Operator, all_superlinear, op};
use crate::graph::Node;
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &all_superlinear([
    op("Conv", |call| convolve(call, call.input(0)?, call.input(1)?, call.optional(2)?)).checked_by(check_rank),
    op("ConvTranspose", conv_transpose).checked_by(check_rank),
]);

pub(super) fn check_rank(node: &Node) -> Result<()> {
    ensure!(node.attributes.ints("kernel_shape")?.is_none_or(|kernel| kernel.len() <= 3), "more than 3 spatial axes");
    Ok(())
}

fn window_of(call: &Call<'_>, x: &Tensor, weight: &Tensor) -> Result<(Window, Conv)> {
    let fits = (3..=5).contains(&x.ndim()) && weight.ndim() == x.ndim();
    ensure!(fits, "the input {:?} and the weight {:?} must both have 3, 4 or 5 axes", x.shape(), weight.shape());
    let window = Window::new(call, &x.shape()[2..], &weight.shape()[2..])?;
    let options = Conv::default().stride(&window.strides[..]).dilation(&window.dilations[..]);
    Ok((window, options.groups(size(call.int("group", 1)?)?)))
}

/// A convolution of floats, with the attributes of `call`.
pub(super) fn convolve(call: &Call<'_>, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let (window, options) = window_of(call, x, weight)?;
    // The kernel pads both ends alike. Only the rest needs a padded copy.
    let shared: Vec<usize> = window.pads.iter().map(|&[before, after]| before.min(after)).collect();
    let rest: Vec<_> =
        window.pads.iter().zip(&shared).map(|(pads, shared)| pads.map(|pad| (pad - shared) as isize)).collect();
    let padded;
    let x = if rest.iter().all(|&pads| pads == [0, 0]) {
        x
    } else {
        padded = x.pad_with(&rest, Edge::Constant(0.into()))?;
        &padded
    };
    let options = options.padding(shared);
    Ok(match x.ndim() {
        3 => x.conv1d(weight, bias, options)?,
        4 => x.conv2d(weight, bias, options)?,
        _ => x.conv3d(weight, bias, options)?,
    })
}

fn conv_transpose(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let weight = call.input(1)?;
    let bias = call.optional(2)?;
    let (window, options) = window_of(call, x, weight)?;
    let crops = transposed_crops(call, &window, &x.shape()[2..])?;
    let transposed = |bias, options| match x.ndim() {
        3 => x.conv_transpose1d(weight, bias, options),
        4 => x.conv_transpose2d(weight, bias, options),
        _ => x.conv_transpose3d(weight, bias, options),
    };

    // PyTorch's form crops both ends alike, and may then give back less than a stride at the end.
    let is_plain = |(&[before, after], &stride): (&[isize; 2], &usize)| {
        before >= 0 && (0..stride as isize).contains(&(before - after))
    };
    if crops.iter().zip(&window.strides).all(is_plain) {
        let padding: Vec<usize> = crops.iter().map(|&[before, _]| before as usize).collect();
        let output_padding: Vec<usize> = crops.iter().map(|&[before, after]| (before - after) as usize).collect();
        return Ok(transposed(bias, options.padding(padding).output_padding(output_padding))?);
    }
    let growth: Vec<_> = crops.iter().map(|crop| crop.map(|amount| -amount)).collect();
    let output = transposed(None, options)?.pad_with(&growth, Edge::Constant(0.into()))?;
    Ok(match bias {
        Some(bias) => output.try_add(along(bias, 1, output.ndim())?)?,
        None => output,
    })
}

/// How much is cut from each end of each axis of the full result. A negative amount adds zeros.
fn transposed_crops(call: &Call<'_>, window: &Window, input: &[usize]) -> Result<Vec<[isize; 2]>> {
    let rank = input.len();
    let output_padding = extents(call, "output_padding", rank, 0)?;
    let wanted = match call.ints("output_shape")? {
        // Some exporters include the batch and the channels.
        Some(shape) if shape.len() == rank || shape.len() == rank + 2 => Some(sizes(&shape[shape.len() - rank..])?),
        Some(shape) => bail!("the output shape {shape:?} does not suit {rank} spatial axes"),
        None if matches!(window.auto_pad, AutoPad::NotSet | AutoPad::Valid) => None,
        None => Some(
            input
                .iter()
                .zip(&window.strides)
                .map(|(&size, &stride)| product(&[size, stride]))
                .collect::<Result<_>>()?,
        ),
    };
    let crops_of = |axis: usize| {
        let extra = output_padding[axis] as isize;
        let Some(wanted) = &wanted else {
            let [before, after] = window.pads[axis];
            return Ok([before as isize, after as isize - extra]);
        };
        let full = product(&[input[axis].saturating_sub(1), window.strides[axis]])? + window.span(axis);
        ensure!(full.max(wanted[axis]) < 1 << 61, "the output is too large");
        let total = full as isize + extra - wanted[axis] as isize;
        let before = if window.auto_pad == AutoPad::SameUpper { total.max(0) / 2 } else { (total.max(0) + 1) / 2 };
        Ok([before, total - before - extra])
    };
    (0..rank).map(crops_of).collect()
}
