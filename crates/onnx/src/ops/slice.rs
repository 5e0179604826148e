//! Taking parts of a tensor, joining them, and padding.

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Edge, Scalar, Tensor};

use super::arguments::{axes, axis, sizes};
use super::{Operator, op, with_outputs};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &[
    op("CenterCropPad", center_crop_pad),
    op("Concat", concat),
    op("Pad", pad),
    op("Slice", slice),
    with_outputs("Split", split),
    op("Tile", tile),
];

pub(super) fn concat(call: &Call<'_>) -> Result<Tensor> {
    let mut parts = call.inputs()?;
    let axis = axis(call.required_int("axis")?, parts[0].ndim())?;
    // ONNX Runtime lets an empty part, such as a cache with no past, have any other sizes.
    if parts.iter().any(|part| part.numel() > 0) {
        parts.retain(|part| part.numel() > 0);
    }
    Ok(if let [only] = parts[..] { only.clone() } else { Tensor::cat(&parts, axis)? })
}

fn tile(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let repeats = sizes(&call.read_ints(1)?)?;
    ensure!(repeats.len() == x.ndim(), "it has {} repeats for the shape {:?}", repeats.len(), x.shape());
    Ok(x.repeat(repeats)?)
}

fn slice(call: &Call<'_>) -> Result<Tensor> {
    let mut x = call.input(0)?.clone();
    let starts = call.input_or_attribute(1, "starts")?.context("the starts are missing")?;
    let ends = call.input_or_attribute(2, "ends")?.context("the ends are missing")?;
    let count = starts.len();
    let given_axes = call.input_or_attribute(3, "axes")?.unwrap_or_else(|| (0..count as i64).collect());
    let steps = call.input_or_attribute(4, "steps")?.unwrap_or_else(|| vec![1; count]);
    ensure!(
        [ends.len(), given_axes.len(), steps.len()] == [count; 3],
        "its starts, ends, axes and steps differ in number"
    );
    for (index, axis) in axes(&given_axes, x.ndim())?.into_iter().enumerate() {
        x = slice_axis(&x, axis, starts[index], ends[index], steps[index])?;
    }
    Ok(x)
}

/// Python's `x[start:end:step]`: bounds count from the end if they are negative, and are then clipped.
fn slice_axis(x: &Tensor, axis: usize, start: i64, end: i64, step: i64) -> Result<Tensor> {
    ensure!(step != 0, "a step is 0");
    let size = x.shape()[axis] as i64;
    if size == 0 {
        return Ok(x.clone());
    }
    let from_start = |bound: i64| if bound < 0 { bound + size } else { bound };
    // cltensor takes a range in ascending order, and walks it from its end if the step is negative.
    let range = match step {
        1.. => from_start(start).clamp(0, size)..from_start(end).clamp(0, size),
        // As in ONNX Runtime, the largest integer means "no end" in either direction.
        _ if end == i64::MAX || end == i64::from(i32::MAX) => 0..from_start(start).clamp(0, size - 1) + 1,
        _ => from_start(end).clamp(-1, size - 1) + 1..from_start(start).clamp(0, size - 1) + 1,
    };
    let mut entries = vec![cltensor::Slice::from(..); axis];
    entries
        .push(cltensor::Slice::from(range.start as usize..range.end as usize).step(step.clamp(-size, size) as isize));
    Ok(x.slice(entries)?)
}

fn split(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let axis = axis(call.int("axis", 0)?, x.ndim())?;
    let count = call.node.outputs.len();
    let parts = match call.input_or_attribute(1, "split")?.filter(|split| !split.is_empty()) {
        Some(split) => sizes(&split)?,
        None => {
            let size = x.shape()[axis];
            ensure!(call.int("num_outputs", count as i64)? == count as i64, "num_outputs is not its number of outputs");
            ensure!(call.opset() >= 18 || size % count == 0, "the size {size} does not split evenly in {count}");
            let part = size.div_ceil(count);
            (0..count).map(|index| part.min(size.saturating_sub(index * part))).collect()
        }
    };
    ensure!(parts.len() == count, "it has {} sizes and {count} outputs", parts.len());
    Ok(x.split(parts, axis)?)
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

fn pad(call: &Call<'_>) -> Result<Tensor> {
    let mut x = call.input(0)?.clone();
    let pads = call.input_or_attribute(1, "pads")?.context("the pads are missing")?;
    let padded = if call.has(3) { axes(&call.read_ints(3)?, x.ndim())? } else { (0..x.ndim()).collect() };
    ensure!(pads.len() == 2 * padded.len(), "it has {} pads for {} axes", pads.len(), padded.len());
    ensure!(pads.iter().all(|pad| pad.unsigned_abs() < 1 << 60), "the pads {pads:?} are too large");
    let mut amounts = vec![[0; 2]; x.ndim()];
    for (index, &axis) in padded.iter().enumerate() {
        amounts[axis] = [pads[index] as isize, pads[padded.len() + index] as isize];
    }
    if pads.iter().all(|&pad| pad == 0) {
        return Ok(x);
    }

    let modes = [("constant", Mode::Constant), ("reflect", Mode::Reflect), ("edge", Mode::Edge), ("wrap", Mode::Wrap)];
    let mode = call.choice("mode", &modes)?;
    let edge = match mode {
        Mode::Constant => return pad_constant(call, &x, &amounts),
        Mode::Reflect => Edge::Reflect,
        Mode::Edge => Edge::Replicate,
        Mode::Wrap => Edge::Circular,
    };
    // A negative pad crops, and it is what remains that is reflected or repeated.
    if pads.iter().any(|&pad| pad < 0) {
        x = x.pad_with(
            &amounts.iter().map(|pair| pair.map(|pad| pad.min(0))).collect::<Vec<_>>(),
            Edge::Constant(0.into()),
        )?;
        amounts.iter_mut().for_each(|pair| *pair = pair.map(|pad| pad.max(0)));
    }
    for (axis, pair) in amounts.iter_mut().enumerate() {
        let size = x.shape()[axis] as isize;
        if mode != Mode::Edge && size > 0 && pair[0].max(pair[1]) >= size {
            x = pad_periodic(&x, axis, std::mem::take(pair), mode)?;
        }
    }
    Ok(x.pad_with(&amounts, edge)?)
}

fn pad_constant(call: &Call<'_>, x: &Tensor, amounts: &[[isize; 2]]) -> Result<Tensor> {
    // A crop may take more than the tensor has, and then takes some of the other end's padding.
    let amounts = &amounts.iter().zip(x.shape()).map(|(&pair, &size)| within(pair, size as isize)).collect::<Vec<_>>();
    let has_input = call.has(2) && call.peek(2)?.numel() > 0;
    if has_input && call.on_host(2).is_none() {
        // Reading the value would wait for the device.
        let is_inside =
            Tensor::ones(x.shape(), DType::Bool, x.device())?.pad_with(amounts, Edge::Constant(false.into()))?;
        return Ok(is_inside.where_cond(x.pad_with(amounts, Edge::Constant(0.into()))?, call.input(2)?.reshape([])?)?);
    }
    let value: Scalar = if has_input { call.read_scalar(2)? } else { call.float("value", 0.0)?.into() };
    Ok(x.pad_with(amounts, Edge::Constant(value))?)
}

/// Pads with the same effect, of which neither crops more than `size`.
fn within([before, after]: [isize; 2], size: isize) -> [isize; 2] {
    let excess = |pad: isize| (pad + size).min(0);
    let moved = excess(before) - excess(after);
    [before - moved, after + moved]
}

/// Padding that is longer than its axis, which `pad_with` refuses. It repeats, as in NumPy.
fn pad_periodic(x: &Tensor, axis: usize, [before, after]: [isize; 2], mode: Mode) -> Result<Tensor> {
    let size = x.shape()[axis] as i64;
    let positions = Tensor::arange(-before as i64, size + after as i64, 1, DType::I64, x.device())?;
    let period = if mode == Mode::Wrap { size } else { (2 * size - 2).max(1) };
    let mut index = positions.remainder(period)?;
    if mode == Mode::Reflect {
        index = index.minimum(index.try_neg()?.try_add(period)?)?;
    }
    Ok(x.index_select(axis, &index)?)
}

fn center_crop_pad(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let targets = sizes(&call.read_ints(1)?)?;
    let resized = call.ints("axes")?.map_or_else(|| Ok((0..x.ndim()).collect()), |given| axes(given, x.ndim()))?;
    ensure!(targets.len() == resized.len(), "it has {} sizes for {} axes", targets.len(), resized.len());
    let mut amounts = vec![[0; 2]; x.ndim()];
    for (axis, target) in resized.into_iter().zip(targets) {
        let growth = target as isize - x.shape()[axis] as isize;
        amounts[axis] = [growth / 2, growth - growth / 2];
    }
    Ok(x.pad_with(&amounts, Edge::Constant(0.into()))?)
}
