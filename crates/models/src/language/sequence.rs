//! The state of one text: its tokens, and what each layer remembers of them.

use cltensor::Tensor;

use super::LanguageModel;
use super::cache::LayerCache;
use crate::{Error, Result};

/// A conversation goes back to the start of its last reply, or if that was dropped, of the one before.
const MAX_SAVED_STATES: usize = 2;

/// The tokens that a model has read so far, with a cache that grows as needed.
///
/// A clone is cheap: it shares the cache until either reads more. So one prompt can be continued in several ways.
#[derive(Debug, Clone)]
pub struct Sequence {
    model: LanguageModel,
    tokens: Vec<u32>,
    /// One for each layer.
    caches: Vec<LayerCache>,
    /// The tokens that the caches cover. Any others are read again before the next.
    cached: usize,
    /// Oldest first.
    saved_states: Vec<SavedState>,
}

/// The caches that [forget](LayerCache::forgets), as they were after `len` tokens.
#[derive(Debug, Clone)]
struct SavedState {
    len: usize,
    caches: Vec<Option<LayerCache>>,
}

impl Sequence {
    pub(super) fn new(model: &LanguageModel) -> Sequence {
        let caches = model.0.network.new_caches(model.context());
        Sequence { model: model.clone(), tokens: Vec::new(), caches, cached: 0, saved_states: Vec::new() }
    }

    /// The tokens that it has read.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Forgets every token after the first `len`.
    ///
    /// That costs nothing for a KV cache. But the state of Qwen3.5's linear attention cannot be cut back, and a sliding
    /// window's cache can by only a little. The next read then also reads the kept tokens again: those since
    /// [`save_state`](Sequence::save_state), or else all.
    pub fn truncate(&mut self, len: usize) {
        self.tokens.truncate(len);
        self.cached = self.cached.min(len);
        self.saved_states.retain(|saved| saved.len <= len);
        if !self.caches.iter().all(|cache| cache.can_truncate(self.cached)) {
            let Some(saved) = self.saved_states.last() else {
                self.cached = 0;
                return self.caches.iter_mut().for_each(LayerCache::clear);
            };
            self.cached = saved.len;
            for (cache, saved) in self.caches.iter_mut().zip(&saved.caches) {
                saved.iter().for_each(|saved| cache.clone_from(saved));
            }
        }
        self.caches.iter_mut().for_each(|cache| cache.truncate(self.cached));
    }

    /// Keeps a copy of whatever [`truncate`](Sequence::truncate) could not restore, so that it can come back to this
    /// length cheaply. The last two such states are kept.
    pub fn save_state(&mut self) {
        self.saved_states.retain(|saved| saved.len < self.cached);
        if self.saved_states.len() == MAX_SAVED_STATES {
            self.saved_states.remove(0);
        }
        let caches = self.caches.iter().map(|cache| cache.forgets().then(|| cache.clone())).collect();
        self.saved_states.push(SavedState { len: self.cached, caches });
    }

    /// Reads more tokens, and gives the logits of the one that follows: `[vocab_size]`. They are f32, except in a GPT-2
    /// of another [dtype](super::LoadOptions::dtype). After an error, the sequence is as it was.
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
        self.extend(tokens, |sequence| {
            let kept = sequence.forward(logits_to_keep)?;
            match &kept[..] {
                [hidden_states] => sequence.model.0.network.logits(hidden_states),
                several => sequence.model.0.network.logits(&Tensor::cat(several, 0)?),
            }
        })
    }

    /// Reads more tokens, and computes no logits.
    pub(super) fn skim(&mut self, tokens: &[u32]) -> Result<()> {
        self.extend(tokens, |sequence| sequence.forward(0).map(drop))
    }

    /// Appends the tokens and runs `work`, or else changes nothing.
    fn extend<T>(&mut self, tokens: &[u32], work: impl FnOnce(&mut Sequence) -> cltensor::Result<T>) -> Result<T> {
        let len = self.tokens.len();
        if len + tokens.len() > self.model.context() {
            return Err(Error::ContextFull { context: self.model.context(), tokens: len + tokens.len() });
        }
        self.tokens.extend(tokens);
        Ok(work(self).inspect_err(|_| self.truncate(len))?)
    }

    /// Brings the caches up to date. Gives the hidden states of the last `kept_count` tokens, in pieces.
    fn forward(&mut self, kept_count: usize) -> cltensor::Result<Vec<Tensor>> {
        let network = &self.model.0.network;
        let first_kept = self.tokens.len() - kept_count;
        let mut kept = Vec::new();
        for chunk in self.tokens[self.cached..].chunks(network.prefill_chunk()) {
            let hidden_states = network.forward(chunk, self.cached, &mut self.caches)?;
            let skipped = first_kept.saturating_sub(self.cached);
            self.cached += chunk.len();
            if skipped < chunk.len() {
                kept.push(hidden_states.narrow(0, skipped, chunk.len() - skipped)?);
            }
        }
        Ok(kept)
    }

    /// Whether [`save_state`](Sequence::save_state) has anything to save.
    pub(super) fn forgets(&self) -> bool {
        self.caches.iter().any(LayerCache::forgets)
    }

    /// Truncates to as much of `prompt` as the caches can still cover, so that only the rest need be read.
    /// The prompt's last token is always left to read, because its logits are not kept.
    pub(super) fn keep_common_prefix(&mut self, prompt: &[u32]) {
        self.truncate(common_prefix(&self.tokens, prompt).min(prompt.len().saturating_sub(1)));
        self.tokens.truncate(self.cached);
    }
}

pub(super) fn common_prefix(tokens: &[u32], others: &[u32]) -> usize {
    tokens.iter().zip(others).take_while(|(token, other)| token == other).count()
}
