//! The `config.json` of a Llama, a Qwen2 or a Qwen3. What it asks for is honoured or refused.

use std::f64::consts::TAU;

use anyhow::{Result, bail, ensure};
use cltensor::Pairs;
use serde_json::Value;

use crate::config::Config;
use crate::language::llama::{self, Family, LlamaConfig};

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
    pub o_proj_bias: bool,
    pub mlp_bias: bool,
    pub qk_norm: bool,
    /// Whether the embeddings may serve as `lm_head`.
    pub tie_word_embeddings: bool,
}

pub fn read(config: &Config) -> Result<(LlamaConfig, OptionalTensors)> {
    let family = Family::parse(config["model_type"].as_str().unwrap_or_default())?;
    let class = match family {
        Family::Llama => "LlamaForCausalLM",
        Family::Qwen2 => "Qwen2ForCausalLM",
        Family::Qwen3 => "Qwen3ForCausalLM",
    };
    config.expect_architecture(&[class])?;
    ensure!(config["quantization_config"].is_null(), "its safetensors are quantised; get the model as GGUF");
    config.expect("hidden_act", "silu")?;
    config.expect("partial_rotary_factor", 1)?;
    config.expect("is_causal", true)?;
    config.refuse_unknown(&UNDERSTOOD)?;
    let max_position_embeddings = config.size("max_position_embeddings")?;
    refuse_sliding_window(config, family, max_position_embeddings)?;

    let head_dim = match config["head_dim"] {
        Value::Null => config.size("hidden_size")? / config.size("num_attention_heads")?,
        _ => config.size("head_dim")?,
    };
    let llama_config = LlamaConfig {
        num_hidden_layers: config.size("num_hidden_layers")?,
        head_dim,
        rms_norm_eps: config.required("rms_norm_eps", Value::as_f64)?,
        max_position_embeddings,
        inv_freq: scaled_inv_freq(config, head_dim)?,
        rope_pairs: Pairs::Halves,
    };
    let is_on = |key: &str| config.flag(key).map(Option::unwrap_or_default);
    let attention_bias = family != Family::Qwen2 && is_on("attention_bias")?;
    let optional = OptionalTensors {
        qkv_bias: family == Family::Qwen2 || attention_bias,
        o_proj_bias: attention_bias,
        mlp_bias: family == Family::Llama && is_on("mlp_bias")?,
        qk_norm: family == Family::Qwen3,
        tie_word_embeddings: is_on("tie_word_embeddings")?,
    };
    Ok((llama_config, optional))
}

fn refuse_sliding_window(config: &Config, family: Family, max_positions: usize) -> Result<()> {
    // Qwen's files give a window's size even though `use_sliding_window` turns it off.
    let is_short = config["sliding_window"].as_u64().is_some_and(|window| window < max_positions as u64);
    if family == Family::Llama && is_short {
        return Err(config.unsupported("sliding_window"));
    }
    let all_full = |kinds: &Value| kinds.as_array()?.iter().all(|kind| kind == "full_attention").then_some(());
    config.get("layer_types", all_full).map(drop)
}

fn scaled_inv_freq(config: &Config, head_dim: usize) -> Result<Vec<f64>> {
    let rope_theta = config.get("rope_theta", Value::as_f64)?.unwrap_or(1e4);
    // As in transformers, the older name wins.
    let Some(rope) = config.section("rope_scaling").or(config.section("rope_parameters")) else {
        return llama::inv_freq(rope_theta, head_dim);
    };
    let rope_theta = rope.get("rope_theta", Value::as_f64)?.unwrap_or(rope_theta);
    let rope_type = rope["rope_type"].as_str().or(rope["type"].as_str()).unwrap_or("default");
    let positive = |key: &str| rope.required(key, |value| value.as_f64().filter(|&number| number > 0.0));
    let original_context = || match config.get("original_max_position_embeddings", Value::as_f64)? {
        Some(positions) => Ok(positions),
        None => positive("original_max_position_embeddings"),
    };
    let mut inv_freq = llama::inv_freq(rope_theta, head_dim)?;
    for frequency in &mut inv_freq {
        *frequency *= match rope_type {
            "default" => 1.0,
            "linear" => positive("factor")?.recip(),
            // Low frequencies are divided by the factor, high ones stay, and those between are interpolated.
            "llama3" => {
                let wavelengths_in_context = original_context()? * *frequency / TAU;
                let low = positive("low_freq_factor")?;
                let high = positive("high_freq_factor")?;
                let smooth_factor = ((wavelengths_in_context - low) / (high - low)).clamp(0.0, 1.0);
                smooth_factor + (1.0 - smooth_factor) / positive("factor")?
            }
            other => bail!("its RoPE scaling is {other:.80?}, which does not run here"),
        };
    }
    rope.expect("partial_rotary_factor", 1)?;
    rope.refuse_others(&UNDERSTOOD_IN_ROPE)?;
    Ok(inv_freq)
}
