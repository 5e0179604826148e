//! The geometry that reading and writing by indices share.

use super::Tensor;
use crate::layout::{Layout, Shape, around_axis};
use crate::plan::Indexed;
use crate::{DType, Result};

/// An index whose dtype and shape suit a table and one of its axes. The list has as many axes as the table.
#[derive(Clone)]
pub(crate) struct Indices {
    pub axis: usize,
    /// The size of that axis.
    pub size: usize,
    /// The shape of the list of elements that are picked.
    pub shape: Shape,
    pub index: Tensor,
    /// Whether the index is a vector that picks whole slices.
    pub slices: bool,
}

impl Indices {
    /// Each element of `index`, a vector, is a position in the vector `table`.
    pub fn of_positions(table: &Tensor, index: Tensor) -> Indices {
        let &[size] = table.shape() else { unreachable!("positions pick from a vector") };
        Indices { axis: 0, size, shape: index.shape().into(), index, slices: true }
    }

    /// The list's shape as the three axes of `Indexed`.
    pub(super) fn list_shape(&self) -> [usize; 3] {
        around_axis(&self.shape, self.axis)
    }

    /// The same for the table.
    pub(super) fn table_shape(&self) -> [usize; 3] {
        let [outer, _, inner] = self.list_shape();
        [outer, self.size, inner]
    }

    /// The lines of a table that the index reaches.
    pub(super) fn reached(&self, table: &Layout) -> Layout {
        let mut part = table.clone();
        for (axis, (size, &reached)) in part.shape.iter_mut().zip(&self.shape).enumerate() {
            *size = if axis == self.axis { *size } else { reached };
        }
        part
    }

    /// A table whose axes do not fold into three would have to be copied. Where that costs more than the picking, this
    /// gives its whole storage as a vector, and the picks as positions in that.
    pub(super) fn in_storage_of(&self, table: &Tensor) -> Option<(Tensor, Indices)> {
        let part = self.reached(table.layout());
        if 4 * self.shape.iter().product::<usize>() > part.numel() || part.reshape(&self.table_shape()).is_some() {
            return None;
        }
        let mut lines = Layout { shape: self.shape.clone(), ..part };
        let step = std::mem::take(&mut lines.strides[self.axis]) as i64;
        let mut along = self.shape.clone();
        if self.slices {
            along.fill(1);
            along[self.axis] = self.index.numel();
        }
        let size = table.view.node.numel();
        let starts = Tensor::positions(&[size], table.device()).with_layout(lines);
        let distances = self.index.reshape_unchecked(&along).cast(DType::I64).mul_unchecked(step);
        let positions = starts.add_unchecked(&distances).reshape_unchecked(&[starts.numel()]);
        let storage = table.with_layout(Layout::contiguous(&[size]));
        let picks = Indices::of_positions(&storage, positions);
        Some((storage, picks))
    }

    /// The index along the three axes of `Indexed`, not yet broadcast.
    pub(super) fn folded_index(&self) -> Tensor {
        let [outer, count, inner] = self.list_shape();
        self.index.reshape_unchecked(&if self.slices { [1, count, 1] } else { [outer, count, inner] })
    }
}

/// The operands of a write, which have the three axes of [`Indexed`].
pub(super) fn paired<'a>(table: &'a Tensor, index: &'a Tensor, list: &'a Tensor) -> Result<Indexed<'a>> {
    Ok(Indexed { table: table.stored()?, index: index.stored_as(list.shape())?, list: list.stored()? })
}
