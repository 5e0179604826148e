//! Writing by indices. Whatever the route, only its last launch touches the table, so a failure changes nothing.

use super::indices::paired;
use super::scatter_add::add_list;
use super::vjp::Vjp;
use super::vjp::{InputGradients, Spec};
use super::{Indices, Tensor, gather};
use crate::Result;
use crate::layout::Shape;
use crate::plan::Plan;

/// Copies or adds a list, which broadcasts to the shape of the picks, to the places that those are known to have.
pub(crate) fn scatter(table: &mut Tensor, mut picks: Indices, list: Tensor, adds: bool) -> Result<()> {
    if picks.shape.contains(&0) {
        return Ok(());
    }
    let is_tracked = table.is_tracked() || list.is_tracked();
    let rule = is_tracked.then(|| scattering_rule(table.shape().into(), picks.clone(), list.spec(), adds));
    table.overwrite(list, rule, |table, mut list| {
        table.open_for_writing([&mut list, &mut picks.index])?;
        match picks.in_storage_of(table) {
            Some((storage, positions)) => write_list(
                &storage,
                &positions,
                &list.expand_unchecked(&picks.shape).reshape_unchecked(&positions.shape),
                adds,
            ),
            None => write_list(table, &picks, &list, adds),
        }
    })
}

/// Copies a vector to row-major positions of a table of any shape.
pub(crate) fn scatter_to_positions(table: &mut Tensor, positions: Tensor, list: Tensor) -> Result<()> {
    if positions.numel() == 0 {
        return Ok(());
    }
    let size = table.numel();
    let shape = positions.shape().into();
    let mut picks = Indices { axis: 0, size, shape, index: positions, slices: true };
    let is_tracked = table.is_tracked() || list.is_tracked();
    let rule = is_tracked.then(|| scattering_rule([size][..].into(), picks.clone(), list.spec(), false));
    table.overwrite(list, rule, |table, mut list| {
        table.open_for_writing([&mut list, &mut picks.index])?;
        as_shape(table, &[size], |flat| write_list(flat, &picks, &list, false))
    })
}

/// The picks are from the table in the shape `picked`. As in PyTorch, every copy to a repeated index gets a gradient.
fn scattering_rule(picked: Shape, picks: Indices, list: Spec, adds: bool) -> impl Vjp<Tensor> {
    move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
        let table = gradient.spec();
        let mut rest = gradient.reshape_unchecked(&picked);
        drop(gradient);
        inputs.add(1, || gather(&rest, &picks)?.sum_to(&list))?;
        inputs.add(0, || {
            if !adds {
                let zero = Tensor::zeros_unchecked(&[], table.dtype, rest.device());
                scatter(&mut rest, picks.clone(), zero, false)?;
            }
            Ok(rest.reshape_unchecked(&table.shape))
        })
    }
}

/// The table is open for writing.
fn write_list(table: &Tensor, picks: &Indices, list: &Tensor, adds: bool) -> Result<()> {
    let index = picks.folded_index();
    let list = list.expand_unchecked(&picks.shape).reshape_unchecked(&picks.list_shape());
    as_shape(&table.with_layout(picks.reached(table.layout())), &picks.table_shape(), |table| match adds {
        true => add_list(table, &index, &list),
        false => table.backend().run(&Plan::Scatter(paired(table, &index, &list)?)),
    })
}

/// Lets `write` change a tensor in another shape: in place if its strides allow, and otherwise by way of a copy.
fn as_shape(open: &Tensor, shape: &[usize], write: impl FnOnce(&Tensor) -> Result<()>) -> Result<()> {
    let in_place = open.layout().reshape(shape).is_some();
    let reshaped = open.reshape_unchecked(shape);
    write(&reshaped)?;
    if in_place { Ok(()) } else { reshaped.reshape_unchecked(open.shape()).write_into(open.stored()?) }
}
