//! Reading by a tensor of indices.

use super::check::{check_range, checked_indices, element_indices, find_out_of_range, slice_indices};
use crate::dtype::Kind;
use crate::error::{Result, bail};
use crate::layout::{Shape, around_axis, broadcast_shapes, check_shape};
use crate::primitives::{Indices, gather};
use crate::{Axis, DType, Tensor};

/// # Gathering by indices
///
/// An index has any integer dtype. One that is negative or past the end is an error from the call. To find one, the
/// call waits for the device, unless the host knows the index's bounds. It knows those of an upload, of `arange`,
/// `argmax`, `sort` and `topk`, of an index that was checked before, and of simple arithmetic on these.
impl Tensor {
    /// The slices along `axis` at a vector of indices, in the order of the indices.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let embeddings = Tensor::from_vec(vec![0.0f32, 0.5, 1.0, 1.5, 2.0, 2.5], [3, 2], &Device::cpu())?;
    /// let tokens = Tensor::from_vec(vec![2u32, 0], [2], &Device::cpu())?;
    /// assert_eq!(embeddings.index_select(0, &tokens)?.to_vec::<f32>()?, [2.0, 2.5, 0.0, 0.5]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("take", "index"))]
    pub fn index_select(&self, axis: impl Into<Axis>, index: &Tensor) -> Result<Tensor> {
        self.gather_in_range("index_select", &slice_indices("index_select", self, axis.into(), index)?)
    }

    /// Gathers one element for each element of `index`. Along axis 1 of a matrix, `result[i][j] =
    /// self[i][index[i][j]]`.
    ///
    /// The index has as many axes as this tensor. Along every axis but `axis`, it is no larger than this tensor.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let scores = Tensor::from_vec(vec![10, 11, 12, 20, 21, 22], [2, 3], &Device::cpu())?;
    /// let labels = Tensor::from_vec(vec![2i64, 0], [2, 1], &Device::cpu())?;
    /// assert_eq!(scores.gather(1, &labels)?.to_vec::<i32>()?, [12, 20]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "take_along_axis")]
    pub fn gather(&self, axis: impl Into<Axis>, index: &Tensor) -> Result<Tensor> {
        self.gather_in_range("gather", &element_indices("gather", self, axis.into(), index)?)
    }

    /// [`gather`](Self::gather) with NumPy's rules: the tensor and the index broadcast along the other axes, and a
    /// negative index counts from the end.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![10, 11, 12, 20, 21, 22], [2, 3], &Device::cpu())?;
    /// let ends = Tensor::from_vec(vec![-1, 0], [1, 2], &Device::cpu())?;
    /// assert_eq!(x.take_along_dim(&ends, 1)?.to_vec::<i32>()?, [12, 10, 22, 20]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "take_along_axis")]
    pub fn take_along_dim(&self, index: &Tensor, axis: impl Into<Axis>) -> Result<Tensor> {
        let op = "take_along_dim";
        let Indices { axis, size, .. } = checked_indices(op, self, axis.into(), index, false)?;
        let with_size = |shape: &[usize], size| -> Shape {
            shape.iter().enumerate().map(|(other, &own)| if other == axis { size } else { own }).collect()
        };
        let shape = self.shape();
        let given = index.shape();
        let others = broadcast_shapes(&with_size(shape, 1), &with_size(given, 1));
        let Some(others) = others.filter(|_| given.len() == shape.len()) else {
            bail!(Shape, op, "the index {given:?} must have the axes of {shape:?}, and broadcast along all but {axis}");
        };
        let table_shape = with_size(&others, size);
        let index_shape = with_size(&others, around_axis(given, axis)[1]);
        check_shape(op, &table_shape).and(check_shape(op, &index_shape))?;
        let mut index = index.clone();
        if index.dtype().kind() == Kind::Signed {
            let wide = index.cast(DType::I64);
            index = wide.lt(0)?.where_cond(wide.try_add(size)?, &wide)?;
        }
        if let Some(wrong) = find_out_of_range(&index, size)? {
            let given = if wrong < 0 { wrong - size as i128 } else { wrong };
            bail!(Index, op, "index {given} is out of range for axis {axis}, of size {size}");
        }
        self.expand_unchecked(&table_shape).gather_unchecked(axis, &index.expand_unchecked(&index_shape))
    }

    /// `gather`, for indices that are known to be in range. It does not wait for the device.
    pub(crate) fn gather_unchecked(&self, axis: usize, index: &Tensor) -> Result<Tensor> {
        let size = around_axis(self.shape(), axis)[1];
        gather(self, &Indices { axis, size, shape: index.shape().into(), index: index.clone(), slices: false })
    }

    /// `index_select`, for indices that are known to be in range. It does not wait for the device.
    pub(crate) fn index_select_unchecked(&self, op: &'static str, axis: usize, index: &Tensor) -> Result<Tensor> {
        gather(self, &slice_indices(op, self, axis.into(), index)?)
    }

    /// Checks that the indices are in range, and gathers.
    fn gather_in_range(&self, op: &'static str, indices: &Indices) -> Result<Tensor> {
        check_range(op, indices)?;
        gather(self, indices)
    }
}
