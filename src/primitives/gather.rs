//! Reading by indices.

use super::tape::Rule;
use super::totals::{Form, Inputs};
use super::{Picks, Tensor, scatter};
use crate::Result;
use crate::layout::Layout;
use crate::plan::{Indexed, Plan, Strided};

/// The elements of a table that indices pick, which are known to be in range.
pub(crate) fn gather(table: &Tensor, picks: &Picks) -> Result<Tensor> {
    Ok(read(table, picks)?.recorded(&[table.track()], |_| gathering_rule(table.form(), picks.clone())))
}

pub(super) fn gathering_rule(table: Form, picks: Picks) -> impl Rule {
    move |gradient: Tensor, inputs: &mut Inputs<'_>| {
        scatter(inputs.sum(0, &table, gradient.device()), picks.clone(), gradient, true)
    }
}

fn read(table: &Tensor, picks: &Picks) -> Result<Tensor> {
    if let Some((storage, positions)) = picks.in_storage_of(table) {
        return Ok(read(&storage, &positions)?.reshaped(&picks.shape));
    }
    Tensor::produce(&picks.shape, table.dtype(), table.device(), |buffer| {
        let table = table.with_layout(picks.reached(table.layout())).reshaped(&picks.table_shape());
        let index = picks.folded_index();
        let shape = picks.list_shape();
        let list = Strided { buffer, dtype: table.dtype(), layout: Layout::contiguous(&shape) };
        table.backend().run(&Plan::Gather(Indexed { table: table.stored()?, index: index.stored_as(&shape)?, list }))
    })
}
