//! Loads a GGUF file, which has the weights, the tokenizer and the chat template.

mod config;
mod tokenizer;

use anyhow::{Context, Result};
use cltensor::io::{Entry, Gguf, GgufValue};
use cltensor::{DType, Device, Tensor, Weight};

use super::llama::{Checkpoint, Family, Llama};
use super::model::{LoadOptions, Loaded};
use crate::used_tensors::UsedTensors;

pub fn load(path: &str, device: &Device, options: LoadOptions) -> Result<Loaded> {
    let file = Gguf::open(path)?;
    let architecture = metadata(&file, "general.architecture", GgufValue::as_str)?;
    let family = Family::parse(architecture)?;
    let config = config::read_llama_config(&file, architecture, family)?;
    let context = options.context_within(config.max_position_embeddings)?;
    options.dtype_among(&[DType::F32])?;
    let tokenizer = tokenizer::read(&file)?;
    let generation = config::read_generation(&file)?;
    let stop_tokens = ["eos", "eot", "eom"].into_iter().filter_map(|name| token_id(&file, name)).collect();

    let checkpoint = GgufCheckpoint { file: &file, family, used: UsedTensors::default() };
    let network = Llama::load(&config, &checkpoint, context, device)?;
    checkpoint.used.expect_all(file.entries().map(Entry::name).filter(|&name| name != config::ROPE_DIVISORS))?;
    Ok(Loaded { network: Box::new(network), context, tokenizer, stop_tokens, generation })
}

fn metadata<'a, T>(file: &'a Gguf, key: &str, read: impl Fn(&'a GgufValue) -> Option<T>) -> Result<T> {
    file.metadata().get(key).and_then(read).with_context(|| format!("its {key} is missing, or of the wrong type"))
}

/// A special token, by a name such as `bos`.
fn token_id(file: &Gguf, name: &str) -> Option<u32> {
    let id = file.metadata().get(&format!("tokenizer.ggml.{name}_token_id"))?;
    u32::try_from(id.as_u64()?).ok()
}

/// From a tensor's name in transformers to its name in GGUF.
fn gguf_name(name: &str) -> String {
    let rename = |part| match part {
        "model" | "self_attn" | "mlp" => None,
        "embed_tokens" => Some("token_embd"),
        "norm" => Some("output_norm"),
        "lm_head" => Some("output"),
        "layers" => Some("blk"),
        "input_layernorm" => Some("attn_norm"),
        "q_proj" => Some("attn_q"),
        "k_proj" => Some("attn_k"),
        "v_proj" => Some("attn_v"),
        "q_norm" => Some("attn_q_norm"),
        "k_norm" => Some("attn_k_norm"),
        "o_proj" => Some("attn_output"),
        "post_attention_layernorm" => Some("ffn_norm"),
        "gate_proj" => Some("ffn_gate"),
        "up_proj" => Some("ffn_up"),
        "down_proj" => Some("ffn_down"),
        same => Some(same),
    };
    Vec::from_iter(name.split('.').filter_map(rename)).join(".")
}

struct GgufCheckpoint<'a> {
    file: &'a Gguf,
    family: Family,
    used: UsedTensors,
}

impl Checkpoint for GgufCheckpoint<'_> {
    /// The family decides on QK norm. The metadata says nothing of biases or tied embeddings, so the tensors decide those.
    fn has(&self, name: &str) -> bool {
        if name.ends_with("q_norm.weight") {
            return self.family == Family::Qwen3;
        }
        self.file.entry(&gguf_name(name)).is_some()
    }

    fn tensor(&self, name: &str, device: &Device) -> cltensor::Result<Tensor> {
        self.file.tensor(self.used.note(&gguf_name(name)), device)
    }

    fn weight(&self, name: &str, device: &Device) -> cltensor::Result<Weight> {
        self.file.weight(self.used.note(&gguf_name(name)), device)
    }
}
