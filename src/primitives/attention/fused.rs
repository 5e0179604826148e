//! Each pass as one plan. The backend tiles the scores and keeps an online softmax, as FlashAttention does.

use super::operands::AttentionOperands;
use crate::buffer::Buffer;
use crate::plan::{Attend, AttendBackward, Plan};
use crate::primitives::vjp::InputGradients;
use crate::primitives::{Tensor, eval};
use crate::{Error, Result};

/// What the forward pass gives. Both are on no tape.
pub(super) struct Attended {
    pub output: Tensor,
    /// Without them, the backward pass is composed.
    pub statistics: Option<Tensor>,
}

/// `None` if the device has no kernel that suits these operands.
pub(super) fn forward(operands: &AttentionOperands, is_tracked: bool) -> Result<Option<Attended>> {
    let AttentionOperands { queries, keys, values, .. } = operands;
    let &[batches, heads, query_count, head_dim] = queries.shape() else { unreachable!("it has four axes") };
    if head_dim.max(operands.value_dim()) > Attend::MAX_HEAD_DIM {
        return Ok(None);
    }
    eval([queries, keys, values])?;

    let is_gpu_style = queries.backend().work_items_to_fill().is_some();
    let has_backward_kernels = is_gpu_style && !operands.has_narrow_keys() && operands.softcap.is_none();
    let saves_statistics = is_tracked && has_backward_kernels && query_count > Attend::FEW_QUERIES;
    let new_statistics =
        || Tensor::uninitialized(&operands.per_head(query_count, 2), queries.dtype().computed_in(), queries.device());
    let statistics = saves_statistics.then(new_statistics).transpose()?;
    let mut has_kernel = true;
    let shape = [batches, query_count, heads, operands.value_dim()];
    let output = Tensor::produce(&shape, queries.dtype(), queries.device(), |output| {
        has_kernel = try_plan(operands, &Plan::Attention(plan(operands, output, statistics.as_ref())?))?;
        Ok(())
    })?;
    Ok(has_kernel.then(|| Attended { output: heads_first(&output), statistics }))
}

/// Gives the queries, the keys and the values their gradients, unless the device has no kernel. It says which.
///
/// The gradients are on no tape.
pub(super) fn backward(
    operands: &AttentionOperands,
    Attended { output, statistics }: &Attended,
    d_output: &Tensor,
    inputs: &mut InputGradients<'_>,
) -> Result<bool> {
    let d_output = d_output.with_contiguous_rows();
    eval([&operands.queries, &operands.keys, &operands.values, &d_output])?;
    let new_gradient =
        |operand: &Tensor| Tensor::uninitialized(heads_first(operand).shape(), operand.dtype(), operand.device());
    let gradients = [new_gradient(&operands.queries)?, new_gradient(&operands.keys)?, new_gradient(&operands.values)?];
    let plan = AttendBackward {
        forward: plan(operands, output.stored()?.buffer, statistics.as_ref())?,
        d_output: d_output.stored()?,
        gradients: [gradients[0].stored()?.buffer, gradients[1].stored()?.buffer, gradients[2].stored()?.buffer],
    };
    if !try_plan(operands, &Plan::AttentionBackward(&plan))? {
        return Ok(false);
    }
    for (input, gradient) in gradients.iter().enumerate() {
        inputs.add(input, || Ok(heads_first(gradient)))?;
    }
    Ok(true)
}

/// Exchanges the axes of the heads and the positions.
fn heads_first(tensor: &Tensor) -> Tensor {
    tensor.viewed(|layout| layout.transpose(1, 2))
}

fn plan<'a>(operands: &'a AttentionOperands, output: &'a Buffer, statistics: Option<&'a Tensor>) -> Result<Attend<'a>> {
    let AttentionOperands { queries, keys, values, mask, band, scale, softcap, dropout } = operands;
    let scores_shape = operands.per_head(operands.query_count(), operands.key_count());
    Ok(Attend {
        mask: mask.as_ref().map(|mask| mask.stored_as(&scores_shape)).transpose()?,
        queries: queries.stored()?,
        keys: keys.stored()?,
        values: values.stored()?,
        band: *band,
        scale: *scale,
        softcap: *softcap,
        dropout: *dropout,
        output,
        statistics: statistics.map(Tensor::stored).transpose()?.map(|stored| stored.buffer),
    })
}

/// Says whether the device has a kernel for the plan.
fn try_plan(operands: &AttentionOperands, plan: &Plan<'_>) -> Result<bool> {
    match operands.queries.backend().run(plan) {
        Err(Error::Unsupported { .. }) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}
