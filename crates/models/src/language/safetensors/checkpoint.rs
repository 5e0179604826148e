//! The tensors of a model's safetensors, under the names that they have in a model of text alone.

use std::collections::BTreeMap;

use cltensor::io::{Entry, Safetensors};
use cltensor::{DType, Device, Parameters, Result, Tensor, Weight};

use super::architecture::OptionalTensors;
use crate::language::transformer::architecture::{Architecture, Family};
use crate::language::transformer::{Checkpoint, Place, in_layer};
use crate::used_tensors::UsedTensors;

/// Where a multimodal checkpoint keeps its language model, and what that is called without the rest.
const TEXT_PREFIXES: [(&str, &str); 2] = [("model.language_model.", "model."), ("language_model.", "")];
/// The parts that read pictures and sound, and the one that predicts further tokens for speculative decoding.
const OTHER_PARTS: &str =
    "audio_tower embed_audio embed_vision mtp multi_modal_projector vision_embedder vision_model vision_tower visual";

pub struct SafetensorsCheckpoint<'a> {
    file: &'a Safetensors,
    architecture: &'a Architecture,
    optional: OptionalTensors,
    /// The tensors that the network must use.
    entries: BTreeMap<String, &'a Entry>,
    used: UsedTensors,
}

impl<'a> SafetensorsCheckpoint<'a> {
    pub fn new(file: &'a Safetensors, architecture: &'a Architecture, optional: OptionalTensors) -> Self {
        let entries = file.entries().map(|entry| (text_name(entry.name()), entry));
        let entries = entries.filter(|(name, _)| !is_spare(name, architecture)).collect();
        SafetensorsCheckpoint { file, architecture, optional, entries, used: UsedTensors::default() }
    }

    pub fn expect_all_used(&self) -> anyhow::Result<()> {
        self.used.expect_all(self.entries.values().map(|entry| entry.name()))
    }

    fn read(&self, name: &str, device: &Device) -> Result<Tensor> {
        self.file.tensor(self.used.note(self.entries.get(name).map_or(name, |entry| entry.name())), device)
    }

    /// The names of each expert's matrix, if the file does not have them stacked under `name`.
    fn unstacked(&self, name: &str) -> Vec<String> {
        let Some((experts, part)) = name.rsplit_once('.').filter(|(owner, _)| owner.ends_with(".experts")) else {
            return Vec::new();
        };
        (0..)
            .map(|expert| format!("{experts}.{expert}.{part}.weight"))
            .take_while(|name| self.entries.contains_key(name))
            .collect()
    }

    /// Whether the file stores a norm's factor less 1.
    fn is_zero_centered(&self, name: &str) -> bool {
        let is_norm = name.ends_with("norm.weight") && !name.ends_with("linear_attn.norm.weight");
        is_norm && matches!(self.architecture.family, Family::Gemma3 | Family::Qwen3_5)
    }
}

fn text_name(name: &str) -> String {
    let renamed = |(prefix, plain): (&str, &str)| Some(format!("{plain}{}", name.strip_prefix(prefix)?));
    TEXT_PREFIXES.into_iter().find_map(renamed).unwrap_or_else(|| name.into())
}

/// Whether a tensor is known to have no effect on the logits of a text.
fn is_spare(name: &str, architecture: &Architecture) -> bool {
    let owner = name.strip_prefix("model.").unwrap_or(name).split('.').next();
    let is_unused_kv = |(index, part): (usize, &str)| {
        let source = architecture.layers.get(index).and_then(|layer| layer.attention()?.kv_source);
        source.is_some() && ["self_attn.k_", "self_attn.v_"].iter().any(|unused| part.starts_with(unused))
    };
    OTHER_PARTS.split(' ').any(|part| Some(part) == owner)
        // Older checkpoints store RoPE's frequencies, which transformers also computes again.
        || name.ends_with("rotary_emb.inv_freq")
        || in_layer(name, "model.layers.").is_some_and(is_unused_kv)
}

fn bytes(entry: &Entry) -> u64 {
    entry.shape().iter().product::<usize>() as u64 * entry.dtype().map_or(0, DType::size) as u64
}

impl Checkpoint for SafetensorsCheckpoint<'_> {
    /// The configuration decides on biases and on the LM head, so one that is missing or is left over is an error.
    fn has(&self, name: &str) -> bool {
        match Vec::from_iter(name.split('.'))[..] {
            ["lm_head", "weight"] => self.entries.contains_key(name) || !self.optional.tie_word_embeddings,
            [.., "q_proj" | "k_proj" | "v_proj", "bias"] => self.optional.qkv_bias,
            [.., "o_proj", "bias"] => self.optional.o_proj_bias,
            [.., "bias"] => self.optional.mlp_bias,
            [.., "gate_up_proj" | "layer_scalar"] => self.entries.contains_key(name),
            _ => false,
        }
    }

    fn tensor(&self, name: &str) -> Result<Tensor> {
        let tensor = self.read(name, &Device::cpu())?.to_dtype(DType::F32)?;
        Ok(if self.is_zero_centered(name) { tensor + 1.0 } else { tensor })
    }

    /// A weight that must be stacked, or split over several buffers, is put together on the host.
    fn weight(&self, name: &str, device: &Device) -> Result<Weight> {
        let host = Device::cpu();
        let experts = self.unstacked(name);
        if !experts.is_empty() {
            let matrices =
                experts.iter().map(|name| self.read(name, &host).map(Weight::from)).collect::<Result<Vec<_>>>()?;
            return Weight::stack(&Vec::from_iter(&matrices))?.to_device(device);
        }
        match self.entries.get(name) {
            Some(entry) if bytes(entry) > device.info().max_allocation => {
                Weight::from(self.read(name, &host)?).to_device(device)
            }
            _ => self.read(name, device).map(Weight::from),
        }
    }

    fn sizes(&self) -> Vec<(Place, u64)> {
        let place = |name: &str| match in_layer(name, "model.layers.") {
            Some((index, _)) => Place::Layer(index),
            None if name.starts_with("model.embed_tokens_per_layer.") => Place::Host,
            None => Place::Ends,
        };
        self.entries.iter().map(|(name, entry)| (place(name), bytes(entry))).collect()
    }
}
