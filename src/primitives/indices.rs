//! The geometry that gathers and scatters share.
//!
//! The *table* is the tensor that is indexed, and the *list* holds the elements that are gathered from it or scattered
//! to it. A plan sees both as three axes, `[outer, axis, inner]`: see [`Indexed`].

use super::Tensor;
use crate::layout::{Layout, Shape, around_axis};
use crate::plan::Indexed;
use crate::{DType, Result};

/// Gathering or scattering by positions in a table's node is chosen if the table is this many times the size of the
/// list.
const MIN_TABLE_TO_LIST_RATIO: usize = 4;

/// An integer tensor that indexes one axis of a table. Its values are known to be in range.
#[derive(Clone)]
pub(crate) struct Indices {
    pub axis: usize,
    /// The table's size along that axis.
    pub size: usize,
    /// The shape of the list, which has as many axes as the table. A table with no axes passes as a vector of one.
    pub shape: Shape,
    pub index: Tensor,
    /// Whether `index` is a vector that picks whole slices, as in `index_select`. Otherwise it has the list's shape, as
    /// in `gather`.
    pub slices: bool,
}

impl Indices {
    /// Each element of the vector `index` is a position in the vector `table`.
    pub fn of_positions(table: &Tensor, index: Tensor) -> Indices {
        let &[size] = table.shape() else { unreachable!("positions pick from a vector") };
        Indices { axis: 0, size, shape: index.shape().into(), index, slices: true }
    }

    /// The list's shape as three axes.
    pub(super) fn list_shape(&self) -> [usize; 3] {
        around_axis(&self.shape, self.axis)
    }

    /// The table's shape as three axes.
    pub(super) fn table_shape(&self) -> [usize; 3] {
        let [outer, _, inner] = self.list_shape();
        [outer, self.size, inner]
    }

    /// The index as three axes, not yet broadcast to the list.
    pub(super) fn folded_index(&self) -> Tensor {
        let [outer, count, inner] = self.list_shape();
        self.index.reshape_unchecked(&if self.slices { [1, count, 1] } else { [outer, count, inner] })
    }

    /// The part of a table that the index can reach. On the other axes, the list may be smaller than the table.
    pub(super) fn reachable_part(&self, table: &Layout) -> Layout {
        let mut part = table.clone();
        for (axis, (size, &list_size)) in part.shape.iter_mut().zip(&self.shape).enumerate() {
            if axis != self.axis {
                *size = list_size;
            }
        }
        part
    }

    /// The table's whole node as a vector, and these indices as positions in it, if that is the cheaper route.
    ///
    /// It is for a large table whose strides do not fold into three axes, and which would have to be copied.
    pub(super) fn as_positions_in_node(&self, table: &Tensor) -> Option<(Tensor, Indices)> {
        let part = self.reachable_part(table.layout());
        let list_length: usize = self.shape.iter().product();
        if MIN_TABLE_TO_LIST_RATIO * list_length > part.numel() || part.reshape(&self.table_shape()).is_some() {
            return None;
        }
        // Each position is the start of its line along the axis, plus the index times that axis's stride.
        let mut line_starts = Layout { shape: self.shape.clone(), ..part };
        let stride = std::mem::take(&mut line_starts.strides[self.axis]) as i64;
        let mut index_shape = self.shape.clone();
        if self.slices {
            index_shape.fill(1);
            index_shape[self.axis] = self.index.numel();
        }
        let size = table.view.node.numel();
        let starts = Tensor::positions(&[size], table.device()).with_layout(line_starts);
        let distances = self.index.reshape_unchecked(&index_shape).cast(DType::I64).mul_unchecked(stride);
        let positions = starts.add_unchecked(&distances).reshape_unchecked(&[list_length]);
        let whole_node = table.with_layout(Layout::contiguous(&[size]));
        let indices = Indices::of_positions(&whole_node, positions);
        Some((whole_node, indices))
    }
}

/// Evaluates the operands of a scatter, which have three axes already.
pub(super) fn scatter_operands<'a>(table: &'a Tensor, index: &'a Tensor, list: &'a Tensor) -> Result<Indexed<'a>> {
    Ok(Indexed { table: table.stored()?, index: index.stored_as(list.shape())?, list: list.stored()? })
}
