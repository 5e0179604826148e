//! The fallback for the forward pass: two matrix products and a softmax for each chunk of queries.

use super::chunk::{Chunk, ZeroRows, chunks, finite_or_zero};
use super::operands::{AttentionOperands, POSITIONS, at_positions};
use crate::ops::{Binary, Unary};
use crate::plan::Reduction;
use crate::primitives::{Over, Tensor, download, join, reduce};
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
            return Ok(Tensor::constant(&shape, 0.into(), dtype, operands.queries.device()));
        }
        let hidden = chunk.hidden(&wide);
        let weights = chunk.weights(&wide, hidden.as_ref(), ZeroRows::Always)?;
        let values = at_positions(&wide.values, &chunk.keys);
        match hidden.filter(|_| needs_guard) {
            Some(hidden) => guarded_matmul(&wide, &weights, &values, &hidden),
            None => wide.grouped_matmul(&wide.grouped(&weights), &values, 1.0),
        }
    };
    let results = chunks(operands).map(attend_chunk).collect::<Result<Vec<_>>>()?;
    match &results[..] {
        [whole] => Ok(whole.cast(dtype)),
        _ => join(&Vec::from_iter(&results), POSITIONS, &operands.per_head(operands.query_count(), value_dim), dtype),
    }
}

/// `weights @ values`, where a value that is not finite reaches only the queries that see its key.
fn guarded_matmul(operands: &AttentionOperands, weights: &Tensor, values: &Tensor, hidden: &Tensor) -> Result<Tensor> {
    let is_seen = hidden.unary(Unary::LogicalNot).cast(values.dtype()).broadcast(weights.shape());
    let mut result = operands.grouped_matmul(&operands.grouped(weights), &finite_or_zero(values), 1.0)?;
    // Each infinity is added to the results that see one. A NaN counts as both, whose sum is NaN.
    for infinity in [f64::INFINITY, f64::NEG_INFINITY] {
        let has_it = values.with_scalar(Binary::Eq, infinity).combined(Binary::BitOr, &values.unary(Unary::IsNan));
        let counts = operands.grouped_matmul(&operands.grouped(&is_seen), &has_it.cast(values.dtype()), 1.0)?;
        result = result.plus(&counts.replaced(&counts.with_scalar(Binary::Gt, 0), infinity));
    }
    Ok(result)
}

/// Waits for the device.
fn all_finite(tensor: &Tensor) -> Result<bool> {
    let over = Over::new(tensor.shape(), &[0, 1, 2, 3], false);
    let all = reduce(&tensor.unary(Unary::IsFinite), &over, Reduction::Min, 1.0, DType::Bool)?;
    Ok(download::<u8>(&all)? != [0])
}
