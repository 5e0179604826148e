//! Reading by indices.

use super::{Picks, Tensor};
use crate::Result;
use crate::layout::Layout;
use crate::plan::{Indexed, Plan, Strided};

/// The elements of a table that indices pick, which are known to be in range.
pub(crate) fn gather(table: &Tensor, picks: &Picks) -> Result<Tensor> {
    if let Some((storage, positions)) = picks.in_storage_of(table) {
        return Ok(gather(&storage, &positions)?.reshaped(&picks.shape));
    }
    Tensor::produce(&picks.shape, table.dtype(), table.device(), |buffer| {
        let table = table.with_layout(picks.reached(table.layout())).reshaped(&picks.table_shape());
        let (index, shape) = (picks.folded_index(), picks.list_shape());
        let list = Strided { buffer, dtype: table.dtype(), layout: Layout::contiguous(&shape) };
        table.backend().run(&Plan::Gather(Indexed { table: table.stored()?, index: index.stored_as(&shape)?, list }))
    })
}
