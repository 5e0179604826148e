//! Writing by a tensor of indices.

use super::Tensor;
use super::index::Picks;
use crate::args::Value;
use crate::error::{Result, bail};
use crate::layout::{Layout, around_axis};
use crate::plan::{Accumulate, Indexed, Plan, Sharing};
use crate::{Axis, DType, Operand, Order};

/// # Writing by indices
///
/// The source is a scalar, or a tensor of this tensor's dtype. Indices are checked first, as for
/// [`gather`](Self::gather), and after any error this tensor is unchanged. As with [`assign`](Self::assign), the write
/// is in place unless something else can see the storage.
///
/// Where an index repeats, a copy keeps any one of its values. A sum takes all of them, in the same order on every run,
/// and for f16 and bf16 in f32.
impl Tensor {
    /// The reverse of [`gather`](Self::gather): along axis 1 of a matrix, `self[i][index[i][j]] = source[i][j]`.
    ///
    /// The source may be larger than the index.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let labels = Tensor::from_vec(vec![2, 0], [2, 1], &Device::cpu())?;
    /// let mut one_hot = Tensor::zeros([2, 3], DType::U8, &Device::cpu())?;
    /// one_hot.scatter_(1, &labels, 1)?;
    /// assert_eq!(one_hot.to_vec::<u8>()?, [0, 0, 1, 1, 0, 0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn scatter_(&mut self, axis: impl Into<Axis>, index: &Tensor, source: impl Into<Operand>) -> Result<()> {
        self.write_picked(Picks::of_elements("scatter_", self, axis.into(), index)?, source.into(), false)
    }

    /// Like [`scatter_`](Self::scatter_), but adds.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let rolls = Tensor::from_vec(vec![1u8, 1, 0, 1], [4], &Device::cpu())?;
    /// let mut counts = Tensor::zeros([3], DType::I32, &Device::cpu())?;
    /// counts.scatter_add_(0, &rolls, 1)?;
    /// assert_eq!(counts.to_vec::<i32>()?, [1, 3, 0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn scatter_add_(&mut self, axis: impl Into<Axis>, index: &Tensor, source: impl Into<Operand>) -> Result<()> {
        self.write_picked(Picks::of_elements("scatter_add_", self, axis.into(), index)?, source.into(), true)
    }

    /// The reverse of [`index_select`](Self::index_select): slice `j` of the source goes to position `index[j]`.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let mut x = Tensor::zeros([3, 2], DType::I32, &Device::cpu())?;
    /// let row = Tensor::from_vec(vec![7, 8], [1, 2], &Device::cpu())?;
    /// x.index_copy_(0, &Tensor::from_vec(vec![1], [1], &Device::cpu())?, row)?;
    /// assert_eq!(x.to_vec::<i32>()?, [0, 0, 7, 8, 0, 0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn index_copy_(&mut self, axis: impl Into<Axis>, index: &Tensor, source: impl Into<Operand>) -> Result<()> {
        self.write_picked(Picks::of_slices("index_copy_", self, axis.into(), index)?, source.into(), false)
    }

    /// Like [`index_copy_`](Self::index_copy_), but adds. It stays quick however many indices are equal.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let points = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [3, 2], &Device::cpu())?;
    /// let clusters = Tensor::from_vec(vec![1, 0, 1], [3], &Device::cpu())?;
    /// let mut sums = Tensor::zeros([2, 2], DType::F32, &Device::cpu())?;
    /// sums.index_add_(0, &clusters, &points)?;
    /// assert_eq!(sums.to_vec::<f32>()?, [3.0, 4.0, 6.0, 8.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn index_add_(&mut self, axis: impl Into<Axis>, index: &Tensor, source: impl Into<Operand>) -> Result<()> {
        self.write_picked(Picks::of_slices("index_add_", self, axis.into(), index)?, source.into(), true)
    }

    pub(super) fn check_source(&self, op: &'static str, source: &Tensor) -> Result<()> {
        self.same_device(op, source)?;
        let (from, to) = (source.dtype(), self.dtype());
        if from != to {
            bail!(DType, op, "the source is {from}, but the tensor is {to}; convert one with to_dtype");
        }
        Ok(())
    }

    fn write_picked(&mut self, picks: Picks, source: Operand, adds: bool) -> Result<()> {
        let list = self.list_to_write(&picks, source)?;
        picks.check_range()?;
        self.write_in_range(picks, list, adds)
    }

    /// The source in the list's shape, or with no axes if it is one value for all.
    fn list_to_write(&self, picks: &Picks, source: Operand) -> Result<Tensor> {
        let (op, needed) = (picks.op, &picks.shape[..]);
        let source = match source.0 {
            Value::Scalar(scalar) => return Tensor::filled(op, &[], scalar, self.dtype(), self.device()),
            Value::Tensor(source) => source,
        };
        self.check_source(op, &source)?;
        let given = source.shape();
        if given.is_empty() || given == needed {
            return Ok(source);
        }
        if picks.slices {
            bail!(
                Shape,
                op,
                "the source has the shape {given:?}, but these indices along axis {} need {needed:?}",
                picks.axis
            );
        }
        if given.len() != needed.len().max(1)
            || given.iter().zip(needed.iter().chain(&[1])).any(|(given, needed)| given < needed)
        {
            bail!(Shape, op, "the source {given:?} must have the axes of the index {needed:?}, and be no smaller");
        }
        let strides = source.layout().strides[..needed.len()].into();
        Ok(source.with_layout(Layout { shape: needed.into(), strides, offset: source.layout().offset }))
    }

    /// Whatever the route, only its last launch touches this tensor, so a failure changes nothing.
    pub(super) fn write_in_range(&mut self, mut picks: Picks, mut list: Tensor, adds: bool) -> Result<()> {
        if picks.shape.contains(&0) {
            return Ok(());
        }
        self.open_for_writing([&mut list, &mut picks.index])?;
        match picks.in_storage_of(self)? {
            Some((storage, positions)) => storage.write_list(&positions, &list.broadcast(&picks.shape).flatten(), adds),
            None => self.write_list(&picks, &list, adds),
        }
    }

    /// This tensor is open for writing.
    fn write_list(&self, picks: &Picks, list: &Tensor, adds: bool) -> Result<()> {
        let part = self.with_layout(picks.reached(self.layout()));
        let in_place = part.layout().reshape(&picks.table_shape()).is_some();
        let (table, index, shape) = (part.reshaped(&picks.table_shape()), picks.folded_index(), picks.list_shape());
        let list = list.broadcast(&picks.shape).reshaped(&shape);
        if adds {
            table.add_list(&index, &list)?;
        } else {
            self.backend().run(&Plan::Scatter(table.paired(&index, &list)?))?;
        }
        if in_place { Ok(()) } else { table.reshaped(part.shape()).write_into(part.stored()?) }
    }

    fn paired<'a>(&'a self, index: &'a Tensor, list: &'a Tensor) -> Result<Indexed<'a>> {
        Ok(Indexed { table: self.stored()?, index: index.stored_as(list.shape())?, list: list.stored()? })
    }

    /// Adds to this table, which has the three axes of [`Indexed`] and is open for writing.
    fn add_list(&self, index: &Tensor, list: &Tensor) -> Result<()> {
        let run = |table: &Tensor, index: &Tensor, sharing: Sharing<'_>| {
            self.backend().run(&Plan::Accumulate(Accumulate { operands: table.paired(index, list)?, sharing }))
        };
        let (dtype, shape) = (self.dtype(), around_axis(self.shape(), 1));
        let total = if dtype.is_float() { dtype.computed_in() } else { dtype };
        let width = self.backend().work_items_to_fill();
        match parts_for_adding(shape, list.shape()[1], total != dtype, width) {
            Some(1) if total == dtype => run(self, index, Sharing::Parts(1)),
            Some(parts) => {
                let copies = Tensor::zeros([parts, shape[0], shape[1], shape[2]], total, self.device())?;
                run(&copies.select(0, 0)?, index, Sharing::Parts(parts))?;
                self.cast(total).try_add(copies.sum(0)?.cast(total))?.cast(dtype).dense()?.write_into(self.stored()?)
            }
            None => {
                let keys = if u32::try_from(shape[1]).is_ok() { index.cast(DType::U32) } else { index.clone() };
                let (sorted, order) = keys.sort(1, Order::Ascending)?;
                run(self, &sorted, Sharing::Sorted { order: order.stored()?.buffer })
            }
        }
    }
}

/// Into how many parts to deal `count` additions along each line of a table, or `None` to sort them instead.
///
/// Each part has its own copy of the table, so together they are kept no larger than the list. `needs_copy` says that
/// the table is too narrow to add in. `gpu_items` is as `Backend::work_items_to_fill` gives it.
fn parts_for_adding(
    [outer, size, inner]: [usize; 3],
    count: usize,
    needs_copy: bool,
    gpu_items: Option<usize>,
) -> Option<usize> {
    /// Steps that are too few to be worth sharing out on a GPU and on a CPU, and too many for one work-item of a GPU.
    const GPU_STEPS: usize = 32;
    const CPU_STEPS: usize = 4096;
    const LONG_WALK: usize = 512;
    if needs_copy && size > 4 * count.max(GPU_STEPS) {
        return None;
    }
    let Some(items) = gpu_items else { return Some((count / CPU_STEPS.max(16 * size)).max(1)) };
    // Beyond what fills the device, parts only keep walks short.
    let (lines, wanted) = (outer * inner, (items / (outer * inner)).max(count / LONG_WALK));
    let parts = wanted.min(count / GPU_STEPS.max(size)).max(1);
    (count / parts <= 2 * LONG_WALK || lines * parts >= items).then_some(parts)
}
