//! Llama, and Qwen2 and Qwen3, which differ from it only in their biases and QK norm. The names are those of transformers'
//! `modeling_llama.py`. It computes in f32, and the matrices stay in the format of their file.

mod linear;
mod rope;

use anyhow::{bail, ensure};
use cltensor::nn::KvCache;
use cltensor::{Attention, DType, Device, INFER, Pairs, Result, Tensor, Weight};

use super::network::Network;
use linear::{FusedLinear, Linear};
use rope::RotaryEmbedding;
pub use rope::inv_freq;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Llama,
    Qwen2,
    Qwen3,
}

impl Family {
    /// From `model_type` in `config.json`, or `general.architecture` in GGUF.
    pub fn parse(name: &str) -> anyhow::Result<Family> {
        Ok(match name {
            "llama" => Family::Llama,
            "qwen2" => Family::Qwen2,
            "qwen3" => Family::Qwen3,
            _ => bail!(
                "its architecture is {name:.80?}, and only llama, qwen2, qwen3 and, from safetensors, gpt2 run here"
            ),
        })
    }
}

pub struct LlamaConfig {
    pub num_hidden_layers: usize,
    pub head_dim: usize,
    pub rms_norm_eps: f64,
    pub max_position_embeddings: usize,
    /// RoPE's angle from one position to the next, for each pair of a head's features, after any scaling.
    pub inv_freq: Vec<f64>,
    /// Which features RoPE rotates together.
    pub rope_pairs: Pairs,
}

/// A file's tensors, by the names that transformers gives them.
pub trait Checkpoint {
    /// Whether the model has a tensor that only some do: a bias, a QK norm, or an untied `lm_head`.
    fn has(&self, name: &str) -> bool;
    fn tensor(&self, name: &str, device: &Device) -> Result<Tensor>;
    fn weight(&self, name: &str, device: &Device) -> Result<Weight>;
}

/// Makes layers from a checkpoint.
struct Loader<'a> {
    checkpoint: &'a dyn Checkpoint,
    config: &'a LlamaConfig,
    device: &'a Device,
}

impl Loader<'_> {
    /// Converting on the host spares the device a program.
    fn vector(&self, name: &str) -> Result<Tensor> {
        self.checkpoint.tensor(name, &Device::cpu())?.to_dtype(DType::F32)?.to_device(self.device)
    }

    fn linear(&self, name: &str) -> Result<Linear> {
        let weight = self.checkpoint.weight(&format!("{name}.weight"), self.device)?;
        let bias_name = format!("{name}.bias");
        let bias = self.checkpoint.has(&bias_name).then(|| self.vector(&bias_name)).transpose()?;
        Ok(Linear { weight, bias })
    }

    fn rms_norm(&self, name: &str) -> Result<RmsNorm> {
        Ok(RmsNorm { weight: self.vector(&format!("{name}.weight"))?, eps: self.config.rms_norm_eps })
    }
}

struct RmsNorm {
    weight: Tensor,
    eps: f64,
}

impl RmsNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.rms_norm(Some(&self.weight), self.eps)
    }
}

/// Causal self-attention. With GQA, there are fewer key and value heads than query heads.
struct SelfAttention {
    /// `q_proj`, `k_proj` and `v_proj`, in that order.
    qkv_proj: FusedLinear<3>,
    /// Qwen3's `q_norm` and `k_norm`, which normalise each head.
    qk_norm: Option<(RmsNorm, RmsNorm)>,
    o_proj: Linear,
    head_dim: usize,
}

impl SelfAttention {
    fn load(loader: &Loader<'_>, name: &str) -> Result<SelfAttention> {
        let q_proj = loader.linear(&format!("{name}.q_proj"))?;
        let k_proj = loader.linear(&format!("{name}.k_proj"))?;
        let v_proj = loader.linear(&format!("{name}.v_proj"))?;
        let qk_norm = if loader.checkpoint.has(&format!("{name}.q_norm.weight")) {
            Some((loader.rms_norm(&format!("{name}.q_norm"))?, loader.rms_norm(&format!("{name}.k_norm"))?))
        } else {
            None
        };
        Ok(SelfAttention {
            qkv_proj: FusedLinear::new(&[q_proj, k_proj, v_proj])?,
            qk_norm,
            o_proj: loader.linear(&format!("{name}.o_proj"))?,
            head_dim: loader.config.head_dim,
        })
    }

    /// `x` and the result are `[seq_len, hidden_size]`.
    fn forward(&self, x: &Tensor, rope: &RotaryEmbedding, cache: &mut KvCache) -> Result<Tensor> {
        let seq_len = x.size(0)?;
        let heads = |x: Tensor| x.reshape([seq_len, INFER, self.head_dim]);
        let [q, k, v] = self.qkv_proj.forward(x)?;
        let mut q = heads(q)?;
        let mut k = heads(k)?;
        if let Some((q_norm, k_norm)) = &self.qk_norm {
            q = q_norm.forward(&q)?;
            k = k_norm.forward(&k)?;
        }

        // From here on, each is `[heads, seq_len, head_dim]`.
        let q = rope.apply(&q.transpose(0, 1)?)?;
        let k = rope.apply(&k.transpose(0, 1)?)?;
        let v = heads(v)?.transpose(0, 1)?;

        let causal = Attention::default().causal(cache.len());
        let (k, v) = cache.append(&k, &v)?;
        let output = q.scaled_dot_product_attention(&k, &v, causal)?.transpose(0, 1)?;
        self.o_proj.forward(&output.reshape([seq_len, INFER])?)
    }
}

/// SwiGLU.
struct Mlp {
    gate_proj: Linear,
    up_proj: Linear,
    down_proj: Linear,
}

impl Mlp {
    fn load(loader: &Loader<'_>, name: &str) -> Result<Mlp> {
        Ok(Mlp {
            gate_proj: loader.linear(&format!("{name}.gate_proj"))?,
            up_proj: loader.linear(&format!("{name}.up_proj"))?,
            down_proj: loader.linear(&format!("{name}.down_proj"))?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let gate = self.gate_proj.forward(x)?.silu();
        self.down_proj.forward(&gate.try_mul(self.up_proj.forward(x)?)?)
    }
}

struct DecoderLayer {
    input_layernorm: RmsNorm,
    self_attn: SelfAttention,
    post_attention_layernorm: RmsNorm,
    mlp: Mlp,
}

impl DecoderLayer {
    fn load(loader: &Loader<'_>, name: &str) -> Result<DecoderLayer> {
        Ok(DecoderLayer {
            input_layernorm: loader.rms_norm(&format!("{name}.input_layernorm"))?,
            self_attn: SelfAttention::load(loader, &format!("{name}.self_attn"))?,
            post_attention_layernorm: loader.rms_norm(&format!("{name}.post_attention_layernorm"))?,
            mlp: Mlp::load(loader, &format!("{name}.mlp"))?,
        })
    }

    fn forward(&self, x: &Tensor, rope: &RotaryEmbedding, cache: &mut KvCache) -> Result<Tensor> {
        let x = x.try_add(self.self_attn.forward(&self.input_layernorm.forward(x)?, rope, cache)?)?;
        x.try_add(self.mlp.forward(&self.post_attention_layernorm.forward(&x)?)?)
    }
}

pub struct Llama {
    embed_tokens: Weight,
    rotary_emb: RotaryEmbedding,
    layers: Vec<DecoderLayer>,
    norm: RmsNorm,
    lm_head: Weight,
}

impl Llama {
    /// It takes positions below `context`.
    pub fn load(
        config: &LlamaConfig,
        checkpoint: &dyn Checkpoint,
        context: usize,
        device: &Device,
    ) -> anyhow::Result<Llama> {
        let loader = Loader { checkpoint, config, device };
        let layers = (0..config.num_hidden_layers)
            .map(|index| DecoderLayer::load(&loader, &format!("model.layers.{index}")))
            .collect::<Result<_>>()?;
        let embed_tokens = checkpoint.weight("model.embed_tokens.weight", device)?;
        ensure!(embed_tokens.shape().len() == 2, "its embeddings have the shape {:?}", embed_tokens.shape());
        let is_tied = !checkpoint.has("lm_head.weight");
        let lm_head = if is_tied { embed_tokens.clone() } else { checkpoint.weight("lm_head.weight", device)? };
        Ok(Llama {
            embed_tokens,
            rotary_emb: RotaryEmbedding::new(&config.inv_freq, config.rope_pairs, context, device)?,
            layers,
            norm: loader.rms_norm("model.norm")?,
            lm_head,
        })
    }
}

impl Network for Llama {
    fn forward(&self, tokens: &[u32], start: usize, caches: &mut [KvCache]) -> Result<Tensor> {
        let rope = self.rotary_emb.narrow(start, tokens.len())?;
        let input_ids = Tensor::from_slice(tokens, [tokens.len()], self.device())?;
        let mut x = input_ids.embedding(&self.embed_tokens)?.to_dtype(DType::F32)?;
        for (layer, cache) in self.layers.iter().zip(caches) {
            x = layer.forward(&x, &rope, cache)?;
        }
        Ok(x)
    }

    fn logits(&self, hidden_states: &Tensor) -> Result<Tensor> {
        self.norm.forward(hidden_states)?.linear(&self.lm_head, None)
    }

    /// It bounds the memory of a long prompt's activations.
    fn prefill_chunk(&self) -> usize {
        512
    }

    fn num_layers(&self) -> usize {
        self.layers.len()
    }

    fn vocab_size(&self) -> usize {
        self.embed_tokens.shape()[0]
    }

    fn device(&self) -> &Device {
        self.embed_tokens.device()
    }
}
