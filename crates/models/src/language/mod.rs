//! Causal language models of the Llama, Qwen and GPT-2 families.
//!
//! A [`LanguageModel`] has the weights. A [`Conversation`] generates text with it, and a [`Sequence`] gives logits.
//!
//! ```no_run
//! use cltensor::Device;
//! use cltensor_models::{Generation, LanguageModel};
//!
//! let model = LanguageModel::open("HuggingFaceTB/SmolLM2-135M-Instruct", &Device::best()?)?;
//! let mut conversation = model.conversation();
//! for piece in conversation.reply("Why is the sky blue?", Generation::default().max_tokens(100))? {
//!     print!("{}", piece?);
//! }
//! # Ok::<(), cltensor_models::Error>(())
//! ```

mod conversation;
mod generation;
mod gguf;
mod gpt2;
mod llama;
mod model;
mod network;
mod safetensors;
mod sampler;
mod sequence;
mod template;
#[cfg(test)]
mod tests;
mod throughput;
mod tokenizer;

pub use conversation::{Conversation, FinishReason, Reply};
pub use generation::Generation;
pub use model::{LanguageModel, LoadOptions};
pub use sequence::Sequence;
