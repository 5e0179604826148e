//! The fallback for the forward pass: two matrix products and a softmax for each chunk of queries.

use super::chunk::{Chunk, ZeroRows, chunks, finite_or_zero};
use super::dropout::DropoutMask;
use super::operands::{AttentionOperands, POSITIONS, at_positions};
use crate::plan::Reduction;
use crate::primitives::{ReducedAxes, Tensor, cat, download, reduce};
use crate::{DType, Result};

pub(super) fn forward(operands: &AttentionOperands) -> Result<Tensor> {
    let wide = operands.map(Tensor::widened);
    let dtype = operands.queries.dtype();
    let value_dim = operands.value_dim();
    // Guarding against values that are not finite takes two more products, so one wait to rule them out pays.
    let hides_keys = chunks(operands).any(|chunk| !chunk.keys.is_empty() && chunk.hidden(operands).is_some());
    let needs_guard = hides_keys && !all_finite(&operands.values)?;

    let attend_chunk = |chunk: Chunk| {
        if chunk.keys.is_empty() {
            let shape = operands.per_head(chunk.queries.len(), value_dim);
            return Ok(Tensor::zeros_unchecked(&shape, dtype, operands.queries.device()));
        }
        let hidden = chunk.hidden(&wide);
        let weights = DropoutMask::of(&chunk, &wide)?.apply(chunk.weights(&wide, hidden.as_ref(), ZeroRows::Always)?);
        let values = at_positions(&wide.values, &chunk.keys);
        match hidden.filter(|_| needs_guard) {
            Some(hidden) => guarded_matmul(&wide, &weights, &values, &hidden),
            None => wide.grouped_matmul(&wide.grouped(&weights), &values, 1.0),
        }
    };
    let results = chunks(operands).map(attend_chunk).collect::<Result<Vec<_>>>()?;
    match &results[..] {
        [whole] => Ok(whole.cast(dtype)),
        _ => cat(&Vec::from_iter(&results), POSITIONS, &operands.per_head(operands.query_count(), value_dim), dtype),
    }
}

/// `weights @ values`, where a value that is not finite reaches only the queries that see its key.
fn guarded_matmul(operands: &AttentionOperands, weights: &Tensor, values: &Tensor, hidden: &Tensor) -> Result<Tensor> {
    let is_seen = hidden.logical_not().cast(values.dtype()).expand_unchecked(weights.shape());
    let mut result = operands.grouped_matmul(&operands.grouped(weights), &finite_or_zero(values), 1.0)?;
    // Each infinity is added to the results that see one. A NaN counts as both, whose sum is NaN.
    for infinity in [f64::INFINITY, f64::NEG_INFINITY] {
        let has_it = values.eq_unchecked(infinity).bitor_unchecked(&values.isnan());
        let counts = operands.grouped_matmul(&operands.grouped(&is_seen), &has_it.cast(values.dtype()), 1.0)?;
        result = result.add_unchecked(&counts.masked_fill_unchecked(&counts.gt_unchecked(0), infinity));
    }
    Ok(result)
}

/// Waits for the device.
fn all_finite(tensor: &Tensor) -> Result<bool> {
    let over = ReducedAxes::new(tensor.shape(), &[0, 1, 2, 3], false);
    let all = reduce(&tensor.isfinite(), &over, Reduction::Min, 1.0, DType::Bool)?;
    Ok(download::<u8>(&all)? != [0])
}
