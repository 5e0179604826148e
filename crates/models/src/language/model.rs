//! A loaded language model, and the choice of its loader.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use anyhow::ensure;
use cltensor::{DType, Device};

use super::network::Network;
use super::tokenizer::Tokenizer;
use super::{Conversation, Generation, Sequence, gguf, safetensors};
use crate::hub::OnProgress;
use crate::{Error, Progress, Result};

/// The special tokens that end a reply in Llama 3, Qwen and Gemma. Many files list only one of them as a stop token.
const END_OF_TURN: [&str; 8] =
    ["<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<eos>", "<end_of_turn>", "<turn|>"];

/// The options of [`LanguageModel::open_with`].
#[derive(Debug, Clone, Copy, Default)]
pub struct LoadOptions {
    pub(super) context: Option<usize>,
    pub(super) dtype: Option<DType>,
    pub(super) max_memory: Option<u64>,
}

impl LoadOptions {
    /// The most tokens in a sequence. The default is the model's own limit.
    ///
    /// A cache grows with use either way. But with this, the model opens only if a cache of that length will fit.
    pub fn context(self, tokens: usize) -> LoadOptions {
        LoadOptions { context: Some(tokens), ..self }
    }

    /// The dtype of the KV cache and of a prompt's products: f32, f16 or bf16. f32 gives the most exact logits.
    ///
    /// By default the cache is f16, except in a layer whose weights could take it out of that range. The products are
    /// f32, except on matrix units: there they take the dtype of 16-bit weights, and bf16 for quantised ones.
    ///
    /// GPT-2 converts its weights to this dtype, and computes everything in it. Its default is f32.
    pub fn dtype(self, dtype: DType) -> LoadOptions {
        LoadOptions { dtype: Some(dtype), ..self }
    }

    /// The most bytes to plan for on a device, for example to leave room for a display. Of several devices, the last
    /// has no such limit, and takes the layers that are left.
    pub fn max_memory(self, bytes: u64) -> LoadOptions {
        LoadOptions { max_memory: Some(bytes), ..self }
    }

    pub(super) fn context_within(self, max_positions: usize) -> anyhow::Result<usize> {
        let context = self.context.unwrap_or(max_positions);
        ensure!(
            (1..=max_positions).contains(&context),
            "the context may be 1 to {max_positions} tokens, not {context}"
        );
        Ok(context)
    }
}

/// What a loader makes of a model's files.
pub(super) struct Loaded {
    pub network: Box<dyn Network>,
    pub context: usize,
    pub tokenizer: Tokenizer,
    /// The tokens that end a reply.
    pub stop_tokens: Vec<u32>,
    /// The tokens that a reply may never have.
    pub suppressed_tokens: Vec<u32>,
    /// The model's own settings for sampling.
    pub generation: Generation,
}

/// Weights, a tokenizer and a chat template. It is `Send + Sync`, and a clone shares all three.
#[derive(Clone)]
pub struct LanguageModel(pub(super) Arc<Loaded>);

impl LanguageModel {
    /// Loads a GGUF file, a folder, a Hugging Face id, or a GGUF file on the Hub as `OWNER/NAME:FILE.gguf`.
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
        LanguageModel::open_on(source, std::slice::from_ref(device), options, on_progress)
    }

    /// As [`open_with`](LanguageModel::open_with), for a model that may be too large for one device.
    ///
    /// The first device takes the embeddings and as many layers as it has room for, and each later one as many of the
    /// rest. So list the fastest first. [`placement`](LanguageModel::placement) tells the outcome. If the model cannot
    /// fit, the error is [`Error::TooLarge`], and no weight has been read. GPT-2 uses the first device alone.
    ///
    /// ```no_run
    /// # use cltensor::Device;
    /// # use cltensor_models::LanguageModel;
    /// let devices = [Device::open("gpu")?, Device::cpu()];
    /// let model = LanguageModel::open_on("large.gguf", &devices, Default::default(), |_| {})?;
    /// for (device, layers) in model.placement() {
    ///     println!("layers {layers:?} are on {device}");
    /// }
    /// # Ok::<(), cltensor_models::Error>(())
    /// ```
    #[doc(alias("device_map", "n_gpu_layers", "offload"))]
    pub fn open_on(
        source: &str,
        devices: &[Device],
        options: LoadOptions,
        on_progress: impl Fn(Progress<'_>),
    ) -> Result<LanguageModel> {
        let loaded = load(source, devices, options, &on_progress).map_err(|cause| Error::load(source, cause))?;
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

    /// The device that gives the logits. Of several, it is the first.
    pub fn device(&self) -> &Device {
        self.0.network.device()
    }

    /// Each device that has layers, with their numbers.
    pub fn placement(&self) -> Vec<(Device, Range<usize>)> {
        let mut end = 0;
        let numbered = |run: &[&Device]| {
            end += run.len();
            (run[0].clone(), end - run.len()..end)
        };
        self.0.network.layer_devices().chunk_by(|a, b| a == b).map(numbered).collect()
    }
}

impl fmt::Debug for LanguageModel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("LanguageModel");
        fields.field("device", self.device()).field("context", &self.context()).finish_non_exhaustive()
    }
}

fn load(source: &str, devices: &[Device], options: LoadOptions, on_progress: OnProgress<'_>) -> anyhow::Result<Loaded> {
    ensure!(!devices.is_empty(), "it needs at least one device");
    for (index, device) in devices.iter().enumerate() {
        ensure!(!devices[..index].contains(device), "the list of devices has {device} twice");
    }
    let dtype = options.dtype.unwrap_or(DType::F32);
    ensure!(
        matches!(dtype, DType::F32 | DType::F16 | DType::BF16),
        "it computes only in f32, f16, bf16, not in {dtype}"
    );
    let mut loaded = match gguf::locate(source, on_progress)? {
        Some(path) => gguf::load(&path, devices, options)?,
        None => safetensors::load(source, devices, options, on_progress)?,
    };
    let tokens = loaded.tokenizer.vocab_size();
    let embeddings = loaded.network.vocab_size();
    ensure!(tokens <= embeddings, "it has {tokens} tokens, but embeddings for {embeddings}");
    for (token, spelling) in loaded.tokenizer.special_tokens() {
        if END_OF_TURN.contains(&spelling.as_str()) {
            loaded.stop_tokens.push(*token);
        }
    }
    Ok(loaded)
}
