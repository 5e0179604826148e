//! The RoPE that a `config.json` describes.

use std::f64::consts::TAU;

use anyhow::{Context, Result, bail};
use cltensor::Pairs;
use serde_json::{Value, json};

use crate::config::Config;
use crate::language::transformer::architecture::Family;
use crate::language::transformer::rope::{QueryScaling, Rope, Yarn};

const UNDERSTOOD: &str = "attention_factor beta_fast beta_slow factor finetuned high_freq_factor llama_4_scaling_beta \
    low_freq_factor max_position_embeddings mscale mscale_all_dim original_max_position_embeddings \
    partial_rotary_factor rope_theta rope_type truncate type";
/// Qwen3.5's RoPE has sections for a picture's rows and columns. In a text they all take one position.
const MULTIMODAL: [&str; 2] = ["mrope_interleaved", "mrope_section"];

/// An entry of `layer_types`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LayerType {
    Full,
    Sliding,
    Linear,
}

pub fn read(config: &Config, family: Family, layer_type: LayerType, head_dim: usize) -> Result<Rope> {
    let parameters = parameters(config, family, layer_type);
    let mut understood = Vec::from_iter(UNDERSTOOD.split(' '));
    understood.extend(MULTIMODAL.into_iter().filter(|_| family == Family::Qwen3_5));
    parameters.refuse_others(&understood)?;
    let rope_type = parameters["rope_type"].as_str().or(parameters["type"].as_str()).unwrap_or("default");
    let number = |key: &str| parameters.positive(key)?.with_context(|| format!("its {rope_type} RoPE has no {key}"));

    let rotated_share = parameters.positive("partial_rotary_factor")?.unwrap_or(1.0);
    if family != Family::Qwen3_5 && rope_type != "proportional" {
        config.expect("partial_rotary_factor", 1)?;
        parameters.expect("partial_rotary_factor", 1)?;
    }
    let rotated_dim = (head_dim as f64 * rotated_share) as usize;
    let dim = if rope_type == "proportional" { head_dim } else { rotated_dim };
    let mut rope = Rope::new(number("rope_theta")?, dim, Pairs::Halves)?;
    let original_context = || match config.positive("original_max_position_embeddings")? {
        Some(positions) => Ok(positions),
        None => number("original_max_position_embeddings")
            .or_else(|_| Ok::<_, anyhow::Error>(config.size("max_position_embeddings")? as f64)),
    };
    match rope_type {
        "default" => {}
        "linear" => {
            let factor = number("factor")?;
            rope.scale(|_, _| factor.recip());
        }
        // The slowest pairs do not turn at all.
        "proportional" => {
            let factor = parameters.positive("factor")?.unwrap_or(1.0);
            rope.scale(|pair, _| if pair < rotated_dim / 2 { factor.recip() } else { 0.0 });
        }
        // Low frequencies are divided by the factor, high ones stay, and those between are interpolated.
        "llama3" => {
            let [factor, low, high] = [number("factor")?, number("low_freq_factor")?, number("high_freq_factor")?];
            let context = original_context()?;
            rope.scale(|_, frequency| {
                let smooth_factor = ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                smooth_factor + (1.0 - smooth_factor) / factor
            });
        }
        "yarn" => {
            let longest = config.size("max_position_embeddings")? as f64;
            scale_by_yarn(&mut rope, &parameters, original_context()?, longest)?;
        }
        other => bail!("its RoPE scaling is {other:.80?}, which does not run here"),
    }
    if let Some(beta) = parameters.get("llama_4_scaling_beta", Value::as_f64)? {
        rope.query_scaling = Some(QueryScaling { beta, period: original_context()? as usize });
    }
    Ok(rope)
}

/// The settings for one type of layer, with those that older files keep at the top.
fn parameters(config: &Config, family: Family, layer_type: LayerType) -> Config {
    let is_local = family.is_gemma() && layer_type == LayerType::Sliding;
    let by_type =
        || config.section("rope_parameters")?.section(if is_local { "sliding_attention" } else { "full_attention" });
    // As in transformers, the older name wins.
    let stated = match family {
        _ if is_local => by_type(),
        Family::Gemma3 | Family::Gemma4 => config.section("rope_scaling").or_else(by_type),
        _ => config.section("rope_scaling").or(config.section("rope_parameters")),
    };
    let (theta_key, usual_theta) = match family {
        _ if is_local => ("rope_local_base_freq", 1e4),
        Family::Gemma3 | Family::Gemma4 => ("rope_theta", 1e6),
        _ => ("rope_theta", 1e4),
    };
    let thetas = [by_type().map_or(Value::Null, |own| own["rope_theta"].clone()), config[theta_key].clone()];
    let theta = thetas.into_iter().find(|theta| !theta.is_null()).unwrap_or(usual_theta.into());
    let usual = match family {
        Family::Gemma4 if !is_local => json!({"rope_type": "proportional", "partial_rotary_factor": 0.25}),
        _ => json!({}),
    };
    let stated = stated.unwrap_or_else(|| Config::new("config.json", usual));
    stated.with_defaults(json!({"rope_theta": theta, "partial_rotary_factor": config["partial_rotary_factor"]}))
}

fn scale_by_yarn(rope: &mut Rope, parameters: &Config, original_context: f64, longest_context: f64) -> Result<()> {
    let number =
        |key: &str| Ok::<_, anyhow::Error>(parameters.get(key, Value::as_f64)?.filter(|&number| number != 0.0));
    let yarn = Yarn {
        factor: parameters.positive("factor")?.unwrap_or(longest_context / original_context),
        original_context,
        beta_fast: number("beta_fast")?.unwrap_or(32.0),
        beta_slow: number("beta_slow")?.unwrap_or(1.0),
        truncates: parameters.flag("truncate")?.unwrap_or(true),
    };
    rope.scale_by_yarn(&yarn);
    let usual = match number("mscale")?.zip(number("mscale_all_dim")?) {
        Some((mscale, of_all)) => yarn.magnitude(mscale) / yarn.magnitude(of_all),
        None => yarn.magnitude(1.0),
    };
    rope.attention_factor = parameters.positive("attention_factor")?.unwrap_or(usual);
    Ok(())
}
