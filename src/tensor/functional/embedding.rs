//! Lookups by token or label: embeddings and one-hot vectors.

use crate::error::{Result, bail};
use crate::layout::{Shape, check_shape};
use crate::tensor::check::check_new;
use crate::tensor::index::check::{check_integers, check_labels, check_range, picks_of_slices};
use crate::tensor::weight::Matrix;
use crate::{DType, Tensor, Weight};

/// # Embeddings
impl Tensor {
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
            Matrix::Dense(table) => Ok(table.pick(op, &picks)?.reshape_unchecked(&shape)),
            Matrix::Split(table) => check_range(op, &picks).and_then(|()| table.pick(self)),
            Matrix::Quantized(table) => check_range(op, &picks).and_then(|()| table.pick(self, &shape)),
        }
    }

    /// These labels with a new last axis of `classes`, which is 1 at the label and 0 elsewhere, as i64. It is lazy, but
    /// for the check.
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
        check_integers(op, self)?;
        shape.push(classes);
        check_new(op, &shape, DType::I64, self.device())?;
        check_labels(op, self, classes)?;
        Ok(self.cast(DType::I64).unsqueeze(-1)?.eq(Tensor::positions(&[classes], self.device()))?.cast(DType::I64))
    }
}
