//! The composed backward pass. The forward pass saves no attention weights, so each chunk of queries recomputes its
//! own.
//!
//! With the weights `P`, the scores `S` and the result `O`:
//!
//! ```text
//! dV = P.T @ dO       dP = dO @ V.T                     dQ = scale * dS @ K
//! dMask = dS          dS = P * (dP - sum(dP * P))       dK = scale * dS.T @ Q
//! ```
//!
//! With dropout, its mask and its factor multiply `P` in `dV`, and all of `dP`.

use super::chunk::{Chunk, ZeroRows, any_of, chunks, finite_or_zero};
use super::dropout::DropoutMask;
use super::operands::{AttentionOperands, POSITIONS, at_positions};
use crate::layout::Layout;
use crate::plan::{Band, Reduction};
use crate::primitives::matmul::scaled_matmul;
use crate::primitives::vjp::{InputGradients, Spec};
use crate::primitives::{ReducedAxes, Tensor, eval, reduce};
use crate::{DType, Result};

// The places of the operands among the rule's inputs.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;
pub(super) const MASK: usize = 3;

pub(super) fn backward(operands: &AttentionOperands, d_output: &Tensor, inputs: &mut InputGradients<'_>) -> Result<()> {
    let wide = operands.map(Tensor::widened);
    let d_output = d_output.widened();
    let hides_keys = operands.mask.is_some() || operands.band != Band::ALL;
    // Zeroing a query or a key that is not finite loses nothing: if it was seen, the scores' gradient is NaN already.
    let finite = if hides_keys { wide.map(finite_or_zero) } else { wide.clone() };
    eval([&d_output, &finite.queries, &finite.keys])?;
    let is_unused = hides_keys.then(|| rows_of_zeros(&d_output)).transpose()?;

    let tensors = [Some(&operands.queries), Some(&operands.keys), Some(&operands.values), operands.mask.as_ref()];
    let mut gradients: [Option<Tensor>; 4] = Default::default();
    for chunk in chunks(operands).filter(|chunk| !chunk.keys.is_empty()) {
        // Adds this chunk's term to an input's gradient. `term` runs only if that gradient is wanted.
        let mut add = |input: usize, term: &dyn Fn(&Layout) -> Result<Tensor>| {
            let Some(tensor) = tensors[input].filter(|_| inputs.wants(input)) else { return Ok(()) };
            let whole = Layout::contiguous(tensor.shape());
            let part = part_of(input, &chunk, whole.clone());
            add_to_part(&mut gradients[input], &whole, &part, term(&part)?)
        };
        let d_chunk = wide.grouped(&at_positions(&d_output, &chunk.queries));
        let [weights, d_scores] = softmax_backward(&wide, &chunk, &d_chunk, is_unused.as_ref())?;
        add(VALUES, &|_| scaled_matmul(&wide.grouped(&weights).t(), &d_chunk, 1.into()))?;
        drop(weights);

        let d_grouped = wide.grouped(&softcap_backward(&finite, &chunk, &d_scores)?);
        let queries = wide.grouped(&at_positions(&finite.queries, &chunk.queries));
        add(QUERIES, &|_| wide.grouped_matmul(&d_grouped, &at_positions(&finite.keys, &chunk.keys), operands.scale))?;
        add(KEYS, &|_| scaled_matmul(&d_grouped.t(), &queries, operands.scale.into()))?;
        add(MASK, &|part| d_scores.sum_to(&Spec { shape: part.shape.clone(), dtype: d_scores.dtype() }))?;
    }

    for (input, (gradient, tensor)) in gradients.into_iter().zip(tensors).enumerate() {
        if let (Some(gradient), Some(tensor)) = (gradient, tensor) {
            inputs.add(input, || Ok(gradient.cast(tensor.dtype())))?;
        }
    }
    Ok(())
}

/// A chunk's attention weights after dropout, and the gradient of its scores. `d_chunk` is the grouped gradient of its
/// result.
///
/// Both are zero for a hidden key. They are also zero for a query whose result is NaN and `is_unused`, as padding's is.
fn softmax_backward(
    operands: &AttentionOperands,
    chunk: &Chunk,
    d_chunk: &Tensor,
    is_unused: Option<&Tensor>,
) -> Result<[Tensor; 2]> {
    // It is stored, because three kernels read it for every head.
    let hidden = chunk.hidden(operands);
    eval(&hidden)?;
    let weights = chunk.weights(operands, hidden.as_ref(), ZeroRows::IfHidden)?;
    let dropout = DropoutMask::of(chunk, operands)?;
    let values = at_positions(&operands.values, &chunk.keys);
    let d_weights = dropout.apply(operands.grouped_matmul(d_chunk, &values.t(), 1.0)?);
    let over_keys = ReducedAxes::new(weights.shape(), &[3], true);
    // FlashAttention's D: the sum of `d_weights * weights` along each row.
    let delta = reduce(
        &zero_where(d_weights.mul_unchecked(&weights), &hidden),
        &over_keys,
        Reduction::Sum,
        1.0,
        weights.dtype(),
    )?;

    let is_dropped =
        is_unused.map(|is_unused| at_positions(is_unused, &chunk.queries).bitand_unchecked(&delta.isnan()));
    eval(&is_dropped)?;
    let is_ignored = any_of([hidden, is_dropped]);
    let d_scores = zero_where(d_weights.sub_unchecked(&delta).mul_unchecked(&weights), &is_ignored);
    let results = [zero_where(dropout.apply(weights), &is_ignored), d_scores];
    // With these handles gone, the results can take their inputs' buffers.
    drop((d_weights, is_ignored));
    eval(&results)?;
    Ok(results)
}

/// The gradient of a chunk's products, from that of its scores.
fn softcap_backward(operands: &AttentionOperands, chunk: &Chunk, d_scores: &Tensor) -> Result<Tensor> {
    let Some(cap) = operands.softcap else { return Ok(d_scores.clone()) };
    let squashed = chunk.products(operands)?.div_unchecked(cap).tanh();
    // A hidden key's product may have overflowed to NaN. Any other's would have made its gradient NaN already.
    Ok(d_scores.sub_unchecked(&d_scores.mul_unchecked(&finite_or_zero(&squashed).square())))
}

fn zero_where(tensor: Tensor, condition: &Option<Tensor>) -> Tensor {
    match condition {
        Some(condition) => tensor.masked_fill_unchecked(condition, 0),
        None => tensor,
    }
}

/// Whether each row is all zeros.
fn rows_of_zeros(tensor: &Tensor) -> Result<Tensor> {
    let over = ReducedAxes::new(tensor.shape(), &[3], true);
    reduce(&tensor.logical_not(), &over, Reduction::Min, 1.0, DType::Bool)
}

/// The part of an input that a chunk reads.
fn part_of(input: usize, chunk: &Chunk, whole: Layout) -> Layout {
    let positions = match input {
        QUERIES => &chunk.queries,
        KEYS | VALUES => &chunk.keys,
        _ => return chunk.narrow_mask(whole),
    };
    whole.narrow(POSITIONS, positions.start, positions.len(), 1)
}

/// Adds to a part of a sum that starts as zeros, in place.
fn add_to_part(total: &mut Option<Tensor>, whole: &Layout, part: &Layout, term: Tensor) -> Result<()> {
    if total.is_none() && part.shape == whole.shape {
        *total = Some(term);
        return Ok(());
    }
    let total = total.get_or_insert_with(|| Tensor::zeros_unchecked(&whole.shape, term.dtype(), term.device()));
    let sum = total.part(part).add_unchecked(&term);
    total.assign_part(part, sum)
}
