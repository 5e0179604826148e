//! The tensors of a GGUF file, under the names that transformers gives them.

use cltensor::io::{Entry, Gguf};
use cltensor::{DType, Device, Quantization, Result, Tensor, Weight};

use super::architecture::ROPE_DIVISORS;
use super::metadata::{required, section};
use crate::language::transformer::architecture::{Architecture, Family};
use crate::language::transformer::{Checkpoint, Place, in_layer};
use crate::used_tensors::UsedTensors;

/// transformers' name, within its layer if it has one, and GGUF's. A `.weight` or a `.bias` may follow both.
const NAMES: &[(&str, &str)] = &[
    ("model.embed_tokens", "token_embd"),
    ("model.embed_tokens_per_layer", "per_layer_token_embd"),
    ("model.per_layer_model_projection", "per_layer_model_proj"),
    ("model.per_layer_projection_norm", "per_layer_proj_norm"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "post_attention_norm"),
    ("pre_feedforward_layernorm", "ffn_norm"),
    ("post_feedforward_layernorm", "post_ffw_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.qkv_proj", "attn_qkv"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("self_attn.o_proj", "attn_output"),
    ("linear_attn.in_proj_qkv", "attn_qkv"),
    ("linear_attn.in_proj_z", "attn_gate"),
    ("linear_attn.in_proj_qkv_z", "attn_qkv_gate"),
    ("linear_attn.in_proj_b", "ssm_beta"),
    ("linear_attn.in_proj_a", "ssm_alpha"),
    ("linear_attn.in_proj_b_a", "ssm_beta_alpha"),
    ("linear_attn.conv1d", "ssm_conv1d"),
    ("linear_attn.A_log", "ssm_a"),
    ("linear_attn.dt_bias", "ssm_dt.bias"),
    ("linear_attn.norm", "ssm_norm"),
    ("linear_attn.out_proj", "ssm_out"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
    ("mlp.gate", "ffn_gate_inp"),
    ("mlp.shared_expert.gate_proj", "ffn_gate_shexp"),
    ("mlp.shared_expert.up_proj", "ffn_up_shexp"),
    ("mlp.shared_expert.down_proj", "ffn_down_shexp"),
    ("mlp.shared_expert_gate", "ffn_gate_inp_shexp"),
    ("experts.gate_proj", "ffn_gate_exps.weight"),
    ("experts.up_proj", "ffn_up_exps.weight"),
    ("experts.gate_up_proj", "ffn_gate_up_exps.weight"),
    ("experts.down_proj", "ffn_down_exps.weight"),
    ("router.proj", "ffn_gate_inp"),
    ("router.scale", "ffn_gate_inp.scale"),
    ("router.per_expert_scale", "ffn_down_exps.scale"),
    ("pre_feedforward_layernorm_2", "pre_ffw_norm_2"),
    ("post_feedforward_layernorm_1", "post_ffw_norm_1"),
    ("post_feedforward_layernorm_2", "post_ffw_norm_2"),
    ("per_layer_input_gate", "inp_gate"),
    ("per_layer_projection", "proj"),
    ("post_per_layer_input_norm", "post_norm"),
    ("layer_scalar", "layer_output_scale.weight"),
];

pub struct GgufCheckpoint<'a> {
    file: &'a Gguf,
    architecture: &'a Architecture,
    /// The blocks of the file. Those past the architecture's layers predict further tokens.
    block_count: usize,
    used: UsedTensors,
}

impl<'a> GgufCheckpoint<'a> {
    pub fn new(file: &'a Gguf, architecture: &'a Architecture) -> anyhow::Result<GgufCheckpoint<'a>> {
        let block_count =
            section(file, required(file, "general.architecture", |name| name.as_str())?).size("block_count")?;
        Ok(GgufCheckpoint { file, architecture, block_count, used: UsedTensors::default() })
    }

    pub fn expect_all_used(&self) -> anyhow::Result<()> {
        self.used.expect_all(self.file.entries().map(Entry::name).filter(|name| !self.is_spare(name)))
    }

    /// Whether a tensor is known to have no effect on the logits, or was read with the metadata.
    fn is_spare(&self, name: &str) -> bool {
        let Some((index, part)) = in_layer(name, "blk.") else { return name == ROPE_DIVISORS };
        let Some(layer) = self.architecture.layers.get(index) else { return index < self.block_count };
        let shares_kv = layer.attention().is_some_and(|attention| attention.kv_source.is_some());
        shares_kv && ["attn_k.", "attn_v.", "attn_k_norm."].iter().any(|unused| part.starts_with(unused))
    }

    fn gguf_name(&self, name: &str) -> String {
        let (block, name) = match in_layer(name, "model.layers.") {
            Some((index, part)) => (format!("blk.{index}."), part),
            None => (String::new(), name),
        };
        let stem = name.strip_suffix(".weight").or(name.strip_suffix(".bias")).unwrap_or(name);
        let suffix = &name[stem.len()..];
        let stem = match (stem, self.architecture.family) {
            ("post_attention_layernorm", Family::Llama | Family::Qwen2 | Family::Qwen3) => "pre_feedforward_layernorm",
            _ if stem.starts_with("mlp.experts.") => &stem["mlp.".len()..],
            _ => stem,
        };
        let stem = NAMES.iter().find(|(known, _)| *known == stem).map_or(stem, |(_, in_gguf)| in_gguf);
        format!("{block}{stem}{suffix}")
    }
}

impl Checkpoint for GgufCheckpoint<'_> {
    /// The metadata says nothing of biases or tied embeddings, so the tensors decide.
    fn has(&self, name: &str) -> bool {
        self.file.entry(&self.gguf_name(name)).is_some()
    }

    fn tensor(&self, name: &str) -> Result<Tensor> {
        let tensor = self.file.tensor(self.used.note(&self.gguf_name(name)), &Device::cpu())?.to_dtype(DType::F32)?;
        // The converter stores `-exp(A_log)`.
        Ok(if name.ends_with(".A_log") { (-tensor).log() } else { tensor })
    }

    fn weight(&self, name: &str, device: &Device) -> Result<Weight> {
        self.file.weight(self.used.note(&self.gguf_name(name)), device)
    }

    fn sizes(&self) -> Vec<(Place, u64)> {
        let size = |entry: &Entry| {
            let place = match in_layer(entry.name(), "blk.") {
                Some((index, _)) => Place::Layer(index),
                None if entry.name().starts_with("per_layer_token_embd.") => Place::Host,
                None => Place::Ends,
            };
            let format = Quantization::ALL.iter().find(|format| format.to_string() == entry.stored_dtype());
            let (block_len, block_bytes) = match format {
                Some(format) => (format.block_len(), format.block_bytes()),
                // A format that cannot be read is named when its turn comes.
                None => (1, entry.dtype().map_or(0, DType::size)),
            };
            let elements = entry.shape().iter().fold(1, |count: u64, &size| count.saturating_mul(size as u64));
            (place, elements / block_len as u64 * block_bytes as u64)
        };
        self.file.entries().filter(|entry| !self.is_spare(entry.name())).map(size).collect()
    }
}
