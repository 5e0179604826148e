//! GPT-2 on cltensor: the model with its cache, sampling, and downloads from Hugging Face.

pub mod model;
pub mod random;
pub mod sampler;

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use cltensor::DType;
pub use hub;
use hub::{Generation, Repository};
use tokenizers::Tokenizer;

/// The model that is used unless `--model` names another.
pub const DEFAULT_MODEL: &str = "distilbert/distilgpt2";

/// The file that [`read_tokenizer`] reads.
pub const TOKENIZER: &str = "tokenizer.json";

pub fn read_tokenizer(folder: &Path) -> Result<Tokenizer> {
    let path = folder.join(TOKENIZER);
    // Not `Tokenizer::from_file`, which is generic, and would have the whole parser optimised in this crate.
    let described = hub::read_text(&path)?;
    let read = || {
        let mut tokenizer: Tokenizer = described.parse()?;
        // Fine-tuning leaves these in the file, and they would cut or pad a prompt.
        tokenizer.with_padding(None).with_truncation(None)?;
        Ok(tokenizer)
    };
    read().map_err(|error: tokenizers::Error| anyhow!("cannot read {}: {error}", path.display()))
}

/// The model's stop tokens and its own sampling settings. Those that [`sampler::Sampler`] lacks are refused.
pub fn read_generation(repository: &Repository) -> Result<Generation> {
    let model_config = repository.config("config.json")?;
    let config = Generation::config(repository, &model_config)?;
    config.expect("top_p", 1)?;
    config.expect("min_p", 0)?;
    config.expect("repetition_penalty", 1)?;
    Generation::read(&config, &model_config)
}

/// Reads the value of `--dtype`.
pub fn parse_dtype(name: &str) -> Result<DType> {
    Ok(match name {
        "f32" => DType::F32,
        "f16" => DType::F16,
        "bf16" => DType::BF16,
        _ => bail!("--dtype is f32, f16 or bf16"),
    })
}
