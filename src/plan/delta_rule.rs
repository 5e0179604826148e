//! The gated delta rule: a scan over positions, with a small matrix as each head's state.

use super::Strided;
use crate::DType;
use crate::buffer::Buffer;
use crate::layout::Layout;

/// For each position in turn: `S *= exp(log_decay)`, `S += key' * beta * (value - key * S)`, and the result is
/// `query * S / sqrt(key_dim)`.
///
/// The operands are `[batch, heads, positions, width]`, all f32 or all f64, and their last axis is contiguous. Queries
/// and keys may have fewer heads, each of which serves a run of the others.
pub(crate) struct DeltaRule<'a> {
    /// At most [`DeltaRule::MAX_KEY_DIM`] wide, as are the keys.
    pub queries: Strided<'a>,
    pub keys: Strided<'a>,
    pub values: Strided<'a>,
    /// Of width 1, as are the betas.
    pub log_decays: Strided<'a>,
    pub betas: Strided<'a>,
    /// Dense `[batch, heads, key_dim, value_dim]`. Without it the state starts as zeros.
    pub state: Option<&'a Buffer>,
    /// Laid out as [`DeltaRule::output_layout`] says.
    pub output: &'a Buffer,
    /// Fresh, and laid out as `state` is.
    pub new_state: &'a Buffer,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct DeltaRuleSizes {
    pub batches: usize,
    pub heads: usize,
    /// The heads that share one head of queries and keys.
    pub heads_per_key: usize,
    pub positions: usize,
    pub key_dim: usize,
    pub value_dim: usize,
}

impl DeltaRuleSizes {
    pub fn state_len(self) -> usize {
        self.batches * self.heads * self.key_dim * self.value_dim
    }
}

impl DeltaRule<'_> {
    /// A column of the state stays in registers, or in a CPU's first cache.
    pub const MAX_KEY_DIM: usize = 256;

    pub fn dtype(&self) -> DType {
        self.values.dtype
    }

    pub fn sizes(&self) -> DeltaRuleSizes {
        let keys = &self.keys.layout.shape;
        let values = &self.values.layout.shape;
        DeltaRuleSizes {
            batches: values[0],
            heads: values[1],
            heads_per_key: values[1] / keys[1],
            positions: values[2],
            key_dim: keys[3],
            value_dim: values[3],
        }
    }

    /// `[batch, heads, positions, value_dim]`. All the heads of a position are neighbours in memory.
    pub fn output_layout(&self) -> Layout {
        let DeltaRuleSizes { batches, heads, positions, value_dim, .. } = self.sizes();
        Layout::contiguous(&[positions, batches, heads, value_dim]).transpose(0, 1).transpose(1, 2)
    }

    pub fn bytes(&self) -> usize {
        2 * (self.keys.bytes() + self.values.bytes() + self.sizes().state_len() * self.dtype().size())
    }

    pub fn flops(&self) -> u64 {
        let sizes = self.sizes();
        (7 * sizes.state_len() as u64).saturating_mul(sizes.positions as u64)
    }
}
