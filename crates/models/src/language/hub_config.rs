//! The `config.json` of a Llama, a Qwen2 or a Qwen3. What it asks for is honoured or refused.

use std::f64::consts::TAU;

use anyhow::{Result, bail, ensure};
use cltensor::Pairs;
use serde_json::Value;

use super::transformer::{Config, frequencies};

/// Of the keys that describe the computation, those that are read or checked here, or that only count for a feature
/// which is refused.
const UNDERSTOOD: [&str; 14] = [
    "attention_bias",
    "hidden_act",
    "is_causal",
    "max_position_embeddings",
    "max_window_layers",
    "mlp_bias",
    "num_attention_heads",
    "original_max_position_embeddings",
    "partial_rotary_factor",
    "rms_norm_eps",
    "rope_parameters",
    "rope_scaling",
    "rope_theta",
    "sliding_window",
];
const UNDERSTOOD_IN_ROPE: [&str; 8] = [
    "rope_type",
    "type",
    "rope_theta",
    "partial_rotary_factor",
    "factor",
    "low_freq_factor",
    "high_freq_factor",
    "original_max_position_embeddings",
];

/// Which of the tensors that only some models have are part of this one.
pub struct OptionalTensors {
    pub qkv_bias: bool,
    /// Of attention's output projection.
    pub output_bias: bool,
    pub mlp_bias: bool,
    pub qk_norm: bool,
    /// Whether the embeddings may serve as `lm_head`.
    pub is_tied: bool,
}

pub fn read(settings: &hub::Config) -> Result<(Config, OptionalTensors)> {
    let family = settings["model_type"].as_str().unwrap_or_default();
    settings.expect_architecture(&[super::class_of(family)?])?;
    ensure!(settings["quantization_config"].is_null(), "its safetensors are quantised; get the model as GGUF");
    settings.expect("hidden_act", "silu")?;
    settings.expect("partial_rotary_factor", 1)?;
    settings.expect("is_causal", true)?;
    settings.refuse_unknown(&UNDERSTOOD)?;
    let positions = settings.size("max_position_embeddings")?;
    refuse_sliding_window(settings, family, positions)?;

    let head_width = match settings["head_dim"] {
        Value::Null => settings.size("hidden_size")? / settings.size("num_attention_heads")?,
        _ => settings.size("head_dim")?,
    };
    let config = Config {
        layers: settings.size("num_hidden_layers")?,
        head_width,
        eps: settings.required("rms_norm_eps", Value::as_f64)?,
        positions,
        frequencies: rope_frequencies(settings, head_width)?,
        pairs: Pairs::Halves,
    };
    let is_on = |key: &str| settings.flag(key).map(Option::unwrap_or_default);
    let attention_bias = family != "qwen2" && is_on("attention_bias")?;
    let optional = OptionalTensors {
        qkv_bias: family == "qwen2" || attention_bias,
        output_bias: attention_bias,
        mlp_bias: family == "llama" && is_on("mlp_bias")?,
        qk_norm: family == "qwen3",
        is_tied: is_on("tie_word_embeddings")?,
    };
    Ok((config, optional))
}

/// Qwen's files give a window's size even though `use_sliding_window` turns it off.
fn refuse_sliding_window(settings: &hub::Config, family: &str, positions: usize) -> Result<()> {
    let is_short = settings["sliding_window"].as_u64().is_some_and(|window| window < positions as u64);
    if family == "llama" && is_short {
        return Err(settings.unsupported("sliding_window"));
    }
    let all_full = |kinds: &Value| kinds.as_array()?.iter().all(|kind| kind == "full_attention").then_some(());
    settings.get("layer_types", all_full).map(drop)
}

fn rope_frequencies(settings: &hub::Config, head_width: usize) -> Result<Vec<f64>> {
    let base = settings.get("rope_theta", Value::as_f64)?.unwrap_or(1e4);
    // As in transformers, the older name wins.
    let Some(rope) = settings.section("rope_scaling").or(settings.section("rope_parameters")) else {
        return frequencies(base, head_width);
    };
    let kind = rope["rope_type"].as_str().or(rope["type"].as_str()).unwrap_or("default");
    let positive = |key: &str| rope.required(key, |value| value.as_f64().filter(|&number| number > 0.0));
    let original_context = || match settings.get("original_max_position_embeddings", Value::as_f64)? {
        Some(positions) => Ok(positions),
        None => positive("original_max_position_embeddings"),
    };
    let mut frequencies = frequencies(rope.get("rope_theta", Value::as_f64)?.unwrap_or(base), head_width)?;
    for frequency in &mut frequencies {
        *frequency *= match kind {
            "default" => 1.0,
            "linear" => positive("factor")?.recip(),
            // Pairs that turned few times in the original context are slowed, and those that turned often are not.
            "llama3" => {
                let turns = original_context()? * *frequency / TAU;
                let few = positive("low_freq_factor")?;
                let many = positive("high_freq_factor")?;
                let unscaled = ((turns - few) / (many - few)).clamp(0.0, 1.0);
                unscaled + (1.0 - unscaled) / positive("factor")?
            }
            other => bail!("its positions are scaled by {other:.80?}, which does not run here"),
        };
    }
    rope.expect("partial_rotary_factor", 1)?;
    rope.refuse_others(&UNDERSTOOD_IN_ROPE)?;
    Ok(frequencies)
}
