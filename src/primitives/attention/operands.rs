//! The operands of one call to attention, and the matrix products that grouped-query attention (GQA) needs.

use std::ops::Range;

use crate::Result;
use crate::plan::{Band, Dropout};
use crate::primitives::Tensor;
use crate::primitives::matmul::scaled_matmul;

/// The axis along which queries, keys and values have their positions.
pub(super) const POSITIONS: usize = 2;

/// Queries, keys and values are `[batch, heads, positions, head_dim]`, and none is empty.
#[derive(Clone)]
pub(crate) struct AttentionOperands {
    pub queries: Tensor,
    pub keys: Tensor,
    pub values: Tensor,
    /// It has four axes, and is not yet broadcast to `[batch, heads, queries, keys]`.
    pub mask: Option<Tensor>,
    pub band: Band,
    pub scale: f64,
    pub softcap: Option<f64>,
    pub dropout: Option<Dropout>,
}

impl AttentionOperands {
    /// Applies `change` to the queries, the keys and the values.
    pub(super) fn map(&self, change: fn(&Tensor) -> Tensor) -> Self {
        AttentionOperands {
            queries: change(&self.queries),
            keys: change(&self.keys),
            values: change(&self.values),
            mask: self.mask.clone(),
            ..*self
        }
    }

    pub(super) fn detached(&self) -> Self {
        AttentionOperands { mask: self.mask.as_ref().map(Tensor::detach), ..self.map(Tensor::detach) }
    }

    pub(super) fn is_tracked(&self) -> bool {
        [&self.queries, &self.keys, &self.values].into_iter().chain(&self.mask).any(Tensor::is_tracked)
    }

    /// Whether the queries are f32, and the keys and values f16 or bf16.
    pub(super) fn has_narrow_keys(&self) -> bool {
        self.keys.dtype() != self.queries.dtype()
    }

    pub(super) fn query_count(&self) -> usize {
        self.queries.shape()[POSITIONS]
    }

    pub(super) fn key_count(&self) -> usize {
        self.keys.shape()[POSITIONS]
    }

    pub(super) fn value_dim(&self) -> usize {
        self.values.shape()[3]
    }

    /// The query heads that share one KV head.
    fn gqa_factor(&self) -> usize {
        self.queries.shape()[1] / self.keys.shape()[1]
    }

    /// The shape of a `rows` by `columns` matrix for each query head.
    pub(super) fn per_head(&self, rows: usize, columns: usize) -> [usize; 4] {
        [self.queries.shape()[0], self.queries.shape()[1], rows, columns]
    }

    /// Stacks the matrices of the query heads that share a KV head, so that one product serves them all.
    pub(super) fn grouped(&self, per_head: &Tensor) -> Tensor {
        let &[batches, heads, rows, columns] = per_head.shape() else { unreachable!("it has four axes") };
        let gqa_factor = self.gqa_factor();
        per_head.reshape_unchecked(&[batches, heads / gqa_factor, gqa_factor * rows, columns])
    }

    /// `scale * grouped @ per_kv_head`, with a matrix for each query head again.
    pub(super) fn grouped_matmul(&self, grouped: &Tensor, per_kv_head: &Tensor, scale: f64) -> Result<Tensor> {
        let shape = self.per_head(grouped.shape()[2] / self.gqa_factor(), per_kv_head.shape()[3]);
        Ok(scaled_matmul(grouped, per_kv_head, scale.into())?.reshape_unchecked(&shape))
    }
}

/// A view of some positions of each head.
pub(super) fn at_positions(tensor: &Tensor, positions: &Range<usize>) -> Tensor {
    tensor.narrow_unchecked(POSITIONS, positions.start, positions.len())
}
