//! Writing by indices: `scatter_`, `index_copy_` and their adding twins.
//!
//! On every route, only the last launch touches the table, so a failure changes nothing.

use super::indices::scatter_operands;
use super::scatter_add::scatter_add;
use super::vjp::{InputGradients, Spec, Vjp};
use super::{Indices, Tensor, gather};
use crate::Result;
use crate::layout::Shape;
use crate::plan::Plan;

/// Copies a list to the places that the indices pick, or `adds` it to them. The list broadcasts to `indices.shape`.
pub(crate) fn scatter(table: &mut Tensor, mut indices: Indices, list: Tensor, adds: bool) -> Result<()> {
    if indices.shape.contains(&0) {
        return Ok(());
    }
    let is_tracked = table.is_tracked() || list.is_tracked();
    let vjp = is_tracked.then(|| scatter_vjp(table.shape().into(), indices.clone(), list.spec(), adds));
    table.write_with_vjp(list, vjp, |table, mut list| {
        let bounds = table.prepare_for_write([&mut list, &mut indices.index])?;
        match indices.as_positions_in_node(table) {
            Some((whole_node, positions)) => {
                let flat_list = list.expand_unchecked(&indices.shape).reshape_unchecked(&positions.shape);
                write_list(&whole_node, &positions, &flat_list, adds)?;
            }
            None => write_list(table, &indices, &list, adds)?,
        }
        table.note_written_bounds(bounds, list.bounds().filter(|_| !adds));
        Ok(())
    })
}

/// Copies a vector to row-major positions of a table of any shape, as NumPy's `put` does.
pub(crate) fn scatter_to_positions(table: &mut Tensor, positions: Tensor, list: Tensor) -> Result<()> {
    if positions.numel() == 0 {
        return Ok(());
    }
    let size = table.numel();
    let shape = positions.shape().into();
    let mut indices = Indices { axis: 0, size, shape, index: positions, slices: true };
    let is_tracked = table.is_tracked() || list.is_tracked();
    let vjp = is_tracked.then(|| scatter_vjp(Shape::from_slice(&[size]), indices.clone(), list.spec(), false));
    table.write_with_vjp(list, vjp, |table, mut list| {
        let bounds = table.prepare_for_write([&mut list, &mut indices.index])?;
        write_reshaped(table, &[size], |flat| write_list(flat, &indices, &list, false))?;
        table.note_written_bounds(bounds, list.bounds());
        Ok(())
    })
}

/// The indices apply to the table in `indexed_shape`. As in PyTorch, every copy to a repeated index gets a gradient.
fn scatter_vjp(indexed_shape: Shape, indices: Indices, list: Spec, adds: bool) -> impl Vjp<Tensor> {
    move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
        let table = gradient.spec();
        let mut table_gradient = gradient.reshape_unchecked(&indexed_shape);
        // With no other handle, the zeros below are written in place.
        drop(gradient);
        inputs.add(1, || gather(&table_gradient, &indices)?.sum_to(&list))?;
        inputs.add(0, || {
            // The elements that were overwritten get no gradient.
            if !adds {
                let zero = Tensor::zeros_unchecked(&[], table.dtype, table_gradient.device());
                scatter(&mut table_gradient, indices.clone(), zero, false)?;
            }
            Ok(table_gradient.reshape_unchecked(&table.shape))
        })
    }
}

/// The table has been prepared for the write.
fn write_list(table: &Tensor, indices: &Indices, list: &Tensor, adds: bool) -> Result<()> {
    let index = indices.folded_index();
    let list = list.expand_unchecked(&indices.shape).reshape_unchecked(&indices.list_shape());
    let part = table.with_layout(indices.reachable_part(table.layout()));
    write_reshaped(&part, &indices.table_shape(), |table| {
        if adds {
            scatter_add(table, &index, &list)
        } else {
            table.backend().run(&Plan::Scatter(scatter_operands(table, &index, &list)?))
        }
    })
}

/// Lets `write` change a prepared table in another shape: in place if its strides allow, and otherwise through a copy.
fn write_reshaped(table: &Tensor, shape: &[usize], write: impl FnOnce(&Tensor) -> Result<()>) -> Result<()> {
    let is_view = table.layout().reshape(shape).is_some();
    let reshaped = table.reshape_unchecked(shape);
    write(&reshaped)?;
    if is_view {
        return Ok(());
    }
    reshaped.reshape_unchecked(table.shape()).write_into(table.stored()?)
}
