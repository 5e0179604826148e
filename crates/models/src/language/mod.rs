//! Causal language models of the Llama, Mistral, Qwen, Gemma and GPT-2 families.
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

mod cache;
mod conversation;
mod generation;
mod gguf;
mod gpt2;
mod model;
mod network;
mod reply;
mod safetensors;
mod sampler;
mod sentencepiece;
mod sequence;
mod stop_strings;
mod template;
#[cfg(test)]
mod tests;
mod throughput;
mod tokenizer;
mod transformer;

pub use conversation::Conversation;
pub use generation::Generation;
pub use model::{LanguageModel, LoadOptions};
pub use reply::{FinishReason, Reply};
pub use sequence::Sequence;
