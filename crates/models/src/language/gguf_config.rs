//! The metadata of a GGUF file that describes its network and its sampling. What it asks for is honoured or refused.

use anyhow::{Result, ensure};
use cltensor::io::{Gguf, GgufValue};
use cltensor::{Device, Pairs};
use hub::Sampling;
use serde_json::{Value, json};

use super::transformer::{Config, frequencies};

/// Llama 3's scaling of RoPE comes as a tensor.
pub const ROPE_DIVISORS: &str = "rope_freqs.weight";

/// The keys under the family's name that are read or checked here, or that the tensors' shapes repeat.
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
fn section(file: &Gguf, prefix: &str) -> hub::Config {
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
    hub::Config::new(&format!("its {prefix} metadata"), Value::Object(entries.collect()))
}

pub fn read(file: &Gguf, family: &str) -> Result<Config> {
    let settings = section(file, family);
    let number = |key: &str| settings.get(key, Value::as_f64);
    ensure!(number("expert_count")?.unwrap_or(0.0) == 0.0, "it is a mixture of experts, which does not run here");
    let head_width = match settings["attention.key_length"] {
        Value::Null => settings.size("embedding_length")? / settings.size("attention.head_count")?,
        _ => settings.size("attention.key_length")?,
    };
    settings.expect("attention.value_length", head_width)?;
    settings.expect("rope.dimension_count", head_width)?;
    settings.expect("attention.causal", true)?;

    let mut frequencies = frequencies(number("rope.freq_base")?.unwrap_or(1e4), head_width)?;
    let factor = match settings.get("rope.scaling.type", Value::as_str)?.unwrap_or("linear") {
        "none" => None,
        "linear" => number("rope.scaling.factor")?.or(number("rope.scale_linear")?).filter(|&factor| factor > 0.0),
        _ => return Err(settings.unsupported("rope.scaling.type")),
    };
    let divisors = match file.entry(ROPE_DIVISORS) {
        Some(_) => file.tensor(ROPE_DIVISORS, &Device::cpu())?.reshape([frequencies.len()])?.to_vec()?,
        None => vec![1f32; frequencies.len()],
    };
    for (frequency, divisor) in frequencies.iter_mut().zip(divisors) {
        *frequency /= factor.unwrap_or(1.0) * f64::from(divisor);
    }
    settings.refuse_others(&UNDERSTOOD)?;
    Ok(Config {
        layers: settings.size("block_count")?,
        head_width,
        eps: settings.required("attention.layer_norm_rms_epsilon", Value::as_f64)?,
        positions: settings.size("context_length")?,
        frequencies,
        // llama.cpp's converter permutes the rows of Llama's queries and keys.
        pairs: if family == "llama" { Pairs::Neighbours } else { Pairs::Halves },
    })
}

/// What llama.cpp's converter kept of `generation_config.json`.
pub fn sampling(file: &Gguf) -> Result<Sampling> {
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
    Sampling::read(&hub::Config::new("its general.sampling metadata", renamed))
}
