//! Reading by a tensor of indices, and the checks that writing by one shares.

use super::Tensor;
use crate::dtype::Kind;
use crate::error::{Result, bail};
use crate::layout::{Layout, Shape, around_axis, check_shape};
use crate::plan::{Indexed, Plan, Strided};
use crate::{Axis, DType};

/// An index whose dtype and shape suit a table and one of its axes.
pub(super) struct Picks {
    pub op: &'static str,
    pub axis: usize,
    /// The size of that axis.
    pub size: usize,
    /// The shape of the list of elements that are picked.
    pub shape: Shape,
    pub index: Tensor,
    /// Whether the index is a vector that picks whole slices.
    pub slices: bool,
}

impl Picks {
    /// Each element of a vector picks a slice across the axis.
    pub fn of_slices(op: &'static str, table: &Tensor, axis: Axis, index: &Tensor) -> Result<Picks> {
        let mut picks = Picks::new(op, table, axis, index, true)?;
        if index.ndim() > 1 {
            let given = index.shape();
            bail!(Shape, op, "the index must be a vector, but its shape is {given:?}; flatten it first");
        }
        picks.shape = table.shape().into();
        match picks.shape.get_mut(picks.axis) {
            Some(size) => *size = index.numel(),
            None if index.numel() == 1 => {}
            None => bail!(Shape, op, "a tensor with no axes takes one index, not {}", index.numel()),
        }
        check_shape(op, &picks.shape)?;
        Ok(picks)
    }

    /// Each element of the index picks one element, from its own line along the axis.
    pub fn of_elements(op: &'static str, table: &Tensor, axis: Axis, index: &Tensor) -> Result<Picks> {
        let picks = Picks::new(op, table, axis, index, false)?;
        let (given, shape, axis) = (index.shape(), table.shape(), picks.axis);
        if given.len().max(1) != shape.len().max(1) {
            bail!(Shape, op, "the index {given:?} must have as many axes as the tensor {shape:?}");
        }
        if let Some(other) = (0..given.len()).find(|&other| other != axis && given[other] > shape[other]) {
            bail!(Shape, op, "the index {given:?} is larger than the tensor {shape:?} along axis {other}");
        }
        Ok(picks)
    }

    /// Each element of a vector is a row-major position in a table of `size` elements and any shape.
    pub fn of_positions(op: &'static str, size: usize, index: Tensor) -> Picks {
        Picks { op, axis: 0, size, shape: index.shape().into(), index, slices: true }
    }

    fn new(op: &'static str, table: &Tensor, axis: Axis, index: &Tensor, slices: bool) -> Result<Picks> {
        let axis = axis.among(op, table.shape(), table.ndim().max(1))?;
        table.same_device(op, index)?;
        if !index.dtype().is_integer() {
            bail!(DType, op, "the index must have an integer dtype, not {}; convert it with to_dtype", index.dtype());
        }
        let size = around_axis(table.shape(), axis)[1];
        Ok(Picks { op, axis, size, shape: index.shape().into(), index: index.clone(), slices })
    }

    /// Refuses an index that is out of range. It waits for the device, unless the dtype can hold no such index.
    pub fn check_range(&self) -> Result<()> {
        let Picks { op, axis, size, index, .. } = self;
        let possible = index.dtype().integer_range();
        if index.numel() == 0 || (*possible.start() == 0 && *possible.end() < *size as i128) {
            return Ok(());
        }
        index.eval()?;
        let mut distinct = index.layout().clone();
        for (size, _) in distinct.shape.iter_mut().zip(&index.layout().strides).filter(|(_, stride)| **stride == 0) {
            *size = 1;
        }
        // As u64, a negative index is larger than any size.
        let largest = index.with_layout(distinct).cast(DType::U64).max(..)?.item::<u64>()?;
        if largest < *size as u64 {
            return Ok(());
        }
        let signed = index.dtype().kind() == Kind::Signed;
        let wrong = if signed { i128::from(largest as i64) } else { largest.into() };
        let hint = if wrong < 0 { "; a tensor of indices cannot count from the end" } else { "" };
        bail!(Index, op, "index {wrong} is out of range for axis {axis}, of size {size}{hint}")
    }

    /// The list's shape as the three axes of [`Indexed`].
    pub fn list_shape(&self) -> [usize; 3] {
        around_axis(&self.shape, self.axis)
    }

    /// The same for the table.
    pub fn table_shape(&self) -> [usize; 3] {
        let [outer, _, inner] = self.list_shape();
        [outer, self.size, inner]
    }

    /// The lines of a table that the index reaches.
    pub fn reached(&self, table: &Layout) -> Layout {
        let mut part = table.clone();
        for (axis, (size, &reached)) in part.shape.iter_mut().zip(&self.shape).enumerate() {
            *size = if axis == self.axis { *size } else { reached };
        }
        part
    }

    /// A table whose axes do not fold into three would have to be copied. Where that costs more than the picking, this
    /// gives its whole storage as a vector, and the picks as positions in that.
    pub fn in_storage_of(&self, table: &Tensor) -> Result<Option<(Tensor, Picks)>> {
        let part = self.reached(table.layout());
        if 4 * self.shape.iter().product::<usize>() > part.numel() || part.reshape(&self.table_shape()).is_some() {
            return Ok(None);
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
        let positions = starts.try_add(self.index.reshaped(&along).cast(DType::I64).try_mul(step)?)?.flatten();
        Ok(Some((table.with_layout(Layout::contiguous(&[size])), Picks::of_positions(self.op, size, positions))))
    }

    /// The index along the three axes of [`Indexed`], not yet broadcast.
    pub fn folded_index(&self) -> Tensor {
        let [outer, count, inner] = self.list_shape();
        self.index.reshaped(&if self.slices { [1, count, 1] } else { [outer, count, inner] })
    }
}

/// # Indexing by tensors
///
/// An index has any integer dtype. One that is negative or past the end is an error from the call, which therefore
/// waits for the device.
impl Tensor {
    /// The slices along `axis` that a vector of indices picks, in its order.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let embeddings = Tensor::from_vec(vec![0.0f32, 0.5, 1.0, 1.5, 2.0, 2.5], [3, 2], &Device::cpu())?;
    /// let tokens = Tensor::from_vec(vec![2u32, 0], [2], &Device::cpu())?;
    /// assert_eq!(embeddings.index_select(0, &tokens)?.to_vec::<f32>()?, [2.0, 2.5, 0.0, 0.5]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn index_select(&self, axis: impl Into<Axis>, index: &Tensor) -> Result<Tensor> {
        self.pick(&Picks::of_slices("index_select", self, axis.into(), index)?)
    }

    /// One element for each of `index`: along axis 1 of a matrix, `result[i][j] = self[i][index[i][j]]`.
    ///
    /// The index has as many axes as this tensor, and is no larger along the others.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let scores = Tensor::from_vec(vec![10, 11, 12, 20, 21, 22], [2, 3], &Device::cpu())?;
    /// let labels = Tensor::from_vec(vec![2i64, 0], [2, 1], &Device::cpu())?;
    /// assert_eq!(scores.gather(1, &labels)?.to_vec::<i32>()?, [12, 20]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn gather(&self, axis: impl Into<Axis>, index: &Tensor) -> Result<Tensor> {
        self.pick(&Picks::of_elements("gather", self, axis.into(), index)?)
    }

    fn pick(&self, picks: &Picks) -> Result<Tensor> {
        picks.check_range()?;
        self.pick_in_range(picks)
    }

    /// The elements that an index picks, which is known to be in range.
    pub(super) fn pick_in_range(&self, picks: &Picks) -> Result<Tensor> {
        if let Some((storage, positions)) = picks.in_storage_of(self)? {
            return Ok(storage.pick_in_range(&positions)?.reshaped(&picks.shape));
        }
        Tensor::produce(&picks.shape, self.dtype(), self.device(), |buffer| {
            let table = self.with_layout(picks.reached(self.layout())).reshaped(&picks.table_shape());
            let (index, shape) = (picks.folded_index(), picks.list_shape());
            let list = Strided { buffer, dtype: self.dtype(), layout: Layout::contiguous(&shape) };
            let plan = Indexed { table: table.stored()?, index: index.stored_as(&shape)?, list };
            self.backend().run(&Plan::Gather(plan))
        })
    }

    /// A view in a shape that this tensor is known to broadcast to.
    pub(super) fn broadcast(&self, shape: &[usize]) -> Tensor {
        self.with_layout(self.layout().broadcast_to(shape))
    }

    /// `stored`, broadcast to a shape.
    pub(super) fn stored_as(&self, shape: &[usize]) -> Result<Strided<'_>> {
        Ok(Strided { layout: self.layout().broadcast_to(shape), ..self.stored()? })
    }
}
