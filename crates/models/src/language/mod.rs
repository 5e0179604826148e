//! Language models of the Llama and Qwen families, from a GGUF file or from Hugging Face.

pub mod conversation;
mod from_gguf;
mod from_hub;
mod gguf_config;
mod hub_config;
pub mod sampler;
pub mod template;
pub mod text;
pub mod transformer;

use std::path::Path;

use anyhow::{Context, Result, bail};
use cltensor::Device;

use text::Text;
use transformer::Transformer;

pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// Many files name only one of the tokens that end a reply.
const ENDS: [&str; 5] = ["<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>"];

/// `model` is a GGUF file, a folder or an id. The context is the most tokens that a conversation may have.
pub fn load(model: &str, context: Option<usize>, device: &Device) -> Result<(Transformer, Text)> {
    let is_file = Path::new(model).is_file() || model.to_lowercase().ends_with(".gguf");
    let load = if is_file { from_gguf::load } else { from_hub::load };
    let (transformer, mut text) = load(model, context, device).with_context(|| format!("cannot load {model}"))?;
    let tokens = text.vocabulary();
    let rows = transformer.vocabulary();
    if tokens > rows {
        bail!("{model} has {tokens} tokens, but embeddings for {rows}");
    }
    let controls = text.tokenizer.get_added_tokens_decoder();
    let ends = controls.iter().filter(|(_, token)| token.special && ENDS.contains(&&token.content[..]));
    text.stops.extend(ends.map(|(&id, _)| id));
    Ok((transformer, text))
}

/// The class in transformers of a family that runs here.
fn class_of(family: &str) -> Result<&'static str> {
    match family {
        "llama" => Ok("LlamaForCausalLM"),
        "qwen2" => Ok("Qwen2ForCausalLM"),
        "qwen3" => Ok("Qwen3ForCausalLM"),
        _ => bail!("its architecture is {family:.80?}, and only llama, qwen2 and qwen3 run here"),
    }
}
