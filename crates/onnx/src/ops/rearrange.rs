//! Operators that move elements by a fixed pattern.

use anyhow::{Result, ensure};
use cltensor::Tensor;

use super::arguments::{along, axis, positions, product};
use super::{Operator, op};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &[
    op("DepthToSpace", depth_to_space),
    op("ReverseSequence", reverse_sequence),
    op("SpaceToDepth", space_to_depth),
    op("Trilu", trilu),
];

/// Whether the channel varies more slowly than the position in a block, as in PyTorch's `pixel_shuffle`.
fn is_channel_first(call: &Call<'_>) -> Result<bool> {
    call.choice("mode", &[("DCR", false), ("CRD", true)])
}

fn depth_to_space(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let [batch, depth, height, width] = x.dims()?;
    let block = call.count("blocksize")?;
    let area = product(&[block, block])?;
    ensure!(depth % area == 0, "{depth} channels are not a whole number of blocks of {block} x {block}");
    let channels = depth / area;
    let blocks = match is_channel_first(call)? {
        true => x.reshape([batch, channels, block, block, height, width])?.permute([0, 1, 4, 2, 5, 3])?,
        false => x.reshape([batch, block, block, channels, height, width])?.permute([0, 3, 4, 1, 5, 2])?,
    };
    Ok(blocks.reshape([batch, channels, height * block, width * block])?)
}

fn space_to_depth(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let [batch, channels, height, width] = x.dims()?;
    let block = call.count("blocksize")?;
    ensure!(height % block == 0 && width % block == 0, "{height} x {width} is not a whole number of blocks of {block}");
    let blocks = x.reshape([batch, channels, height / block, block, width / block, block])?;
    let order = if is_channel_first(call)? { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    Ok(blocks.permute(order)?.reshape([batch, channels * block * block, height / block, width / block])?)
}

fn reverse_sequence(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let time_axis = axis(call.int("time_axis", 0)?, x.ndim())?;
    let batch_axis = axis(call.int("batch_axis", 1)?, x.ndim())?;
    ensure!(time_axis != batch_axis, "the time axis is also the batch axis");
    let lengths = along(call.input(1)?, batch_axis, x.ndim())?;
    let times = positions(x, time_axis)?;
    let sources = times.lt(&lengths)?.where_cond(lengths.try_sub(&times)?.try_sub(1)?, &times)?;
    Ok(x.gather(time_axis, &sources.expand(x.shape())?)?)
}

fn trilu(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let offset = if call.has(1) { call.read_int(1)? as isize } else { 0 };
    Ok(if call.flag("upper", true)? { x.triu(offset)? } else { x.tril(offset)? })
}
