//! The settings of the model and of its adapter, in the JSON files of transformers and of PEFT.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

pub struct BertConfig {
    pub vocabulary: usize,
    pub positions: usize,
    pub token_types: usize,
    pub layers: usize,
    pub heads: usize,
    pub width: usize,
    pub intermediate: usize,
    pub eps: f64,
}

impl BertConfig {
    pub fn read(folder: &Path) -> Result<BertConfig> {
        let file = "config.json";
        let config = read_json(folder, file)?;
        for (key, known) in [("model_type", "bert"), ("hidden_act", "gelu"), ("position_embedding_type", "absolute")] {
            let value = &config[key];
            ensure!(value.is_null() || value == known, "{key} in {file} is {value}, and this example needs {known}");
        }
        Ok(BertConfig {
            vocabulary: size(&config, "vocab_size", file)?,
            positions: size(&config, "max_position_embeddings", file)?,
            token_types: size(&config, "type_vocab_size", file)?,
            layers: size(&config, "num_hidden_layers", file)?,
            heads: size(&config, "num_attention_heads", file)?,
            width: size(&config, "hidden_size", file)?,
            intermediate: size(&config, "intermediate_size", file)?,
            eps: config["layer_norm_eps"].as_f64().unwrap_or(1e-12),
        })
    }
}

#[derive(Clone, Copy)]
pub struct LoraConfig {
    pub rank: usize,
    pub alpha: f64,
}

impl LoraConfig {
    const FILE: &str = "adapter_config.json";

    pub fn read(folder: &Path) -> Result<LoraConfig> {
        let file = LoraConfig::FILE;
        let config = read_json(folder, file)?;
        // Other options show in the names or the shapes of the adapter's tensors.
        let has_own_alphas = config["alpha_pattern"].as_object().is_some_and(|alphas| !alphas.is_empty());
        ensure!(config["use_rslora"] != true && !has_own_alphas, "{file} sets use_rslora or alpha_pattern");
        let alpha = config["lora_alpha"].as_f64().with_context(|| format!("{file} has no lora_alpha"))?;
        Ok(LoraConfig { rank: size(&config, "r", file)?, alpha })
    }

    pub fn write(self, folder: &Path, base_model: &str) -> Result<()> {
        let config = json!({
            "peft_type": "LORA",
            "base_model_name_or_path": base_model,
            "r": self.rank,
            "lora_alpha": self.alpha,
            "target_modules": ["query", "value"],
        });
        let path = folder.join(LoraConfig::FILE);
        fs::write(&path, format!("{config:#}\n")).with_context(|| format!("cannot write {}", path.display()))
    }
}

fn read_json(folder: &Path, file: &str) -> Result<Value> {
    let path = folder.join(file);
    let read = || anyhow::Ok(serde_json::from_str(&fs::read_to_string(&path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn size(config: &Value, key: &str, file: &str) -> Result<usize> {
    let size = config[key].as_u64().filter(|&size| size > 0);
    Ok(size.with_context(|| format!("{key} in {file} must be a whole number above 0"))? as usize)
}
