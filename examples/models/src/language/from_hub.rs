//! A model as transformers saves it, in a folder or on Hugging Face.

use std::collections::BTreeSet;
use std::f64::consts::TAU;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};
use cltensor::io::{Entry, Safetensors};
use cltensor::{Device, Pairs, Tensor, Weight};
use hub::Hub;
use serde_json::Value;
use tokenizers::Tokenizer;

use super::text::Text;
use super::transformer::{Config, Transformer, Weights, frequencies};

const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const TEMPLATE: &str = "chat_template.jinja";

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

impl Weights for Safetensors {
    fn has(&self, name: &str) -> bool {
        self.entry(&renamed(name)).is_some()
    }

    fn tensor(&self, name: &str, device: &Device) -> cltensor::Result<Tensor> {
        Safetensors::tensor(self, &renamed(name), device)
    }

    fn weight(&self, name: &str, device: &Device) -> cltensor::Result<Weight> {
        let size = |entry: &Entry| Some(entry.shape().iter().product::<usize>() * entry.dtype()?.size());
        let (bytes, room) = (self.entry(&renamed(name)).and_then(size), device.info().max_allocation as usize);
        let Some(bytes) = bytes.filter(|&bytes| bytes > room) else {
            return Weights::tensor(self, name, device).map(Weight::from);
        };
        let parts = Weights::tensor(self, name, &Device::cpu())?.chunk(bytes / room + 2, 0)?;
        let parts = parts.iter().map(|part| part.to_device(device).map(Weight::from));
        Weight::cat(&Vec::from_iter(&parts.collect::<cltensor::Result<Vec<_>>>()?))
    }
}

pub(super) fn load(model: &str, context: Option<usize>, device: &Device) -> Result<(Transformer, Text)> {
    let hub = Hub::from_environment()?;
    // A model that does not run should not wait for its weights.
    let settings = json(&hub.folder(model, &["config.json"])?.join("config.json"))?;
    let (config, text) = (config(&settings)?, text(&hub, model, &settings)?);
    let file = Safetensors::open(weights(&hub, model)?)?;
    ensure!(settings["tie_word_embeddings"] != false || file.has("output.weight"), "it has no lm_head to give tokens");
    Ok((Transformer::load(config, &file, context, device)?, text))
}

fn json(path: &Path) -> Result<Value> {
    let read = || Ok::<_, Error>(serde_json::from_str(fs::read_to_string(path)?.trim_start_matches('\u{FEFF}'))?);
    read().with_context(|| path.display().to_string())
}

/// The file of weights, or the index of its shards.
fn weights(hub: &Hub, model: &str) -> Result<PathBuf> {
    let folder = hub.folder(model, &[])?;
    if !folder.join(INDEX).exists() && (hub.fetch_if_any(model, WEIGHTS)? || !hub.fetch_if_any(model, INDEX)?) {
        return Ok(folder.join(WEIGHTS));
    }
    let index = json(&folder.join(INDEX))?;
    let shards = index["weight_map"].as_object().into_iter().flat_map(|map| map.values().filter_map(Value::as_str));
    // Any other name is left for `Safetensors::open` to judge.
    let is_plain = |name: &&str| !name.contains(['/', '\\', ':']) && name.ends_with(".safetensors");
    Ok(hub.folder(model, &Vec::from_iter(BTreeSet::from_iter(shards.filter(is_plain))))?.join(INDEX))
}

fn config(settings: &Value) -> Result<Config> {
    super::check_architecture(settings["model_type"].as_str().unwrap_or_default())?;
    ensure!(settings["use_sliding_window"] != true, "it has a sliding window, which does not run here");
    ensure!(settings["quantization_config"].is_null(), "its safetensors are quantised; get the model as GGUF");
    ensure!(settings["hidden_act"].as_str().unwrap_or("silu") == "silu", "its activation is not silu");
    let number = |within: &Value, key: &str| within[key].as_f64().with_context(|| format!("config.json has no {key}"));
    let size = |key: &str| number(settings, key).map(|size| size as usize);
    let head_width = match size("head_dim") {
        Ok(width) => width,
        Err(_) => size("hidden_size")? / size("num_attention_heads")?.max(1),
    };
    let rope = settings.get("rope_parameters").filter(|rope| !rope.is_null()).unwrap_or(&settings["rope_scaling"]);
    let base = number(rope, "rope_theta").or(number(settings, "rope_theta")).unwrap_or(1e4);
    let mut frequencies = frequencies(base, head_width)?;
    for frequency in &mut frequencies {
        *frequency *= match rope["rope_type"].as_str().or(rope["type"].as_str()).unwrap_or("default") {
            "default" => 1.0,
            "linear" => number(rope, "factor")?.recip(),
            // Pairs that turned few times in the original context are slowed, and those that turned often are not.
            "llama3" => {
                let turns = number(rope, "original_max_position_embeddings")? * *frequency / TAU;
                let (few, many) = (number(rope, "low_freq_factor")?, number(rope, "high_freq_factor")?);
                let unscaled = ((turns - few) / (many - few)).clamp(0.0, 1.0);
                unscaled + (1.0 - unscaled) / number(rope, "factor")?
            }
            other => bail!("its positions are scaled by {other:.80?}, which does not run here"),
        };
    }
    let (layers, positions) = (size("num_hidden_layers")?, size("max_position_embeddings")?);
    Ok(Config {
        layers,
        head_width,
        eps: number(settings, "rms_norm_eps")?,
        positions,
        frequencies,
        pairs: Pairs::Halves,
    })
}

fn text(hub: &Hub, model: &str, settings: &Value) -> Result<Text> {
    let folder = hub.folder(model, &["tokenizer.json", "tokenizer_config.json"])?;
    let mut tokenizer =
        Tokenizer::from_file(folder.join("tokenizer.json")).map_err(Error::from_boxed).context("tokenizer.json")?;
    // Fine-tuning leaves these in the file, and they would cut or pad a prompt.
    tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
    let options = json(&folder.join("tokenizer_config.json"))?;
    let templates = &options["chat_template"];
    let default = templates.as_array().into_iter().flatten().find(|named| named["name"] == "default");
    let listed = default.map_or(templates, |named| &named["template"]).as_str();
    let template = if folder.join(TEMPLATE).exists() || (listed.is_none() && hub.fetch_if_any(model, TEMPLATE)?) {
        Some(fs::read_to_string(folder.join(TEMPLATE)).context(TEMPLATE)?)
    } else {
        listed.map(String::from)
    };
    let spelling = |key: &str| options[key].as_str().or(options[key]["content"].as_str()).map(String::from);
    let (bos, eos) = (spelling("bos_token"), spelling("eos_token"));
    let ends = &settings["eos_token_id"];
    let ends = ends.as_array().map_or(std::slice::from_ref(ends), |ends| ends).iter().filter_map(Value::as_u64);
    let stops = ends.map(|id| id as u32).chain(eos.as_ref().and_then(|eos| tokenizer.token_to_id(eos))).collect();
    let first = tokenizer.encode_fast("", true).map_err(Error::from_boxed)?.get_ids().first().copied();
    Ok(Text { tokenizer, template, bos, eos, first, stops })
}
