//! The forward pass as one plan. The backend tiles the scores and keeps an online softmax, as FlashAttention does.

use super::operands::AttentionOperands;
use crate::plan::{Attend, Plan};
use crate::primitives::{Tensor, eval};
use crate::{Error, Result};

/// `None` if the device has no kernel that suits these operands.
pub(super) fn forward(operands: &AttentionOperands) -> Result<Option<Tensor>> {
    let AttentionOperands { queries, keys, values, mask, band, scale, dropout } = operands;
    let &[batches, heads, query_count, head_dim] = queries.shape() else { unreachable!("it has four axes") };
    if head_dim.max(operands.value_dim()) > Attend::MAX_HEAD_DIM {
        return Ok(None);
    }
    eval([queries, keys, values])?;

    let mut has_kernel = true;
    let shape = [batches, query_count, heads, operands.value_dim()];
    let result = Tensor::produce(&shape, queries.dtype(), queries.device(), |output| {
        let scores_shape = operands.per_head(query_count, operands.key_count());
        let plan = Plan::Attention(Attend {
            mask: mask.as_ref().map(|mask| mask.stored_as(&scores_shape)).transpose()?,
            queries: queries.stored()?,
            keys: keys.stored()?,
            values: values.stored()?,
            band: *band,
            scale: *scale,
            dropout: *dropout,
            output,
        });
        match queries.backend().run(&plan) {
            Err(Error::Unsupported { .. }) => has_kernel = false,
            outcome => outcome?,
        }
        Ok(())
    })?;
    Ok(has_kernel.then(|| result.viewed(|layout| layout.transpose(1, 2))))
}
