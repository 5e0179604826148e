//! The state of one text: its tokens and their KV caches.

use cltensor::Tensor;
use cltensor::nn::KvCache;

use super::LanguageModel;
use crate::{Error, Result};

/// The tokens that a model has read so far, with their KV cache.
///
/// The first [`read`](Sequence::read) allocates the cache for the model's whole [`context`](LanguageModel::context).
#[derive(Debug)]
pub struct Sequence {
    model: LanguageModel,
    tokens: Vec<u32>,
    /// One for each layer.
    caches: Vec<KvCache>,
}

impl Sequence {
    pub(super) fn new(model: &LanguageModel) -> Sequence {
        let caches = vec![KvCache::with_capacity(model.context()); model.0.network.num_layers()];
        Sequence { model: model.clone(), tokens: Vec::new(), caches }
    }

    /// The tokens that it has read.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Forgets every token after the first `len`.
    pub fn truncate(&mut self, len: usize) {
        self.tokens.truncate(len);
        for cache in &mut self.caches {
            cache.truncate(len);
        }
    }

    /// Reads more tokens, and gives the logits of the one that follows: `[vocab_size]`. They are f32, unless
    /// [`LoadOptions::dtype`](super::LoadOptions::dtype) chose another dtype. After an error, the sequence is as it was.
    pub fn read(&mut self, tokens: &[u32]) -> Result<Tensor> {
        Ok(self.read_keeping(tokens, 1)?.flatten())
    }

    /// As [`read`](Sequence::read), with the logits that follow each of the last `logits_to_keep` tokens:
    /// `[logits_to_keep, vocab_size]`. They score a text.
    pub fn read_keeping(&mut self, tokens: &[u32], logits_to_keep: usize) -> Result<Tensor> {
        if tokens.is_empty() {
            return Err(Error::InvalidInput("there is no token to continue from".into()));
        }
        if !(1..=tokens.len()).contains(&logits_to_keep) {
            let most = tokens.len();
            return Err(Error::InvalidInput(format!("logits_to_keep must be 1 to {most}, not {logits_to_keep}")));
        }
        let len = self.tokens.len();
        if len + tokens.len() > self.model.context() {
            return Err(Error::ContextFull { context: self.model.context(), tokens: len + tokens.len() });
        }
        let logits = self.forward(tokens, logits_to_keep);
        if logits.is_err() {
            self.truncate(len);
        }
        Ok(logits?)
    }

    fn forward(&mut self, tokens: &[u32], logits_to_keep: usize) -> cltensor::Result<Tensor> {
        let network = &self.model.0.network;
        let first_kept = self.tokens.len() + tokens.len() - logits_to_keep;
        let mut kept = Vec::new();
        for chunk in tokens.chunks(network.prefill_chunk()) {
            let start = self.tokens.len();
            let hidden_states = network.forward(chunk, start, &mut self.caches)?;
            self.tokens.extend(chunk);
            let skipped = first_kept.saturating_sub(start);
            if skipped < chunk.len() {
                kept.push(hidden_states.narrow(0, skipped, chunk.len() - skipped)?);
            }
        }
        match &kept[..] {
            [hidden_states] => network.logits(hidden_states),
            several => network.logits(&Tensor::cat(several, 0)?),
        }
    }

    /// Truncates to the prefix that it shares with `prompt`, so that only the rest need be read.
    /// The prompt's last token is always left to read, because its logits are not kept.
    pub(super) fn keep_common_prefix(&mut self, prompt: &[u32]) {
        let common = self.tokens.iter().zip(prompt).take_while(|(read, wanted)| read == wanted).count();
        self.truncate(common.min(prompt.len().saturating_sub(1)));
    }
}
