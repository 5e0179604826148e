//! A checkpoint of random weights, to time the model on a machine with no network.

use std::path::Path;

use anyhow::Result;
use cltensor::{DType, Device, Rng};
use serde_json::json;

use crate::model::FILES;

const VOCABULARY: usize = 50257;
const POSITIONS: usize = 1024;
const HEAD_WIDTH: usize = 64;

/// Writes [`FILES`] into `folder`. distilgpt2 has 6 layers of 12 heads.
pub fn write_checkpoint(folder: &Path, layers: usize, heads: usize) -> Result<()> {
    let width = heads * HEAD_WIDTH;
    let config = json!({
        "n_layer": layers, "n_head": heads, "n_embd": width, "n_positions": POSITIONS,
        "layer_norm_epsilon": 1e-5, "eos_token_id": VOCABULARY - 1, "activation_function": "gelu_new",
    });
    std::fs::write(folder.join(FILES[0]), config.to_string())?;

    let mut shapes =
        vec![("wte.weight".into(), vec![VOCABULARY, width]), ("wpe.weight".into(), vec![POSITIONS, width])];
    let mut affine = |name: String, weight: &[usize]| {
        shapes.push((format!("{name}.bias"), vec![weight[weight.len() - 1]]));
        shapes.push((format!("{name}.weight"), weight.to_vec()));
    };
    affine("ln_f".into(), &[width]);
    for layer in 0..layers {
        affine(format!("h.{layer}.ln_1"), &[width]);
        affine(format!("h.{layer}.attn.c_attn"), &[width, 3 * width]);
        affine(format!("h.{layer}.attn.c_proj"), &[width, width]);
        affine(format!("h.{layer}.ln_2"), &[width]);
        affine(format!("h.{layer}.mlp.c_fc"), &[width, 4 * width]);
        affine(format!("h.{layer}.mlp.c_proj"), &[4 * width, width]);
    }
    let mut rng = Rng::new(0);
    let mut weights = Vec::new();
    for (name, shape) in shapes {
        let mean = if name.contains("ln_") && name.ends_with("weight") { 1.0 } else { 0.0 };
        weights.push((name, rng.normal(shape, DType::F32, &Device::cpu())? * 0.02 + mean));
    }
    Ok(cltensor::io::write_safetensors(folder.join(FILES[1]), weights.iter().map(|(name, weight)| (name, weight)))?)
}
