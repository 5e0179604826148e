//! Between `[batch, positions, heads * head_dim]`, which projections give, and `[batch, heads, positions, head_dim]`.

use anyhow::{Result, ensure};
use cltensor::Tensor;

use super::dims;

/// A view with an axis of heads. An error calls the operand `name`.
pub(super) fn split_heads(name: &str, x: &Tensor, heads: usize) -> Result<Tensor> {
    let [batch, len, width] = dims(name, x)?;
    ensure!(heads > 0 && width.is_multiple_of(heads), "{heads} heads do not divide {name}, {:?}", x.shape());
    Ok(x.reshape([batch, len, heads, width / heads])?.transpose(1, 2)?)
}

pub(super) fn merge_heads(x: &Tensor) -> Result<Tensor> {
    let [batch, heads, len, head_dim] = x.dims()?;
    Ok(x.transpose(1, 2)?.reshape([batch, len, heads * head_dim])?)
}
