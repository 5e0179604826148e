//! The checks of a tensor of indices or labels, before a gather or a scatter.

use crate::dtype::Kind;
use crate::error::{Result, bail};
use crate::layout::{Layout, around_axis, check_shape};
use crate::primitives::{Bounds, Indices};
use crate::{Axis, DType, Tensor};

/// Checks the shape of the index of `index_select` or its inverses: a vector, each element of which selects a whole
/// slice.
pub(crate) fn slice_indices(op: &'static str, table: &Tensor, axis: Axis, index: &Tensor) -> Result<Indices> {
    let mut indices = checked_indices(op, table, axis, index, true)?;
    if index.ndim() > 1 {
        let given = index.shape();
        bail!(Shape, op, "the index must be a vector, but its shape is {given:?}; flatten it first");
    }
    indices.shape = table.shape().into();
    match indices.shape.get_mut(indices.axis) {
        Some(size) => *size = index.numel(),
        None if index.numel() == 1 => {}
        None => bail!(Shape, op, "a tensor with no axes takes one index, not {}", index.numel()),
    }
    check_shape(op, &indices.shape)?;
    Ok(indices)
}

/// Checks the shape of the index of `gather` or `scatter_`, each element of which selects one element.
pub(super) fn element_indices(op: &'static str, table: &Tensor, axis: Axis, index: &Tensor) -> Result<Indices> {
    let indices = checked_indices(op, table, axis, index, false)?;
    let given = index.shape();
    let shape = table.shape();
    let axis = indices.axis;
    if given.len().max(1) != shape.len().max(1) {
        bail!(Shape, op, "the index {given:?} must have as many axes as the tensor {shape:?}");
    }
    if let Some(other) = (0..given.len()).find(|&other| other != axis && given[other] > shape[other]) {
        bail!(Shape, op, "the index {given:?} is larger than the tensor {shape:?} along axis {other}");
    }
    Ok(indices)
}

/// Checks the axis, and the index's device and dtype. Its values are left to `check_range`.
pub(super) fn checked_indices(
    op: &'static str,
    table: &Tensor,
    axis: Axis,
    index: &Tensor,
    slices: bool,
) -> Result<Indices> {
    let axis = axis.resolve_allowing_scalar(op, table.shape())?;
    table.same_device(op, index)?;
    if index.dtype() == DType::Bool {
        bail!(
            DType,
            op,
            "the index must have an integer dtype, not bool; for a mask use masked_select, \
             masked_fill or masked_scatter_, or turn it into indices with nonzero"
        );
    }
    if !index.dtype().is_integer() {
        bail!(DType, op, "the index must have an integer dtype, not {}; convert it with to_dtype", index.dtype());
    }
    let size = around_axis(table.shape(), axis)[1];
    Ok(Indices { axis, size, shape: index.shape().into(), index: index.clone(), slices })
}

/// Refuses an index that is out of range.
pub(crate) fn check_range(op: &'static str, indices: &Indices) -> Result<()> {
    let Indices { axis, size, index, .. } = indices;
    let Some(wrong) = find_out_of_range(index, *size)? else { return Ok(()) };
    let hint = if wrong < 0 { "; a tensor of indices cannot count from the end" } else { "" };
    bail!(Index, op, "index {wrong} is out of range for axis {axis}, of size {size}{hint}")
}

/// An index that is not in `0..size`, if there is one: a negative one, or else the largest. It waits for the device,
/// unless the index's bounds are in range.
pub(crate) fn find_out_of_range(index: &Tensor, size: usize) -> Result<Option<i128>> {
    if index.numel() == 0 || index.has_bounds(|bounds| bounds.are_below(size)) {
        return Ok(None);
    }
    index.eval()?;
    // A broadcast axis repeats the same indices, so one of its slices is enough.
    let distinct = index.viewed(|layout| {
        let shape = layout.axes().map(|(size, stride)| if stride == 0 { 1 } else { size }).collect();
        Layout { shape, ..layout }
    });
    // As u64, a negative index is larger than any size.
    let largest = distinct.cast(DType::U64).max(..)?.item::<u64>()?;
    let is_signed = index.dtype().kind() == Kind::Signed;
    let extreme = if is_signed { i128::from(largest as i64) } else { largest.into() };
    if extreme >= 0 {
        index.learn_bounds(Bounds::between(0, extreme));
    }
    Ok((largest >= size as u64).then_some(extreme))
}

pub(crate) fn check_label_dtype(op: &'static str, labels: &Tensor) -> Result<()> {
    if !labels.dtype().is_integer() {
        bail!(DType, op, "labels must have an integer dtype, not {}; convert them with to_dtype", labels.dtype());
    }
    Ok(())
}

pub(crate) fn check_label_range(op: &'static str, labels: &Tensor, classes: usize) -> Result<()> {
    match find_out_of_range(labels, classes)? {
        Some(label) => bail!(Index, op, "the label {label} is out of range for {classes} classes"),
        None => Ok(()),
    }
}
