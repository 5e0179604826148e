//! Loads a model as transformers saves it, from a folder or from the Hugging Face Hub.

mod llama_checkpoint;
mod llama_config;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Error, Result};
use cltensor::io::Safetensors;
use cltensor::{DType, Device};
use serde_json::{Value, json};

use super::Generation;
use super::gpt2::{Gpt2, Gpt2Config};
use super::llama::Llama;
use super::model::{LoadOptions, Loaded};
use super::network::Network;
use super::template::ChatTemplate;
use super::tokenizer::Tokenizer;
use crate::config::Config;
use crate::generation_config;
use crate::hub::{OnProgress, Repository};
use llama_checkpoint::LlamaCheckpoint;

const WEIGHTS: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";
/// The keys of `tokenizer_config.json` that a chat template gets as variables.
const TEMPLATE_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// The weights come last, so that a model that is refused does not wait for their download.
pub fn load(source: &str, device: &Device, options: LoadOptions, on_progress: OnProgress<'_>) -> Result<Loaded> {
    let repository = Repository::open(source, on_progress)?;
    let config = repository.config("config.json")?;
    if config["model_type"] == "gpt2" {
        let gpt2_config = Gpt2Config::read(&config)?;
        let context = options.context_within(gpt2_config.n_positions)?;
        let dtype = options.dtype_among(&[DType::F32, DType::F16, DType::BF16])?;
        let mut loaded =
            load_with(&repository, &config, context, |file| Gpt2::load(&gpt2_config, file, dtype, device))?;
        // In GPT-2's training, each document followed the end of another.
        loaded.tokenizer.empty_prompt_token = Some(gpt2_config.eos_token_id);
        return Ok(loaded);
    }
    let (llama_config, optional_tensors) = llama_config::read(&config)?;
    let context = options.context_within(llama_config.max_position_embeddings)?;
    options.dtype_among(&[DType::F32])?;
    load_with(&repository, &config, context, |file| {
        let checkpoint = LlamaCheckpoint::new(file, optional_tensors);
        let llama = Llama::load(&llama_config, &checkpoint, context, device)?;
        checkpoint.expect_all_used()?;
        Ok(llama)
    })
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
    let mut stop_tokens = BTreeSet::from_iter(eos_token_ids(config)?);
    stop_tokens.extend(eos_token_ids(&generation_config)?);

    let (tokenizer, eos_token) = read_tokenizer(repository)?;
    stop_tokens.extend(eos_token);
    let network = Box::new(load_network(&open_weights(repository)?)?);
    Ok(Loaded { network, context, tokenizer, stop_tokens: Vec::from_iter(stop_tokens), generation })
}

fn read_generation(generation_config: &Config) -> Result<Generation> {
    generation_config::refuse_unimplemented(generation_config)?;
    for key in ["suppress_tokens", "begin_suppress_tokens", "forced_decoder_ids"] {
        generation_config.expect(key, json!([]))?;
    }
    Generation::from_config(generation_config)
}

/// `eos_token_id` is one token or a list.
fn eos_token_ids(config: &Config) -> Result<Vec<u32>> {
    let token = |id: &Value| u32::try_from(id.as_u64()?).ok();
    let tokens = config.get("eos_token_id", |value| match value {
        Value::Array(ids) => ids.iter().map(token).collect(),
        id => Some(vec![token(id)?]),
    })?;
    Ok(tokens.unwrap_or_default())
}

/// Also gives the `eos_token` of `tokenizer_config.json`.
fn read_tokenizer(repository: &Repository<'_>) -> Result<(Tokenizer, Option<u32>)> {
    let mut inner = repository.tokenizer()?;
    // Fine-tuning leaves these in the file, and they would cut or pad a prompt.
    inner.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
    let bos_token = inner.encode_fast("", true).map_err(Error::from_boxed)?.get_ids().first().copied();

    let config = repository.optional_config("tokenizer_config.json")?.unwrap_or(Config::new("", json!({})));
    let mut special_tokens = BTreeMap::new();
    for key in TEMPLATE_TOKENS {
        if let Some(spelling) = config[key].as_str().or(config[key]["content"].as_str()) {
            special_tokens.insert(key.to_owned(), spelling.to_owned());
        }
    }
    let eos_token = special_tokens.get("eos_token").and_then(|spelling| inner.token_to_id(spelling));

    let template_file = repository.optional_text("chat_template.jinja")?;
    let template = template_file.as_deref().or(default_template(&config));
    let chat_template = template.map(|source| ChatTemplate::new(source, special_tokens));
    Ok((Tokenizer { inner, chat_template, bos_token, empty_prompt_token: None }, eos_token))
}

/// `chat_template` is one template, or a list of named ones.
fn default_template(tokenizer_config: &Config) -> Option<&str> {
    match &tokenizer_config["chat_template"] {
        Value::Array(templates) => templates.iter().find(|named| named["name"] == "default")?["template"].as_str(),
        template => template.as_str(),
    }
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
