//! A GPT-2 with random weights, for a machine with no network.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use cltensor::{DType, Device, Rng};
use serde_json::json;

const VOCAB_SIZE: usize = 50257;
const POSITIONS: usize = 1024;
const HEAD_DIM: usize = 64;

/// Writes a model of distilgpt2's size, or a tiny one. Its tokenizer is empty, since the benchmark reads no text.
pub fn write_gpt2(folder: &Path, is_small: bool) -> Result<()> {
    let n_layer = if is_small { 2 } else { 6 };
    let n_head = if is_small { 2 } else { 12 };
    let n_embd = n_head * HEAD_DIM;
    let config = json!({
        "model_type": "gpt2", "n_layer": n_layer, "n_head": n_head, "n_embd": n_embd, "n_positions": POSITIONS,
        "layer_norm_epsilon": 1e-5, "eos_token_id": VOCAB_SIZE - 1, "activation_function": "gelu_new",
    });
    fs::write(folder.join("config.json"), config.to_string())?;
    fs::write(folder.join("tokenizer.json"), json!({"model": {"type": "BPE", "vocab": {}, "merges": []}}).to_string())?;

    let mut shapes =
        vec![("wte.weight".into(), vec![VOCAB_SIZE, n_embd]), ("wpe.weight".into(), vec![POSITIONS, n_embd])];
    let mut add_layer = |name: String, weight_shape: &[usize]| {
        shapes.push((format!("{name}.bias"), vec![weight_shape[weight_shape.len() - 1]]));
        shapes.push((format!("{name}.weight"), weight_shape.to_vec()));
    };
    add_layer("ln_f".into(), &[n_embd]);
    for block in 0..n_layer {
        add_layer(format!("h.{block}.ln_1"), &[n_embd]);
        add_layer(format!("h.{block}.attn.c_attn"), &[n_embd, 3 * n_embd]);
        add_layer(format!("h.{block}.attn.c_proj"), &[n_embd, n_embd]);
        add_layer(format!("h.{block}.ln_2"), &[n_embd]);
        add_layer(format!("h.{block}.mlp.c_fc"), &[n_embd, 4 * n_embd]);
        add_layer(format!("h.{block}.mlp.c_proj"), &[4 * n_embd, n_embd]);
    }

    let mut rng = Rng::new(0);
    let mut tensors = BTreeMap::new();
    for (name, shape) in shapes {
        let is_norm_weight = name.contains("ln_") && name.ends_with("weight");
        let mean = if is_norm_weight { 1.0 } else { 0.0 };
        tensors.insert(name, rng.normal(shape, DType::F32, &Device::cpu())? * 0.02 + mean);
    }
    Ok(cltensor::io::write_safetensors(folder.join("model.safetensors"), &tensors)?)
}
