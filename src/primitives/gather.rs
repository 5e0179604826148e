//! Reading by indices: `gather`, `index_select` and `embedding`.

use super::vjp::{InputGradients, Spec, Vjp};
use super::{Indices, Tensor, scatter};
use crate::Result;
use crate::layout::Layout;
use crate::plan::{Indexed, Plan, Strided};

/// The elements of a table that the indices pick.
pub(crate) fn gather(table: &Tensor, indices: &Indices) -> Result<Tensor> {
    let list = forward(table, indices)?.with_bounds(table.bounds());
    Ok(list.with_vjp(&[table.track()], |_| gather_vjp(table.spec(), indices.clone())))
}

/// A scatter-add, straight into the gradient that the table has accumulated.
pub(super) fn gather_vjp(table: Spec, indices: Indices) -> impl Vjp<Tensor> {
    move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
        let sum = inputs.accumulator(0).sum_mut(|| table.zeros(gradient.device()));
        scatter(sum, indices.clone(), gradient, true)
    }
}

fn forward(table: &Tensor, indices: &Indices) -> Result<Tensor> {
    if let Some((whole_node, positions)) = indices.as_positions_in_node(table) {
        return Ok(forward(&whole_node, &positions)?.reshape_unchecked(&indices.shape));
    }
    Tensor::produce(&indices.shape, table.dtype(), table.device(), |buffer| {
        let table = table.with_layout(indices.reachable_part(table.layout())).reshape_unchecked(&indices.table_shape());
        let index = indices.folded_index();
        let shape = indices.list_shape();
        let list = Strided { buffer, dtype: table.dtype(), layout: Layout::contiguous(&shape) };
        table.backend().run(&Plan::Gather(Indexed { table: table.stored()?, index: index.stored_as(&shape)?, list }))
    })
}
