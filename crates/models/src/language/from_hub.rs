//! A model as transformers saves it, in a folder or on Hugging Face.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use cltensor::io::{Entry, Safetensors};
use cltensor::{Device, Tensor, Weight};
use hub::{Generation, Repository, UsedTensors};
use serde_json::{Value, json};
use tokenizers::Tokenizer;

use super::hub_config::{self, OptionalTensors};
use super::template::Template;
use super::text::Text;
use super::transformer::{Transformer, Weights};

const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const SPECIAL_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// The name that transformers has for a tensor.
fn renamed(name: &str) -> String {
    let part = |part| match part {
        "token_embd" => "model.embed_tokens",
        "output_norm" => "model.norm",
        "output" => "lm_head",
        "blk" => "model.layers",
        "attn_norm" => "input_layernorm",
        "attn_q" => "self_attn.q_proj",
        "attn_k" => "self_attn.k_proj",
        "attn_v" => "self_attn.v_proj",
        "attn_q_norm" => "self_attn.q_norm",
        "attn_k_norm" => "self_attn.k_norm",
        "attn_output" => "self_attn.o_proj",
        "ffn_norm" => "post_attention_layernorm",
        "ffn_gate" => "mlp.gate_proj",
        "ffn_up" => "mlp.up_proj",
        "ffn_down" => "mlp.down_proj",
        same => same,
    };
    Vec::from_iter(name.split('.').map(part)).join(".")
}

struct Checkpoint {
    file: Safetensors,
    optional: OptionalTensors,
    used: UsedTensors,
}

impl Weights for Checkpoint {
    /// The configuration decides, so a tensor that is missing or is left over is an error.
    fn has(&self, name: &str) -> bool {
        match name.rsplit('.').collect::<Vec<_>>()[..] {
            ["weight", "output"] => self.file.entry(&renamed(name)).is_some() || !self.optional.is_tied,
            ["weight", "attn_q_norm" | "attn_k_norm", ..] => self.optional.qk_norm,
            ["bias", "attn_q" | "attn_k" | "attn_v", ..] => self.optional.qkv_bias,
            ["bias", "attn_output", ..] => self.optional.output_bias,
            ["bias", ..] => self.optional.mlp_bias,
            _ => false,
        }
    }

    fn tensor(&self, name: &str, device: &Device) -> cltensor::Result<Tensor> {
        self.file.tensor(self.used.note(&renamed(name)), device)
    }

    fn weight(&self, name: &str, device: &Device) -> cltensor::Result<Weight> {
        let size = |entry: &Entry| Some(entry.shape().iter().product::<usize>() * entry.dtype()?.size());
        let room = device.info().max_allocation as usize;
        let Some(bytes) = self.file.entry(&renamed(name)).and_then(size).filter(|&bytes| bytes > room) else {
            return self.tensor(name, device).map(Weight::from);
        };
        let parts = self.tensor(name, &Device::cpu())?.chunk(bytes / room + 2, 0)?;
        let parts = parts.iter().map(|part| part.to_device(device).map(Weight::from));
        Weight::cat(&Vec::from_iter(&parts.collect::<cltensor::Result<Vec<_>>>()?))
    }
}

pub(super) fn load(model: &str, context: Option<usize>, device: &Device) -> Result<(Transformer, Text)> {
    let repository = Repository::open(model)?;
    // A model that does not run should not wait for its weights.
    let settings = repository.config("config.json")?;
    let (config, optional) = hub_config::read(&settings)?;
    let generation = Generation::read(&Generation::config(&repository, &settings)?, &settings)?;
    let text = text(&repository, generation)?;
    let file = Safetensors::open(weights(&repository)?)?;
    let checkpoint = Checkpoint { file, optional, used: UsedTensors::default() };
    let transformer = Transformer::load(config, &checkpoint, context, device)?;
    // Older checkpoints store RoPE's frequencies, which transformers also computes again.
    let names = checkpoint.file.entries().map(Entry::name).filter(|name| !name.ends_with("rotary_emb.inv_freq"));
    checkpoint.used.expect_all(names)?;
    Ok((transformer, text))
}

/// The file of weights, or the index of its shards.
fn weights(repository: &Repository) -> Result<PathBuf> {
    let folder = repository.folder();
    let is_cached_in_shards = folder.join(INDEX).exists() && !folder.join(WEIGHTS).exists();
    if !is_cached_in_shards && let Some(whole) = repository.file_if_any(WEIGHTS)? {
        return Ok(whole);
    }
    let index = repository.optional_config(INDEX)?.with_context(|| format!("it has no {WEIGHTS}"))?;
    let shards = index["weight_map"].as_object().into_iter().flat_map(|map| map.values().filter_map(Value::as_str));
    // Any other name is left for `Safetensors::open` to judge.
    let is_plain = |name: &&str| !name.contains(['/', '\\', ':']) && name.ends_with(".safetensors");
    Ok(repository.folder_with(&Vec::from_iter(BTreeSet::from_iter(shards.filter(is_plain))))?.join(INDEX))
}

fn text(repository: &Repository, generation: Generation) -> Result<Text> {
    let described = hub::read_text(&repository.file("tokenizer.json")?)?;
    let mut tokenizer: Tokenizer = described.parse().map_err(Error::from_boxed).context("tokenizer.json")?;
    // Fine-tuning leaves these in the file, and they would cut or pad a prompt.
    tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
    let options = repository.optional_config("tokenizer_config.json")?.unwrap_or(hub::Config::new("", json!({})));

    let mut special_tokens = BTreeMap::new();
    for key in SPECIAL_TOKENS {
        let spelling = options[key].as_str().or(options[key]["content"].as_str());
        special_tokens.extend(spelling.map(|spelling| (key.to_owned(), spelling.to_owned())));
    }
    let mut stops = generation.stops;
    stops.extend(special_tokens.get("eos_token").and_then(|eos| tokenizer.token_to_id(eos)));

    let templates = &options["chat_template"];
    let default = templates.as_array().into_iter().flatten().find(|named| named["name"] == "default");
    let listed = default.map_or(templates, |named| &named["template"]).as_str();
    let own_file = repository.optional_text("chat_template.jinja")?;
    let template = own_file.as_deref().or(listed).map(|source| Template::new(source, special_tokens));
    let first = tokenizer.encode_fast("", true).map_err(Error::from_boxed)?.get_ids().first().copied();
    Ok(Text { tokenizer, template, first, stops, sampling: generation.sampling })
}
