//! A loaded language model, and the choice of its loader.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use cltensor::{DType, Device};

use super::network::Network;
use super::tokenizer::Tokenizer;
use super::{Conversation, Generation, Sequence, gguf, safetensors};
use crate::hub::OnProgress;
use crate::{Error, Progress, Result};

const DEFAULT_CONTEXT: usize = 4096;
/// The special tokens that end a reply in Llama 3 and in Qwen. Many files list only one of them as a stop token.
const END_OF_TURN: [&str; 5] = ["<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>"];

/// The options of [`LanguageModel::open_with`].
#[derive(Debug, Clone, Copy, Default)]
pub struct LoadOptions {
    context: Option<usize>,
    dtype: Option<DType>,
}

impl LoadOptions {
    /// The most tokens in a sequence. The default is 4096, or the model's own limit if that is less.
    pub fn context(self, tokens: usize) -> LoadOptions {
        LoadOptions { context: Some(tokens), ..self }
    }

    /// The dtype to compute in. The default is f32. Only GPT-2 also takes f16 and bf16.
    pub fn dtype(self, dtype: DType) -> LoadOptions {
        LoadOptions { dtype: Some(dtype), ..self }
    }

    pub(super) fn context_within(self, max_positions: usize) -> anyhow::Result<usize> {
        let context = self.context.unwrap_or(DEFAULT_CONTEXT.min(max_positions));
        ensure!(
            (1..=max_positions).contains(&context),
            "the context may be 1 to {max_positions} tokens, not {context}"
        );
        Ok(context)
    }

    pub(super) fn dtype_among(self, implemented: &[DType]) -> anyhow::Result<DType> {
        let dtype = self.dtype.unwrap_or(DType::F32);
        let names = Vec::from_iter(implemented.iter().map(|dtype| dtype.name()));
        ensure!(implemented.contains(&dtype), "its architecture computes only in {}, not in {dtype}", names.join(", "));
        Ok(dtype)
    }
}

/// What a loader makes of a model's files.
pub(super) struct Loaded {
    pub network: Box<dyn Network>,
    pub context: usize,
    pub tokenizer: Tokenizer,
    /// The tokens that end a reply.
    pub stop_tokens: Vec<u32>,
    /// The model's own settings for sampling.
    pub generation: Generation,
}

/// Weights, a tokenizer and a chat template. It is `Send + Sync`, and a clone shares all three.
#[derive(Clone)]
pub struct LanguageModel(pub(super) Arc<Loaded>);

impl LanguageModel {
    /// Loads a GGUF file, a folder or a Hugging Face id.
    pub fn open(source: &str, device: &Device) -> Result<LanguageModel> {
        LanguageModel::open_with(source, device, LoadOptions::default(), |_| {})
    }

    /// As [`open`](LanguageModel::open), with options and with a callback for downloads.
    pub fn open_with(
        source: &str,
        device: &Device,
        options: LoadOptions,
        on_progress: impl Fn(Progress<'_>),
    ) -> Result<LanguageModel> {
        let loaded = load(source, device, options, &on_progress).map_err(|cause| Error::load(source, cause))?;
        Ok(LanguageModel(Arc::new(loaded)))
    }

    /// An empty conversation, which generates text.
    pub fn conversation(&self) -> Conversation {
        Conversation::new(self)
    }

    /// An empty sequence, which gives logits.
    pub fn sequence(&self) -> Sequence {
        Sequence::new(self)
    }

    /// The tokens of a text. It adds no special token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.0.tokenizer.encode(text)
    }

    /// The text of some tokens, with the special ones spelled out.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.0.tokenizer.decode(tokens)
    }

    /// The token that every text must begin with, if the model has one.
    pub fn bos_token(&self) -> Option<u32> {
        self.0.tokenizer.bos_token
    }

    /// Whether it has a chat template. A model without one continues the text of a conversation.
    pub fn has_chat_template(&self) -> bool {
        self.0.tokenizer.chat_template.is_some()
    }

    /// The most tokens in a sequence.
    pub fn context(&self) -> usize {
        self.0.context
    }

    /// The number of logits for each token.
    pub fn vocab_size(&self) -> usize {
        self.0.network.vocab_size()
    }

    /// The device that has the weights.
    pub fn device(&self) -> &Device {
        self.0.network.device()
    }
}

impl fmt::Debug for LanguageModel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("LanguageModel");
        fields.field("device", self.device()).field("context", &self.context()).finish_non_exhaustive()
    }
}

fn load(source: &str, device: &Device, options: LoadOptions, on_progress: OnProgress<'_>) -> anyhow::Result<Loaded> {
    let is_gguf = Path::new(source).is_file() || source.to_lowercase().ends_with(".gguf");
    let mut loaded = if is_gguf {
        gguf::load(source, device, options)?
    } else {
        safetensors::load(source, device, options, on_progress)?
    };
    let tokens = loaded.tokenizer.vocab_size();
    let embeddings = loaded.network.vocab_size();
    ensure!(tokens <= embeddings, "it has {tokens} tokens, but embeddings for {embeddings}");
    for (token, spelling) in loaded.tokenizer.special_tokens() {
        if END_OF_TURN.contains(&spelling.as_str()) {
            loaded.stop_tokens.push(token);
        }
    }
    Ok(loaded)
}
