//! Scaled dot-product attention. `docs/attention.md` follows a call from here to its kernel.
//!
//! | File | Job |
//! |---|---|
//! | `fused.rs` | The forward pass as one plan, which stores no scores. |
//! | `composed.rs` | The forward pass as matrix products and a softmax, where the device has no kernel that suits. |
//! | `backward.rs` | The backward pass, which is always composed. |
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
pub(crate) use operands::AttentionOperands;

pub(crate) fn attend(operands: AttentionOperands) -> Result<Tensor> {
    let untracked = operands.detached().map(Tensor::with_contiguous_rows);
    let result = match fused::forward(&untracked)? {
        Some(result) => result,
        None => composed::forward(&untracked)?,
    };
    let mask = operands.mask.as_ref().map_or_else(Track::default, |mask| mask.track.clone());
    let tracks = [operands.queries.track(), operands.keys.track(), operands.values.track(), &mask];
    Ok(result.with_vjp(&tracks, |_| {
        let operands = operands.clone();
        move |gradient: Tensor, inputs: &mut InputGradients<'_>| backward::backward(&operands, &gradient, inputs)
    }))
}
