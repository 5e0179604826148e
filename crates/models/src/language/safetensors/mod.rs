//! Loads a model as transformers saves it, from a folder or from the Hugging Face Hub.

mod architecture;
mod checkpoint;
mod rope;
mod tokenizer;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use cltensor::io::Safetensors;
use cltensor::{DType, Device};
use serde_json::{Value, json};

use super::Generation;
use super::gpt2::{Gpt2, Gpt2Config};
use super::model::{LoadOptions, Loaded};
use super::network::Network;
use super::transformer::Transformer;
use crate::config::Config;
use crate::generation_config;
use crate::hub::{OnProgress, Repository, is_id};
use checkpoint::SafetensorsCheckpoint;

const WEIGHTS: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";

/// The weights come last, so that a model that is refused does not wait for their download.
pub fn load(source: &str, devices: &[Device], options: LoadOptions, on_progress: OnProgress<'_>) -> Result<Loaded> {
    let repository = Repository::open(source, on_progress)?;
    let config = repository.config("config.json").map_err(|error| with_gguf_advice(error, source))?;
    if config["model_type"] == "gpt2" {
        let gpt2_config = Gpt2Config::read(&config)?;
        let context = options.context_within(gpt2_config.n_positions)?;
        let dtype = options.dtype.unwrap_or(DType::F32);
        let mut loaded =
            load_with(&repository, &config, context, |file| Gpt2::load(&gpt2_config, file, dtype, &devices[0]))?;
        // In GPT-2's training, each document followed the end of another.
        loaded.tokenizer.empty_prompt_token = Some(gpt2_config.eos_token_id);
        return Ok(loaded);
    }
    let (architecture, optional_tensors) = architecture::read(&config)?;
    let context = options.context_within(architecture.longest_context())?;
    load_with(&repository, &config, context, |file| {
        let checkpoint = SafetensorsCheckpoint::new(file, &architecture, optional_tensors);
        let transformer = Transformer::load(&architecture, &checkpoint, devices, options)?;
        checkpoint.expect_all_used()?;
        Ok(transformer)
    })
}

/// A repository of GGUF files has no `config.json`, and several models.
fn with_gguf_advice(error: anyhow::Error, source: &str) -> anyhow::Error {
    if is_id(source) && source.to_lowercase().contains("gguf") {
        return anyhow::anyhow!("{error:#}; name one of its GGUF files, as in {source}:FILE.gguf");
    }
    error
}

/// Reads what every family has, and then the network.
fn load_with<N: Network + 'static>(
    repository: &Repository<'_>,
    config: &Config,
    context: usize,
    load_network: impl FnOnce(&Safetensors) -> Result<N>,
) -> Result<Loaded> {
    // Older models have their generation settings in `config.json`.
    let generation_config = repository.optional_config("generation_config.json")?.unwrap_or_else(|| config.clone());
    let generation = read_generation(&generation_config)?;
    let mut stop_tokens = BTreeSet::from_iter(token_ids(config, "eos_token_id")?);
    stop_tokens.extend(token_ids(&config.section("text_config").unwrap_or_else(|| config.clone()), "eos_token_id")?);
    stop_tokens.extend(token_ids(&generation_config, "eos_token_id")?);
    let suppressed_tokens = token_ids(&generation_config, "suppress_tokens")?;

    let (tokenizer, eos_token) = tokenizer::read(repository, config)?;
    stop_tokens.extend(eos_token);
    let network = Box::new(load_network(&open_weights(repository)?)?);
    Ok(Loaded { network, context, tokenizer, stop_tokens: Vec::from_iter(stop_tokens), suppressed_tokens, generation })
}

fn read_generation(generation_config: &Config) -> Result<Generation> {
    generation_config::refuse_unimplemented(generation_config)?;
    for key in ["begin_suppress_tokens", "forced_decoder_ids"] {
        generation_config.expect(key, json!([]))?;
    }
    Generation::from_config(generation_config)
}

/// A key that has one token or a list.
fn token_ids(config: &Config, key: &str) -> Result<Vec<u32>> {
    let token = |id: &Value| u32::try_from(id.as_u64()?).ok();
    let tokens = config.get(key, |value| match value {
        Value::Array(ids) => ids.iter().map(token).collect(),
        id => Some(vec![token(id)?]),
    })?;
    Ok(tokens.unwrap_or_default())
}

/// The weights are in one file, or in shards that an index lists.
fn open_weights(repository: &Repository<'_>) -> Result<Safetensors> {
    let folder = repository.folder();
    let is_cached_in_shards = folder.join(SHARD_INDEX).exists() && !folder.join(WEIGHTS).exists();
    if !is_cached_in_shards && let Some(whole) = repository.file_if_any(WEIGHTS)? {
        return Ok(Safetensors::open(whole)?);
    }
    let index = repository.optional_config(SHARD_INDEX)?.with_context(|| format!("it has no {WEIGHTS}"))?;
    let weight_map = index["weight_map"].as_object().into_iter().flatten();
    for shard in BTreeSet::from_iter(weight_map.filter_map(|(_, shard)| shard.as_str())) {
        // Only a plain file name is downloaded. `Safetensors::open` judges any other.
        if !shard.contains(['/', '\\', ':']) && shard.ends_with(".safetensors") {
            repository.file(shard)?;
        }
    }
    Ok(Safetensors::open(folder.join(SHARD_INDEX))?)
}
