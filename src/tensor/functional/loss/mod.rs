//! Loss functions, and the weighting and reduction that they share.

/// `cross_entropy`, `nll_loss`.
mod cross_entropy;

/// `binary_cross_entropy_with_logits`.
mod binary_cross_entropy;

/// `mse_loss`, `l1_loss`, `huber_loss`.
mod regression;

use crate::args::LossReduction;
use crate::error::Result;
use crate::tensor::check::promote;
use crate::{DType, Tensor};

impl Tensor {
    fn dtype_of_loss(&self, op: &'static str, target: &Tensor) -> Result<DType> {
        self.same_device(op, target)?;
        Ok(promote(op, self.dtype(), target.dtype())?.or_f32())
    }

    /// These terms times their weights. An infinite term with a weight of zero gives 0, and not NaN.
    pub(crate) fn weighted_by(&self, weights: &Tensor) -> Result<Tensor> {
        self.isinf().try_bitand(weights.eq(0)?)?.where_cond(0, self)?.try_mul(weights)
    }

    /// Reduces the losses of the examples, and rounds the result to `dtype`.
    fn reduce_loss(&self, reduction: LossReduction, dtype: DType) -> Result<Tensor> {
        let result = match reduction {
            LossReduction::Mean => self.mean(..)?,
            LossReduction::Sum => self.sum(..)?,
            LossReduction::Unreduced => self.clone(),
        };
        Ok(result.cast(dtype))
    }
}
