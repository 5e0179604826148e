//! Reading by indices.

use super::vjp::Vjp;
use super::vjp::{InputGradients, Spec};
use super::{Indices, Tensor, scatter};
use crate::Result;
use crate::layout::Layout;
use crate::plan::{Indexed, Plan, Strided};

/// The elements of a table that indices pick, which are known to be in range.
pub(crate) fn gather(table: &Tensor, picks: &Indices) -> Result<Tensor> {
    Ok(read(table, picks)?.with_vjp(&[table.track()], |_| gathering_rule(table.spec(), picks.clone())))
}

pub(super) fn gathering_rule(table: Spec, picks: Indices) -> impl Vjp<Tensor> {
    move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
        scatter(inputs.accumulator(0).sum_mut(|| table.zeros(gradient.device())), picks.clone(), gradient, true)
    }
}

fn read(table: &Tensor, picks: &Indices) -> Result<Tensor> {
    if let Some((storage, positions)) = picks.in_storage_of(table) {
        return Ok(read(&storage, &positions)?.reshape_unchecked(&picks.shape));
    }
    Tensor::produce(&picks.shape, table.dtype(), table.device(), |buffer| {
        let table = table.with_layout(picks.reached(table.layout())).reshape_unchecked(&picks.table_shape());
        let index = picks.folded_index();
        let shape = picks.list_shape();
        let list = Strided { buffer, dtype: table.dtype(), layout: Layout::contiguous(&shape) };
        table.backend().run(&Plan::Gather(Indexed { table: table.stored()?, index: index.stored_as(&shape)?, list }))
    })
}
