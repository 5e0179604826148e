//! Reductions to a bool.

use crate::error::Result;
use crate::plan::Reduction;
use crate::primitives::reduce;
use crate::{Axes, DType, Tensor};

/// # Logical reductions
impl Tensor {
    /// Whether every element is true, or not zero.
    pub fn all(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        reduce(&self.cast(DType::Bool), &self.reduced_axes("all", axes)?, Reduction::Min, 1.0, DType::Bool)
    }

    /// Whether some element is true, or not zero.
    pub fn any(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        reduce(&self.cast(DType::Bool), &self.reduced_axes("any", axes)?, Reduction::Max, 1.0, DType::Bool)
    }
}
