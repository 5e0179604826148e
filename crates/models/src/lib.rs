//! Pretrained models on [`cltensor`]. Each kind is a module behind a Cargo feature of the same name.
//!
//! | Feature | Start with | Models |
//! |---|---|---|
//! | `language` | `LanguageModel` | Llama, Mistral, Qwen2, Qwen3, Qwen3-MoE, Qwen3.5, Gemma 3, Gemma 4 and GPT-2 |
//! | `speech` | `Transcriber` | Whisper |
//! | `vision` | `Classifier` | ResNet |
//!
//! A model's *source* is a folder in the layout of transformers, or a Hugging Face id such as `openai/whisper-tiny`.
//! A language model may also be a GGUF file, or one on the Hub as `ID:FILE.gguf`. An id needs the feature `download`,
//! which is the only default one. Its files go to the cache that Hugging Face's own libraries use.
//!
//! A model with a setting or a tensor that could change the answer, and that is not implemented, is refused by name.
//! The crate prints nothing: each `open_with` takes a callback for [`Progress`].

#![cfg_attr(
    not(all(feature = "download", feature = "language", feature = "speech", feature = "vision")),
    allow(dead_code, reason = "each feature uses only a part of the shared modules")
)]

mod config;
mod error;
#[cfg(test)]
mod fixtures;
mod generation_config;
mod hub;
#[cfg(feature = "language")]
pub mod language;
#[cfg(feature = "speech")]
pub mod speech;
mod used_tensors;
#[cfg(feature = "vision")]
pub mod vision;

pub use error::{Error, Result};
pub use hub::{Progress, fetch};
#[cfg(feature = "language")]
#[doc(no_inline)]
pub use language::{Conversation, Generation, LanguageModel, Reply, Sequence};
#[cfg(feature = "speech")]
#[doc(no_inline)]
pub use speech::Transcriber;
#[cfg(feature = "vision")]
#[doc(no_inline)]
pub use vision::Classifier;
