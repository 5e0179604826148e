//! Writing by a tensor of indices.

use super::check::{check_range, element_indices, slice_indices};
use crate::args::Value;
use crate::error::{Result, bail};
use crate::layout::Layout;
use crate::primitives::{Indices, scatter};
use crate::{Axis, Operand, Tensor};

/// # Scattering by indices
///
/// The source is a scalar, or a tensor of this tensor's dtype. Indices are checked first, as for
/// [`gather`](Self::gather), and an error leaves this tensor unchanged. The write is copy-on-write, and is
/// made at once. So a temporary view of this tensor in the same statement makes it copy, which does not
/// happen in [`assign`](Self::assign).
///
/// Where an index repeats, a plain scatter keeps any one of its values. An adding scatter sums them all, in the same
/// order on every run. f16 and bf16 are summed in f32.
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
    #[doc(alias = "put_along_axis")]
    pub fn scatter_(&mut self, axis: impl Into<Axis>, index: &Tensor, source: impl Into<Operand>) -> Result<()> {
        let indices = element_indices("scatter_", self, axis.into(), index)?;
        self.scatter_in_range("scatter_", indices, source.into(), false)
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
        let indices = element_indices("scatter_add_", self, axis.into(), index)?;
        self.scatter_in_range("scatter_add_", indices, source.into(), true)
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
    #[doc(alias("index_fill_", "index_put_"))]
    pub fn index_copy_(&mut self, axis: impl Into<Axis>, index: &Tensor, source: impl Into<Operand>) -> Result<()> {
        let indices = slice_indices("index_copy_", self, axis.into(), index)?;
        self.scatter_in_range("index_copy_", indices, source.into(), false)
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
    #[doc(alias = "segment_sum")]
    pub fn index_add_(&mut self, axis: impl Into<Axis>, index: &Tensor, source: impl Into<Operand>) -> Result<()> {
        let indices = slice_indices("index_add_", self, axis.into(), index)?;
        self.scatter_in_range("index_add_", indices, source.into(), true)
    }

    pub(super) fn check_source(&self, op: &'static str, source: &Tensor) -> Result<()> {
        self.same_device(op, source)?;
        let from = source.dtype();
        let to = self.dtype();
        if from != to {
            bail!(DType, op, "the source is {from}, but the tensor is {to}; convert one with to_dtype");
        }
        Ok(())
    }

    fn scatter_in_range(
        &mut self,
        op: &'static str,
        indices: Indices,
        source: Operand,
        accumulates: bool,
    ) -> Result<()> {
        let source = self.checked_source(op, &indices, source)?;
        check_range(op, &indices)?;
        scatter(self, indices, source, accumulates)
    }

    /// The source in the shape that the indices need, or with no axes if it is one value for all of them.
    fn checked_source(&self, op: &'static str, indices: &Indices, source: Operand) -> Result<Tensor> {
        let needed = &indices.shape[..];
        let source = match source.0 {
            Value::Scalar(scalar) => return Tensor::filled(op, &[], scalar, self.dtype(), self.device()),
            Value::Tensor(source) => source,
        };
        self.check_source(op, &source)?;
        let given = source.shape();
        if given.is_empty() || given == needed {
            return Ok(source);
        }
        if indices.slices {
            bail!(
                Shape,
                op,
                "the source has the shape {given:?}, but these indices along axis {} need {needed:?}",
                indices.axis
            );
        }
        // An index with no axes passes as a vector of one.
        let is_too_small = given.iter().zip(needed.iter().chain(&[1])).any(|(given, needed)| given < needed);
        if given.len() != needed.len().max(1) || is_too_small {
            bail!(Shape, op, "the source {given:?} must have the axes of the index {needed:?}, and be no smaller");
        }
        Ok(source.viewed(|layout| Layout {
            shape: needed.into(),
            strides: layout.strides[..needed.len()].into(),
            ..layout
        }))
    }
}
