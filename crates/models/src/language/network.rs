//! What each family of language models implements.

use cltensor::nn::KvCache;
use cltensor::{Device, Result, Tensor};

/// A decoder-only transformer. It holds weights alone, and a `Sequence` holds the KV caches.
pub trait Network: Send + Sync {
    /// The hidden states `[tokens, hidden_size]` of the last layer, for `tokens` at the positions from `start` on.
    /// `caches` has one KV cache for each layer. Each holds `start` positions, and gains those of `tokens`.
    fn forward(&self, tokens: &[u32], start: usize, caches: &mut [KvCache]) -> Result<Tensor>;

    /// The final norm and the LM head: from `[tokens, hidden_size]` to `[tokens, vocab_size]`.
    fn logits(&self, hidden_states: &Tensor) -> Result<Tensor>;

    /// The most tokens that should pass through the layers together.
    fn prefill_chunk(&self) -> usize;

    fn num_layers(&self) -> usize;

    /// The rows of the embedding table, which may be more than the tokenizer's tokens.
    fn vocab_size(&self) -> usize;

    fn device(&self) -> &Device;
}
