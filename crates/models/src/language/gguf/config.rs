//! The metadata of a GGUF file that describes its network and its sampling. What it asks for is honoured or refused.

use anyhow::{Result, ensure};
use cltensor::io::{Gguf, GgufValue};
use cltensor::{Device, Pairs};
use serde_json::{Value, json};

use crate::config::Config;
use crate::language::Generation;
use crate::language::llama::{self, Family, LlamaConfig};

/// Llama 3's RoPE scaling comes as this tensor, which divides each frequency.
pub const ROPE_DIVISORS: &str = "rope_freqs.weight";

/// The keys under the architecture's name that are read or checked here, or that the tensors' shapes repeat.
const UNDERSTOOD: [&str; 20] = [
    "attention.causal",
    "attention.head_count",
    "attention.head_count_kv",
    "attention.key_length",
    "attention.layer_norm_rms_epsilon",
    "attention.value_length",
    "block_count",
    "context_length",
    "embedding_length",
    "expert_count",
    "expert_used_count",
    "feed_forward_length",
    "rope.dimension_count",
    "rope.freq_base",
    "rope.scale_linear",
    "rope.scaling.factor",
    "rope.scaling.finetuned",
    "rope.scaling.original_context_length",
    "rope.scaling.type",
    "vocab_size",
];

/// The metadata whose keys start with `prefix` and a dot, under the rest of each key.
fn section(file: &Gguf, prefix: &str) -> Config {
    let as_json = |value: &GgufValue| {
        (value.as_bool().map(Value::from))
            .or(value.as_i64().map(Value::from))
            .or(value.as_f64().map(Value::from))
            .or(value.as_str().map(Value::from))
            .unwrap_or(json!("an array"))
    };
    let entries = file
        .metadata()
        .iter()
        .filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.strip_prefix('.')?.to_owned(), as_json(value))));
    Config::new(&format!("its {prefix} metadata"), Value::Object(entries.collect()))
}

pub fn read_llama_config(file: &Gguf, architecture: &str, family: Family) -> Result<LlamaConfig> {
    let settings = section(file, architecture);
    let experts = settings.get("expert_count", Value::as_f64)?.unwrap_or(0.0);
    ensure!(experts == 0.0, "it is a mixture of experts, which does not run here");
    let head_dim = match settings["attention.key_length"] {
        Value::Null => settings.size("embedding_length")? / settings.size("attention.head_count")?,
        _ => settings.size("attention.key_length")?,
    };
    settings.expect("attention.value_length", head_dim)?;
    settings.expect("rope.dimension_count", head_dim)?;
    settings.expect("attention.causal", true)?;
    let inv_freq = scaled_inv_freq(file, &settings, head_dim)?;
    settings.refuse_others(&UNDERSTOOD)?;
    Ok(LlamaConfig {
        num_hidden_layers: settings.size("block_count")?,
        head_dim,
        rms_norm_eps: settings.required("attention.layer_norm_rms_epsilon", Value::as_f64)?,
        max_position_embeddings: settings.size("context_length")?,
        inv_freq,
        // llama.cpp's converter permutes the rows of Llama's `q_proj` and `k_proj`, so that each pair is interleaved.
        rope_pairs: if family == Family::Llama { Pairs::Neighbours } else { Pairs::Halves },
    })
}

fn scaled_inv_freq(file: &Gguf, settings: &Config, head_dim: usize) -> Result<Vec<f64>> {
    let number = |key: &str| settings.get(key, Value::as_f64);
    let mut inv_freq = llama::inv_freq(number("rope.freq_base")?.unwrap_or(1e4), head_dim)?;
    let factor = match settings.get("rope.scaling.type", Value::as_str)?.unwrap_or("linear") {
        "none" => None,
        "linear" => number("rope.scaling.factor")?.or(number("rope.scale_linear")?).filter(|&factor| factor > 0.0),
        _ => return Err(settings.unsupported("rope.scaling.type")),
    };
    let divisors = match file.entry(ROPE_DIVISORS) {
        Some(_) => file.tensor(ROPE_DIVISORS, &Device::cpu())?.reshape([inv_freq.len()])?.to_vec()?,
        None => vec![1f32; inv_freq.len()],
    };
    for (frequency, divisor) in inv_freq.iter_mut().zip(divisors) {
        *frequency /= factor.unwrap_or(1.0) * f64::from(divisor);
    }
    Ok(inv_freq)
}

/// What llama.cpp's converter kept of `generation_config.json`.
pub fn read_generation(file: &Gguf) -> Result<Generation> {
    let settings = section(file, "general.sampling");
    settings.expect("mirostat", 0)?;
    settings.expect("xtc_probability", 0)?;
    if settings["penalty_repeat"].as_f64().is_some_and(|penalty| penalty != 1.0) {
        // Here the penalty covers the whole conversation.
        settings.expect("penalty_last_n", -1)?;
    }
    let renamed = json!({
        "temperature": settings["temp"],
        "top_k": settings["top_k"].as_i64().map(|top_k| top_k.max(0)),
        "top_p": settings["top_p"],
        "min_p": settings["min_p"],
        "repetition_penalty": settings["penalty_repeat"],
    });
    Generation::from_config(&Config::new("its general.sampling metadata", renamed))
}
