//! The largest and the smallest element, and their indices.

use crate::error::{Result, bail};
use crate::plan::Reduction;
use crate::primitives::{ReducedAxes, reduce};
use crate::{Axes, DType, Tensor};

/// # Minima and maxima
impl Tensor {
    /// The largest element, or NaN if any element is NaN. An empty axis is an error.
    #[doc(alias = "amax")]
    pub fn max(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.extreme("max", &self.reduced_axes("max", axes)?, Reduction::Max, self.dtype())
    }

    /// The smallest element, or NaN if any element is NaN. An empty axis is an error.
    #[doc(alias = "amin")]
    pub fn min(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.extreme("min", &self.reduced_axes("min", axes)?, Reduction::Min, self.dtype())
    }

    /// The index of the first largest element, as i64. NaN counts as the largest. Over `..` it is a flat, row-major
    /// index.
    pub fn argmax(&self, one_axis_or_all: impl Into<Axes>) -> Result<Tensor> {
        self.extreme("argmax", &self.reduced_axes("argmax", one_axis_or_all)?, Reduction::ArgMax, DType::I64)
    }

    /// The index of the first smallest element, as i64. NaN counts as the smallest. Over `..` it is a flat, row-major
    /// index.
    pub fn argmin(&self, one_axis_or_all: impl Into<Axes>) -> Result<Tensor> {
        self.extreme("argmin", &self.reduced_axes("argmin", one_axis_or_all)?, Reduction::ArgMin, DType::I64)
    }

    pub(super) fn extreme(
        &self,
        op: &'static str,
        reduced: &ReducedAxes,
        reduction: Reduction,
        dtype: DType,
    ) -> Result<Tensor> {
        let shape = self.shape();
        let axes = reduced.reduced.iter().filter(|&&reduced| reduced).count();
        if matches!(reduction, Reduction::ArgMax | Reduction::ArgMin) && axes != 1 && axes != shape.len() {
            bail!(Shape, op, "takes one axis or all of them, not {axes} of the shape {shape:?}");
        }
        if reduced.count == 0 {
            bail!(Shape, op, "cannot reduce over an axis of size 0 in the shape {shape:?}: there is no answer");
        }
        reduce(self, reduced, reduction, 1.0, dtype)
    }
}
