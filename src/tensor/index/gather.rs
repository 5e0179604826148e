//! Reading by a tensor of indices.

use super::check::{check_range, out_of_range, picks_along, picks_of_elements, picks_of_slices};
use crate::dtype::Kind;
use crate::error::{Result, bail};
use crate::layout::{Shape, around_axis, broadcast_shapes, check_shape};
use crate::primitives::{Indices, gather};
use crate::{Axis, DType, Tensor};

/// # Gathering by indices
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
        let Indices { axis, size, .. } = picks_along(op, self, axis.into(), index, false)?;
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
        self.expand_unchecked(&table).elements_at(axis, &index.expand_unchecked(&list))
    }

    /// `gather`, for indices that are known to be right. It does not wait for the device.
    pub(crate) fn elements_at(&self, axis: usize, index: &Tensor) -> Result<Tensor> {
        let size = around_axis(self.shape(), axis)[1];
        gather(self, &Indices { axis, size, shape: index.shape().into(), index: index.clone(), slices: false })
    }

    /// The same for `index_select`.
    pub(crate) fn slices_at(&self, op: &'static str, axis: usize, index: &Tensor) -> Result<Tensor> {
        gather(self, &picks_of_slices(op, self, axis.into(), index)?)
    }

    pub(crate) fn pick(&self, op: &'static str, picks: &Indices) -> Result<Tensor> {
        check_range(op, picks)?;
        gather(self, picks)
    }
}
