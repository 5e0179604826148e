//! The largest and the smallest element, and their indices.

use crate::error::{Result, bail};
use crate::plan::Reduction;
use crate::primitives::{ReducedAxes, reduce};
use crate::{Axes, DType, Tensor};

/// # Minima and maxima
impl Tensor {
    /// The largest element, or NaN if there is one. An empty axis is an error.
    pub fn max(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.extreme("max", &self.over("max", axes)?, Reduction::Max, self.dtype())
    }

    /// The smallest element, or NaN if there is one. An empty axis is an error.
    pub fn min(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.extreme("min", &self.over("min", axes)?, Reduction::Min, self.dtype())
    }

    /// The position of the first largest element or NaN, as i64. Over `..` it counts in row-major order.
    pub fn argmax(&self, one_axis_or_all: impl Into<Axes>) -> Result<Tensor> {
        self.extreme("argmax", &self.over("argmax", one_axis_or_all)?, Reduction::ArgMax, DType::I64)
    }

    /// The position of the first smallest element or NaN, as i64. Over `..` it counts in row-major order.
    pub fn argmin(&self, one_axis_or_all: impl Into<Axes>) -> Result<Tensor> {
        self.extreme("argmin", &self.over("argmin", one_axis_or_all)?, Reduction::ArgMin, DType::I64)
    }

    pub(super) fn extreme(
        &self,
        op: &'static str,
        over: &ReducedAxes,
        reduction: Reduction,
        dtype: DType,
    ) -> Result<Tensor> {
        let shape = self.shape();
        let axes = over.reduced.iter().filter(|&&reduced| reduced).count();
        if matches!(reduction, Reduction::ArgMax | Reduction::ArgMin) && axes != 1 && axes != shape.len() {
            bail!(Shape, op, "takes one axis or all of them, not {axes} of the shape {shape:?}");
        }
        if over.count == 0 {
            bail!(Shape, op, "cannot reduce over an axis of size 0 in the shape {shape:?}: there is no answer");
        }
        reduce(self, over, reduction, 1.0, dtype)
    }
}
