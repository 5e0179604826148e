//! Lookups by token or label: embeddings and one-hot vectors.

use crate::error::{Result, bail};
use crate::layout::{Shape, check_shape};
use crate::primitives::{Indices, gather};
use crate::tensor::check::check_new;
use crate::tensor::index::check::{check_label_dtype, check_label_range, check_range, slice_indices};
use crate::tensor::weight::Matrix;
use crate::{DType, Tensor, Weight};

/// # Embeddings
impl Tensor {
    /// Looks up a row of `table` for each integer in `self`. The result has this shape, followed by the table's width.
    /// A quantised table gives f32.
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
        let table = weight.placeholder();
        let &[_, width] = table.shape() else {
            bail!(Shape, op, "the table must be a matrix [rows, width], but its shape is {:?}", table.shape());
        };
        let shape: Shape = self.shape().iter().copied().chain([width]).collect();
        check_shape(op, &shape)?;
        let indices = slice_indices(op, &table, 0.into(), &self.flatten())?;
        // The flat index may be a copy, and the result of a check is noted on the tensor that it ran on.
        check_range(op, &Indices { index: self.clone(), ..indices.clone() })?;
        match &weight.0 {
            Matrix::Dense(table) => Ok(gather(table, &indices)?.reshape_unchecked(&shape)),
            Matrix::Split(table) => table.pick(self),
            Matrix::Quantized(table) => table.pick(self, &shape),
            Matrix::Experts(_) => unreachable!("it has two axes"),
        }
    }

    /// One-hot vectors of these labels, as i64, along a new last axis of size `classes`. The result is lazy. The
    /// labels are checked as [`index_select`](Self::index_select)'s indices are.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let labels = Tensor::from_vec(vec![2u8, 0], [2], &Device::cpu())?;
    /// assert_eq!(labels.one_hot(3)?.to_vec::<i64>()?, [0, 0, 1, 1, 0, 0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn one_hot(&self, classes: usize) -> Result<Tensor> {
        let op = "one_hot";
        let mut shape = Shape::from_slice(self.shape());
        check_label_dtype(op, self)?;
        shape.push(classes);
        check_new(op, &shape, DType::I64, self.device())?;
        check_label_range(op, self, classes)?;
        Ok(self.cast(DType::I64).unsqueeze(-1)?.eq(Tensor::positions(&[classes], self.device()))?.cast(DType::I64))
    }
}
