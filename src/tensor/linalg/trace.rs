//! The trace of a matrix.

use crate::Tensor;
use crate::error::{Result, bail};

/// # Traces
impl Tensor {
    /// The sum of the diagonal of the last two axes. Any axes before them are batches.
    pub fn trace(&self) -> Result<Tensor> {
        if self.ndim() < 2 {
            bail!(Shape, "trace", "needs two axes or more, but the shape is {:?}", self.shape());
        }
        self.diagonal(0)?.sum(-1)
    }
}
