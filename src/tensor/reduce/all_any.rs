//! Reductions to a bool.

use crate::error::Result;
use crate::plan::Reduction;
use crate::primitives::reduce;
use crate::{Axes, DType, Tensor};

/// # Logical reductions
impl Tensor {
    /// Whether no element is zero.
    pub fn all(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        reduce(&self.cast(DType::Bool), &self.over("all", axes)?, Reduction::Min, 1.0, DType::Bool)
    }

    /// Whether some element is not zero.
    pub fn any(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        reduce(&self.cast(DType::Bool), &self.over("any", axes)?, Reduction::Max, 1.0, DType::Bool)
    }
}
