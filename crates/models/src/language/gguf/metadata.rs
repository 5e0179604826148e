//! Reads a GGUF file's metadata.

use anyhow::{Context, Result};
use cltensor::io::{Gguf, GgufArray, GgufValue};
use serde_json::{Value, json};

use crate::config::{Config, as_count};
use crate::language::Generation;

pub fn required<'a, T>(file: &'a Gguf, key: &str, read: impl Fn(&'a GgufValue) -> Option<T>) -> Result<T> {
    file.metadata().get(key).and_then(read).with_context(|| format!("its {key} is missing, or of the wrong type"))
}

/// A special token, by a name such as `bos`.
pub fn token_id(file: &Gguf, name: &str) -> Option<u32> {
    let id = file.metadata().get(&format!("tokenizer.ggml.{name}_token_id"))?;
    u32::try_from(id.as_u64()?).ok()
}

pub fn suppressed_tokens(file: &Gguf) -> Result<Vec<u32>> {
    const KEY: &str = "tokenizer.ggml.suppress_tokens";
    if !file.metadata().contains_key(KEY) {
        return Ok(Vec::new());
    }
    required(file, KEY, |tokens| as_json(tokens).as_array()?.iter().map(|id| Some(as_count(id)? as u32)).collect())
}

/// The metadata whose keys start with `prefix` and a dot, under the rest of each key.
pub fn section(file: &Gguf, prefix: &str) -> Config {
    let entries = file
        .metadata()
        .iter()
        .filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.strip_prefix('.')?.to_owned(), as_json(value))));
    Config::new(&format!("its {prefix} metadata"), Value::Object(entries.collect()))
}

fn as_json(value: &GgufValue) -> Value {
    match value {
        GgufValue::Array(GgufArray::Bool(items)) => json!(items),
        GgufValue::Array(GgufArray::I32(items)) => json!(items),
        GgufValue::Array(GgufArray::U32(items)) => json!(items),
        _ => (value.as_bool().map(Value::from))
            .or(value.as_i64().map(Value::from))
            .or(value.as_f64().map(Value::from))
            .or(value.as_str().map(Value::from))
            .unwrap_or(json!("an array")),
    }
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
