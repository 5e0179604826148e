//! The description of a model's network, as `config.json` or a GGUF file's metadata gives it.

use anyhow::{Result, bail, ensure};

use super::rope::Rope;

/// A file that claims more is refused before anything is allocated for each.
const MAX_LAYERS: usize = 4096;

/// Which norms and gates a model's layers have. Experts, windows and RoPE are described apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// Also Mistral.
    Llama,
    /// Llama, with biases on the queries, keys and values.
    Qwen2,
    /// Llama, with QK norm.
    Qwen3,
    /// Qwen3, with a gate on attention's output, and with Gated DeltaNet in most layers.
    Qwen3_5,
    /// Qwen3, with GELU, scaled embeddings, and a norm after each block as well as before it.
    Gemma3,
    /// Gemma 3, with normalised values, and optionally per-layer inputs, shared KV caches and experts.
    Gemma4,
}

impl Family {
    pub fn has_qk_norm(self) -> bool {
        !matches!(self, Family::Llama | Family::Qwen2)
    }

    pub fn is_gemma(self) -> bool {
        matches!(self, Family::Gemma3 | Family::Gemma4)
    }
}

/// The error for a `model_type` or a `general.architecture` that is no family's.
pub fn unknown_architecture(name: &str) -> anyhow::Error {
    anyhow::anyhow!(
        "its architecture is {name:.80?}, and only Llama, Mistral, Qwen2, Qwen3, Qwen3-MoE, Qwen3.5, Gemma 3, Gemma 4 \
         and, from safetensors, GPT-2 run here"
    )
}

pub struct Architecture {
    pub family: Family,
    pub hidden_size: usize,
    pub rms_norm_eps: f64,
    pub max_position_embeddings: usize,
    pub layers: Vec<LayerConfig>,
    /// Gemma 4's input for each layer has so many features.
    pub hidden_size_per_layer_input: Option<usize>,
    pub final_logit_softcapping: Option<f64>,
}

pub struct LayerConfig {
    pub mixer: MixerConfig,
    pub experts: Option<ExpertsConfig>,
}

/// What mixes the positions of a sequence.
pub enum MixerConfig {
    Attention(AttentionConfig),
    DeltaNet(DeltaNetConfig),
}

#[derive(Clone)]
pub struct AttentionConfig {
    pub num_attention_heads: usize,
    pub num_key_value_heads: usize,
    pub head_dim: usize,
    /// The factor of the dot products.
    pub scaling: f64,
    pub sliding_window: Option<usize>,
    pub rope: Rope,
    /// The earlier layer whose keys and values it reads, in place of its own.
    pub kv_source: Option<usize>,
    /// Whether `k_proj` also gives the values.
    pub k_eq_v: bool,
}

#[derive(Clone, Copy)]
pub struct DeltaNetConfig {
    pub num_k_heads: usize,
    pub num_v_heads: usize,
    pub head_k_dim: usize,
    pub head_v_dim: usize,
    /// Whether value head `i` takes key head `i % num_k_heads`, as in GGUF. Otherwise neighbours share a key head.
    pub has_tiled_heads: bool,
}

#[derive(Clone, Copy)]
pub struct ExpertsConfig {
    pub num_experts: usize,
    pub top_k: usize,
    /// Whether the weights of a token's experts add up to 1.
    pub norm_topk_prob: bool,
}

impl LayerConfig {
    pub fn attention(&self) -> Option<&AttentionConfig> {
        if let MixerConfig::Attention(attention) = &self.mixer { Some(attention) } else { None }
    }
}

impl AttentionConfig {
    /// With no window, and with the usual scaling.
    pub fn new([num_attention_heads, num_key_value_heads]: [usize; 2], head_dim: usize, rope: Rope) -> Result<Self> {
        ensure!(
            num_attention_heads.is_multiple_of(num_key_value_heads),
            "its {num_key_value_heads} heads of keys do not divide its {num_attention_heads} heads of queries"
        );
        ensure!(rope.dim() <= head_dim, "its RoPE turns {} features, but its heads have {head_dim}", rope.dim());
        Ok(AttentionConfig {
            num_attention_heads,
            num_key_value_heads,
            head_dim,
            scaling: (head_dim as f64).sqrt().recip(),
            sliding_window: None,
            rope,
            kv_source: None,
            k_eq_v: false,
        })
    }
}

impl DeltaNetConfig {
    pub fn checked(self) -> Result<DeltaNetConfig> {
        let DeltaNetConfig { num_k_heads, num_v_heads, .. } = self;
        ensure!(
            num_v_heads.is_multiple_of(num_k_heads),
            "its linear attention has {num_k_heads} key heads, which do not divide its {num_v_heads} value heads"
        );
        Ok(self)
    }
}

impl ExpertsConfig {
    pub fn new(num_experts: usize, top_k: usize, norm_topk_prob: bool) -> Result<ExpertsConfig> {
        ensure!(top_k <= num_experts, "each token takes {top_k} experts, but it has {num_experts}");
        Ok(ExpertsConfig { num_experts, top_k, norm_topk_prob })
    }
}

pub fn checked_layer_count(count: usize) -> Result<usize> {
    ensure!((1..=MAX_LAYERS).contains(&count), "it has {count} layers, and may have 1 to {MAX_LAYERS}");
    Ok(count)
}

/// Makes each of the last `count` layers read the keys and values of the last layer before those that has its window.
pub fn share_kv(layers: &mut [LayerConfig], count: usize) -> Result<()> {
    let (owners, sharers) = layers.split_at_mut(layers.len().saturating_sub(count));
    for layer in sharers {
        let MixerConfig::Attention(own) = &mut layer.mixer else { continue };
        let is_alike = |other: &AttentionConfig| other.sliding_window == own.sliding_window;
        match owners.iter().rposition(|owner| owner.attention().is_some_and(is_alike)) {
            Some(source) => own.kv_source = Some(source),
            None => bail!("its last {count} layers share keys and values, but no earlier layer of their kind has any"),
        }
    }
    Ok(())
}

impl Architecture {
    /// Qwen's users switch YaRN on, and leave `max_position_embeddings` as it was.
    pub fn longest_context(&self) -> usize {
        let stretched = self.layers.iter().filter_map(|layer| Some(layer.attention()?.rope.stretched_context));
        stretched.fold(self.max_position_embeddings, usize::max)
    }
}
