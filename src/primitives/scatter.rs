//! Writing by indices. Whatever the route, only its last launch touches the table, so a failure changes nothing.

use super::accumulate::add_list;
use super::picks::paired;
use super::{Picks, Tensor};
use crate::Result;
use crate::plan::Plan;

/// Copies or adds a list, which broadcasts to the shape of the picks, to the places that those are known to have.
pub(crate) fn scatter(table: &mut Tensor, mut picks: Picks, mut list: Tensor, adds: bool) -> Result<()> {
    if picks.shape.contains(&0) {
        return Ok(());
    }
    table.open_for_writing([&mut list, &mut picks.index])?;
    match picks.in_storage_of(table) {
        Some((storage, positions)) => {
            write_list(&storage, &positions, &list.broadcast(&picks.shape).reshaped(&positions.shape), adds)
        }
        None => write_list(table, &picks, &list, adds),
    }
}

/// Copies a vector to row-major positions of a table of any shape.
pub(crate) fn scatter_to_positions(table: &mut Tensor, mut positions: Tensor, mut list: Tensor) -> Result<()> {
    if positions.numel() == 0 {
        return Ok(());
    }
    table.open_for_writing([&mut list, &mut positions])?;
    as_shape(table, &[table.numel()], |flat| write_list(flat, &Picks::of_positions(flat, positions), &list, false))
}

/// The table is open for writing.
fn write_list(table: &Tensor, picks: &Picks, list: &Tensor, adds: bool) -> Result<()> {
    let (index, list) = (picks.folded_index(), list.broadcast(&picks.shape).reshaped(&picks.list_shape()));
    as_shape(&table.with_layout(picks.reached(table.layout())), &picks.table_shape(), |table| match adds {
        true => add_list(table, &index, &list),
        false => table.backend().run(&Plan::Scatter(paired(table, &index, &list)?)),
    })
}

/// Lets `write` change a tensor in another shape: in place if its strides allow, and otherwise by way of a copy.
fn as_shape(open: &Tensor, shape: &[usize], write: impl FnOnce(&Tensor) -> Result<()>) -> Result<()> {
    let (in_place, reshaped) = (open.layout().reshape(shape).is_some(), open.reshaped(shape));
    write(&reshaped)?;
    if in_place { Ok(()) } else { reshaped.reshaped(open.shape()).write_into(open.stored()?) }
}
