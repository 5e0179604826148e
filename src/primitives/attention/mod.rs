//! Scaled dot-product attention. `docs/attention.md` follows a call from here to its kernel.
//!
//! | File | Job |
//! |---|---|
//! | `fused.rs` | Each pass as one plan, which stores no scores. |
//! | `composed.rs` | The forward pass as matrix products and a softmax, where the device has no kernel that suits. |
//! | `backward.rs` | The backward pass as matrix products, where it has no kernel. |
//! | `chunk.rs` | What both composed passes share: a chunk of queries, and its attention weights. |
//! | `dropout.rs` | A chunk's share of the dropout mask, which both composed passes draw anew. |
//! | `operands.rs` | The tensors and options of one call. |
//!
//! A hidden key counts for nothing, even if it or its value is NaN or infinite. A weight of zero does not achieve that,
//! since zero times NaN is NaN. So both composed passes keep such values out of their matrix products.

mod backward;
mod chunk;
mod composed;
mod dropout;
mod fused;
mod operands;

use super::Tensor;
use super::vjp::InputGradients;
use super::vjp::Track;
use crate::Result;
use fused::Attended;
pub(crate) use operands::AttentionOperands;

pub(crate) fn attend(operands: AttentionOperands) -> Result<Tensor> {
    let attended = forward(&operands.detached().map(Tensor::with_contiguous_rows), operands.is_tracked())?;
    let mask = operands.mask.as_ref().map_or_else(Track::default, |mask| mask.track.clone());
    let tracks = [operands.queries.track(), operands.keys.track(), operands.values.track(), &mask];
    Ok(attended.output.clone().with_vjp(&tracks, |_| {
        let operands = operands.clone();
        let attended = attended.statistics.is_some().then_some(attended);
        move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
            // The kernels give the mask no gradient, and have no VJP of their own.
            let suits_kernels = !inputs.wants(backward::MASK) && !gradient.is_tracked() && !operands.is_tracked();
            if let Some(attended) = attended.as_ref().filter(|_| suits_kernels)
                && fused::backward(&operands.map(Tensor::with_contiguous_rows), attended, &gradient, inputs)?
            {
                return Ok(());
            }
            backward::backward(&operands, &gradient, inputs)
        }
    }))
}

/// The operands are on no tape, and have contiguous rows.
fn forward(operands: &AttentionOperands, is_tracked: bool) -> Result<Attended> {
    match fused::forward(operands, is_tracked)? {
        Some(attended) => Ok(attended),
        // Many queries repay a copy.
        None if operands.has_narrow_keys() => forward(&operands.map(Tensor::widened), false),
        None => Ok(Attended { output: composed::forward(operands)?, statistics: None }),
    }
}
