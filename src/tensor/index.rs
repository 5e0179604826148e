//! Reading by a tensor of indices, and the checks that writing by one shares.

use super::Tensor;
use super::weight::Matrix;
use crate::dtype::Kind;
use crate::error::{Result, bail};
use crate::layout::{Layout, Shape, around_axis, broadcast_shapes, check_shape};
use crate::primitives::{Picks, gather};
use crate::{Axis, DType, Weight};

/// Each element of a vector picks a slice across the axis.
pub(super) fn picks_of_slices(op: &'static str, table: &Tensor, axis: Axis, index: &Tensor) -> Result<Picks> {
    let mut picks = picks_along(op, table, axis, index, true)?;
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
pub(super) fn picks_of_elements(op: &'static str, table: &Tensor, axis: Axis, index: &Tensor) -> Result<Picks> {
    let picks = picks_along(op, table, axis, index, false)?;
    let given = index.shape();
    let shape = table.shape();
    let axis = picks.axis;
    if given.len().max(1) != shape.len().max(1) {
        bail!(Shape, op, "the index {given:?} must have as many axes as the tensor {shape:?}");
    }
    if let Some(other) = (0..given.len()).find(|&other| other != axis && given[other] > shape[other]) {
        bail!(Shape, op, "the index {given:?} is larger than the tensor {shape:?} along axis {other}");
    }
    Ok(picks)
}

fn picks_along(op: &'static str, table: &Tensor, axis: Axis, index: &Tensor, slices: bool) -> Result<Picks> {
    let axis = axis.among(op, table.shape(), table.ndim().max(1))?;
    table.same_device(op, index)?;
    if index.dtype() == DType::Bool {
        bail!(
            DType,
            op,
            "the index must have an integer dtype, not bool; for a mask use masked_select, masked_fill or masked_scatter_, or turn it into indices with nonzero"
        );
    }
    if !index.dtype().is_integer() {
        bail!(DType, op, "the index must have an integer dtype, not {}; convert it with to_dtype", index.dtype());
    }
    let size = around_axis(table.shape(), axis)[1];
    Ok(Picks { axis, size, shape: index.shape().into(), index: index.clone(), slices })
}

/// Refuses an index that is out of range.
pub(super) fn check_range(op: &'static str, picks: &Picks) -> Result<()> {
    let Picks { axis, size, index, .. } = picks;
    let Some(wrong) = out_of_range(index, *size)? else { return Ok(()) };
    let hint = if wrong < 0 { "; a tensor of indices cannot count from the end" } else { "" };
    bail!(Index, op, "index {wrong} is out of range for axis {axis}, of size {size}{hint}")
}

/// One of these integers that is not in `0..size`. It waits for the device, unless the dtype can hold none.
pub(super) fn out_of_range(index: &Tensor, size: usize) -> Result<Option<i128>> {
    let possible = index.dtype().integer_range();
    if index.numel() == 0 || (*possible.start() == 0 && *possible.end() < size as i128) {
        return Ok(None);
    }
    index.eval()?;
    let distinct = index.viewed(|layout| {
        let shape = layout.axes().map(|(size, stride)| if stride == 0 { 1 } else { size }).collect();
        Layout { shape, ..layout }
    });
    // As u64, a negative index is larger than any size.
    let largest = distinct.cast(DType::U64).max(..)?.item::<u64>()?;
    let is_signed = index.dtype().kind() == Kind::Signed;
    Ok((largest >= size as u64).then(|| if is_signed { i128::from(largest as i64) } else { largest.into() }))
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
        self.pick("index_select", &picks_of_slices("index_select", self, axis.into(), index)?)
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
        self.pick("gather", &picks_of_elements("gather", self, axis.into(), index)?)
    }

    /// [`gather`](Self::gather) as NumPy has it: along the other axes the two broadcast, and a negative index counts
    /// from the end.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![10, 11, 12, 20, 21, 22], [2, 3], &Device::cpu())?;
    /// let ends = Tensor::from_vec(vec![-1, 0], [1, 2], &Device::cpu())?;
    /// assert_eq!(x.take_along_dim(&ends, 1)?.to_vec::<i32>()?, [12, 10, 22, 20]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn take_along_dim(&self, index: &Tensor, axis: impl Into<Axis>) -> Result<Tensor> {
        let op = "take_along_dim";
        let Picks { axis, size, .. } = picks_along(op, self, axis.into(), index, false)?;
        let with_size = |shape: &[usize], size| -> Shape {
            shape.iter().enumerate().map(|(other, &own)| if other == axis { size } else { own }).collect()
        };
        let shape = self.shape();
        let given = index.shape();
        let lines = broadcast_shapes(&with_size(shape, 1), &with_size(given, 1));
        let Some(lines) = lines.filter(|_| given.len() == shape.len()) else {
            bail!(Shape, op, "the index {given:?} must have the axes of {shape:?}, and broadcast along all but {axis}");
        };
        let table = with_size(&lines, size);
        let list = with_size(&lines, around_axis(given, axis)[1]);
        check_shape(op, &table).and(check_shape(op, &list))?;
        let mut index = index.clone();
        if index.dtype().kind() == Kind::Signed {
            let wide = index.cast(DType::I64);
            let is_from_end = wide.lt(0)?.try_bitand(wide.ge(-(size as i64))?)?;
            index = is_from_end.where_cond(wide.try_add(size)?, wide)?;
        }
        if let Some(wrong) = out_of_range(&index, size)? {
            bail!(Index, op, "index {wrong} is out of range for axis {axis}, of size {size}");
        }
        self.broadcast(&table).elements_at(axis, &index.broadcast(&list))
    }

    /// The rows of `table` at the integers in `self`, of any shape, along a new last axis. A quantised table gives f32.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let table = Tensor::from_vec(vec![0.0f32, 0.5, 1.0, 1.5], [2, 2], &Device::cpu())?;
    /// let rows = Tensor::from_vec(vec![1, 1, 0], [1, 3], &Device::cpu())?.embedding(&table)?;
    /// assert_eq!((rows.shape(), rows.to_vec::<f32>()?), (&[1, 3, 2][..], vec![1.0, 1.5, 1.0, 1.5, 0.0, 0.5]));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn embedding(&self, table: impl Into<Weight>) -> Result<Tensor> {
        let op = "embedding";
        let weight = table.into();
        let table = weight.outline();
        let &[_, width] = table.shape() else {
            bail!(Shape, op, "the table must be a matrix [rows, width], but its shape is {:?}", table.shape());
        };
        let shape: Shape = self.shape().iter().copied().chain([width]).collect();
        check_shape(op, &shape)?;
        let picks = picks_of_slices(op, &table, 0.into(), &self.flatten())?;
        match &weight.0 {
            Matrix::Dense(table) => Ok(table.pick(op, &picks)?.reshaped(&shape)),
            Matrix::Split(table) => check_range(op, &picks).and_then(|()| table.pick(self)),
            Matrix::Quantized(table) => check_range(op, &picks).and_then(|()| table.pick(self, &shape)),
        }
    }

    /// `gather`, for indices that are known to be right. It does not wait for the device.
    pub(super) fn elements_at(&self, axis: usize, index: &Tensor) -> Result<Tensor> {
        let size = around_axis(self.shape(), axis)[1];
        gather(self, &Picks { axis, size, shape: index.shape().into(), index: index.clone(), slices: false })
    }

    /// The same for `index_select`.
    pub(super) fn slices_at(&self, op: &'static str, axis: usize, index: &Tensor) -> Result<Tensor> {
        gather(self, &picks_of_slices(op, self, axis.into(), index)?)
    }

    fn pick(&self, op: &'static str, picks: &Picks) -> Result<Tensor> {
        check_range(op, picks)?;
        gather(self, picks)
    }
}
