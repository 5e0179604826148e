//! What the transformer and GPT-2 each implement.

use cltensor::{Device, Result, Tensor};

use super::cache::LayerCache;

/// A decoder-only transformer. It holds weights alone, and a `Sequence` holds the caches.
pub trait Network: Send + Sync {
    /// The hidden states `[tokens, hidden_size]` of the last layer, for `tokens` at the positions from `start` on.
    /// `caches` has one for each layer. Each has read `start` positions, and gains those of `tokens`.
    fn forward(&self, tokens: &[u32], start: usize, caches: &mut [LayerCache]) -> Result<Tensor>;

    /// The final norm and the LM head: from `[tokens, hidden_size]` to `[tokens, vocab_size]`.
    fn logits(&self, hidden_states: &Tensor) -> Result<Tensor>;

    /// The most tokens that should pass through the layers together.
    fn prefill_chunk(&self) -> usize;

    /// An empty cache for each layer, for at most `context` positions.
    fn new_caches(&self, context: usize) -> Vec<LayerCache>;

    /// The rows of the embedding table, which may be more than the tokenizer's tokens.
    fn vocab_size(&self) -> usize;

    /// The device of the logits.
    fn device(&self) -> &Device;

    fn layer_devices(&self) -> Vec<&Device>;
}
