//! The checks that gathers and scatters make of a tensor of indices.

use crate::dtype::Kind;
use crate::error::{Result, bail};
use crate::layout::{Layout, around_axis, check_shape};
use crate::primitives::Indices;
use crate::{Axis, DType, Tensor};

/// Each element of a vector picks a slice across the axis.
pub(crate) fn picks_of_slices(op: &'static str, table: &Tensor, axis: Axis, index: &Tensor) -> Result<Indices> {
    let mut picks = picks_along(op, table, axis, index, true)?;
    if index.ndim() > 1 {
        let given = index.shape();
        bail!(Shape, op, "the index must be a vector, but its shape is {given:?}; flatten it first");
    }
    picks.shape = table.shape().into();
    match picks.shape.get_mut(picks.axis) {
        Some(size) => *size = index.numel(),
        None if index.numel() == 1 => {}
        None => bail!(Shape, op, "a tensor with no axes takes one index, not {}", index.numel()),
    }
    check_shape(op, &picks.shape)?;
    Ok(picks)
}

/// Each element of the index picks one element, from its own line along the axis.
pub(super) fn picks_of_elements(op: &'static str, table: &Tensor, axis: Axis, index: &Tensor) -> Result<Indices> {
    let picks = picks_along(op, table, axis, index, false)?;
    let given = index.shape();
    let shape = table.shape();
    let axis = picks.axis;
    if given.len().max(1) != shape.len().max(1) {
        bail!(Shape, op, "the index {given:?} must have as many axes as the tensor {shape:?}");
    }
    if let Some(other) = (0..given.len()).find(|&other| other != axis && given[other] > shape[other]) {
        bail!(Shape, op, "the index {given:?} is larger than the tensor {shape:?} along axis {other}");
    }
    Ok(picks)
}

pub(super) fn picks_along(
    op: &'static str,
    table: &Tensor,
    axis: Axis,
    index: &Tensor,
    slices: bool,
) -> Result<Indices> {
    let axis = axis.among(op, table.shape(), table.ndim().max(1))?;
    table.same_device(op, index)?;
    if index.dtype() == DType::Bool {
        bail!(
            DType,
            op,
            "the index must have an integer dtype, not bool; for a mask use masked_select, masked_fill or masked_scatter_, or turn it into indices with nonzero"
        );
    }
    if !index.dtype().is_integer() {
        bail!(DType, op, "the index must have an integer dtype, not {}; convert it with to_dtype", index.dtype());
    }
    let size = around_axis(table.shape(), axis)[1];
    Ok(Indices { axis, size, shape: index.shape().into(), index: index.clone(), slices })
}

/// Refuses an index that is out of range.
pub(crate) fn check_range(op: &'static str, picks: &Indices) -> Result<()> {
    let Indices { axis, size, index, .. } = picks;
    let Some(wrong) = out_of_range(index, *size)? else { return Ok(()) };
    let hint = if wrong < 0 { "; a tensor of indices cannot count from the end" } else { "" };
    bail!(Index, op, "index {wrong} is out of range for axis {axis}, of size {size}{hint}")
}

/// One of these integers that is not in `0..size`. It waits for the device, unless the dtype can hold none.
pub(crate) fn out_of_range(index: &Tensor, size: usize) -> Result<Option<i128>> {
    let possible = index.dtype().integer_range();
    if index.numel() == 0 || (*possible.start() == 0 && *possible.end() < size as i128) {
        return Ok(None);
    }
    index.eval()?;
    let distinct = index.viewed(|layout| {
        let shape = layout.axes().map(|(size, stride)| if stride == 0 { 1 } else { size }).collect();
        Layout { shape, ..layout }
    });
    // As u64, a negative index is larger than any size.
    let largest = distinct.cast(DType::U64).max(..)?.item::<u64>()?;
    let is_signed = index.dtype().kind() == Kind::Signed;
    Ok((largest >= size as u64).then(|| if is_signed { i128::from(largest as i64) } else { largest.into() }))
}

pub(crate) fn check_integers(op: &'static str, labels: &Tensor) -> Result<()> {
    if !labels.dtype().is_integer() {
        bail!(DType, op, "labels must have an integer dtype, not {}; convert them with to_dtype", labels.dtype());
    }
    Ok(())
}

pub(crate) fn check_labels(op: &'static str, labels: &Tensor, classes: usize) -> Result<()> {
    match out_of_range(labels, classes)? {
        Some(label) => bail!(Index, op, "the label {label} is out of range for {classes} classes"),
        None => Ok(()),
    }
}
