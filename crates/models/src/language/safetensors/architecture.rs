//! The `config.json` of each family but GPT-2. What it asks for is honoured or refused.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::rope::{self, LayerType};
use crate::config::{Config, as_count};
use crate::language::transformer::architecture::{
    Architecture, AttentionConfig, DeltaNetConfig, ExpertsConfig, Family, LayerConfig, MixerConfig,
    checked_layer_count, share_kv, unknown_architecture,
};

/// One `model_type` of transformers.
struct ModelType {
    name: &'static str,
    family: Family,
    /// Its class, without `ForCausalLM`.
    class: &'static str,
    /// Of the keys that describe the computation, those that only some types read.
    keys: &'static str,
}

/// Of the keys that describe the computation, those that every type reads or checks.
const UNDERSTOOD: &str = "attention_bias hidden_act is_causal max_position_embeddings max_window_layers mlp_bias \
    num_attention_heads original_max_position_embeddings partial_rotary_factor rms_norm_eps rope_parameters \
    rope_scaling rope_theta sliding_window";
const QWEN3_MOE_KEYS: &str = "moe_intermediate_size norm_topk_prob num_experts num_experts_per_tok num_local_experts \
    output_router_logits shared_expert_intermediate_size use_qk_norm use_sliding_window";
const QWEN3_5_KEYS: &str = "attn_output_gate full_attention_interval moe_intermediate_size norm_topk_prob num_experts \
    num_experts_per_tok output_router_logits shared_expert_intermediate_size";
/// transformers keeps Gemma 2's `attn_logit_softcapping` in Gemma 3's configuration, and never applies it.
const GEMMA3_KEYS: &str = "_sliding_window_pattern attn_logit_softcapping final_logit_softcapping hidden_activation \
    query_pre_attn_scalar rope_local_base_freq sliding_window_pattern";
const GEMMA4_KEYS: &str = "attention_k_eq_v enable_moe_block expert_intermediate_size final_logit_softcapping \
    hidden_activation moe_intermediate_size num_experts top_k_experts use_bidirectional_attention";

const MODEL_TYPES: [ModelType; 12] = [
    ModelType { name: "llama", family: Family::Llama, class: "Llama", keys: "" },
    ModelType { name: "mistral", family: Family::Llama, class: "Mistral", keys: "" },
    ModelType { name: "ministral", family: Family::Llama, class: "Ministral", keys: "" },
    ModelType { name: "ministral3", family: Family::Llama, class: "Ministral3", keys: "" },
    ModelType { name: "qwen2", family: Family::Qwen2, class: "Qwen2", keys: "use_sliding_window" },
    ModelType { name: "qwen3", family: Family::Qwen3, class: "Qwen3", keys: "use_sliding_window" },
    ModelType { name: "qwen3_moe", family: Family::Qwen3, class: "Qwen3Moe", keys: QWEN3_MOE_KEYS },
    ModelType { name: "qwen3_5_text", family: Family::Qwen3_5, class: "Qwen3_5", keys: QWEN3_5_KEYS },
    ModelType { name: "qwen3_5_moe_text", family: Family::Qwen3_5, class: "Qwen3_5Moe", keys: QWEN3_5_KEYS },
    ModelType { name: "gemma3_text", family: Family::Gemma3, class: "Gemma3", keys: GEMMA3_KEYS },
    ModelType { name: "gemma4_text", family: Family::Gemma4, class: "Gemma4", keys: GEMMA4_KEYS },
    ModelType { name: "gemma4_unified_text", family: Family::Gemma4, class: "Gemma4Unified", keys: GEMMA4_KEYS },
];

/// The types whose `text_config` is one of the above, beside a part for pictures or sound. Each has its class, without
/// `ForConditionalGeneration`, and its usual type of text.
const MULTIMODAL_TYPES: [[&str; 3]; 6] = [
    ["mistral3", "Mistral3", "mistral"],
    ["qwen3_5", "Qwen3_5", "qwen3_5_text"],
    ["qwen3_5_moe", "Qwen3_5Moe", "qwen3_5_moe_text"],
    ["gemma3", "Gemma3", "gemma3_text"],
    ["gemma4", "Gemma4", "gemma4_text"],
    ["gemma4_unified", "Gemma4Unified", "gemma4_unified_text"],
];

/// What transformers assumes for a key that is absent. A `text_config` often lists only what differs from these.
fn defaults(model_type: &ModelType) -> Value {
    let gemma = |mut own: Value| {
        let shared = json!({
            "hidden_size": 2304, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
            "max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "tie_word_embeddings": true,
        });
        shared.as_object().into_iter().flatten().for_each(|(key, value)| own[key] = value.clone());
        own
    };
    match model_type.name {
        "mistral" | "ministral" => json!({"sliding_window": 4096, "num_key_value_heads": 8}),
        "qwen2" | "qwen3" => json!({"sliding_window": 4096, "max_window_layers": 28}),
        "qwen3_5_text" | "qwen3_5_moe_text" => json!({"head_dim": 256, "partial_rotary_factor": 0.25}),
        "gemma3_text" => gemma(json!({"num_hidden_layers": 26, "sliding_window": 4096, "query_pre_attn_scalar": 256})),
        "gemma4_text" => {
            gemma(json!({"num_hidden_layers": 30, "sliding_window": 512, "hidden_size_per_layer_input": 256}))
        }
        "gemma4_unified_text" => gemma(json!({"num_hidden_layers": 30, "sliding_window": 1024})),
        _ => json!({}),
    }
}

/// Which of the tensors that only some models have are part of this one.
pub struct OptionalTensors {
    pub qkv_bias: bool,
    pub o_proj_bias: bool,
    pub mlp_bias: bool,
    /// Whether the embeddings may serve as `lm_head`.
    pub tie_word_embeddings: bool,
}

pub fn read(whole: &Config) -> Result<(Architecture, OptionalTensors)> {
    let (model_type, config) = text_config(whole)?;
    let family = model_type.family;
    ensure!(whole["quantization_config"].is_null(), "its safetensors are quantised; get the model as GGUF");
    config.refuse_unknown(&Vec::from_iter(UNDERSTOOD.split(' ').chain(model_type.keys.split(' '))))?;
    config.expect("is_causal", true)?;
    match family {
        Family::Gemma3 | Family::Gemma4 => config.expect("hidden_activation", "gelu_pytorch_tanh")?,
        _ => config.expect("hidden_act", "silu")?,
    }
    // With "vision", only the tokens of a picture see later ones.
    if family == Family::Gemma4 && config["use_bidirectional_attention"] != false {
        config.expect("use_bidirectional_attention", "vision")?;
    }
    config.expect("attn_output_gate", true)?;

    let count = checked_layer_count(config.size("num_hidden_layers")?)?;
    let reader = Reader { config: &config, model_type, count };
    let layer = |index| Ok(LayerConfig { mixer: reader.mixer(index)?, experts: reader.experts(index)? });
    let mut layers = (0..count).map(layer).collect::<Result<Vec<_>>>()?;
    let of_gemma_4 =
        |key: &str| Ok::<_, anyhow::Error>(config.optional_size(key)?.filter(|_| family == Family::Gemma4));
    share_kv(&mut layers, of_gemma_4("num_kv_shared_layers")?.unwrap_or(0))?;
    // Of Gemma 3's two classes, only the one without a vision part does.
    let caps_logits = whole["model_type"] != "gemma3";
    let architecture = Architecture {
        family,
        hidden_size: config.size("hidden_size")?,
        rms_norm_eps: config.required("rms_norm_eps", Value::as_f64)?,
        max_position_embeddings: config.size("max_position_embeddings")?,
        layers,
        hidden_size_per_layer_input: of_gemma_4("hidden_size_per_layer_input")?,
        final_logit_softcapping: config.positive("final_logit_softcapping")?.filter(|_| caps_logits),
    };

    let attention_bias = family != Family::Qwen2 && reader.is_on("attention_bias")?;
    let optional = OptionalTensors {
        qkv_bias: family == Family::Qwen2 || attention_bias,
        o_proj_bias: attention_bias,
        mlp_bias: family == Family::Llama && reader.is_on("mlp_bias")?,
        tie_word_embeddings: whole.flag("tie_word_embeddings")? == Some(true) || reader.is_on("tie_word_embeddings")?,
    };
    Ok((architecture, optional))
}

/// The type and the settings of the part that reads text.
fn text_config(whole: &Config) -> Result<(&'static ModelType, Config)> {
    let find =
        |name: &str| MODEL_TYPES.iter().find(|known| known.name == name).ok_or_else(|| unknown_architecture(name));
    let name = whole["model_type"].as_str().unwrap_or_default();
    let Some([_, class, usual_text]) = MULTIMODAL_TYPES.into_iter().find(|[known, ..]| *known == name) else {
        let model_type = find(name)?;
        whole.expect_architecture(&[&format!("{}ForCausalLM", model_type.class)])?;
        return Ok((model_type, whole.with_defaults(defaults(model_type))));
    };
    whole.expect_architecture(&[&format!("{class}ForConditionalGeneration"), &format!("{class}ForCausalLM")])?;
    let text = whole.section("text_config").ok_or_else(|| anyhow::anyhow!("config.json has no text_config"))?;
    let model_type = find(text["model_type"].as_str().unwrap_or(usual_text))?;
    // Mistral's wrapper ties the embeddings unless it says otherwise.
    let is_tied_by_default = name == "mistral3" && whole["tie_word_embeddings"].is_null();
    let text = if is_tied_by_default { text.with_defaults(json!({"tie_word_embeddings": true})) } else { text };
    Ok((model_type, text.with_defaults(defaults(model_type))))
}

struct Reader<'a> {
    config: &'a Config,
    model_type: &'a ModelType,
    /// Of layers.
    count: usize,
}

impl Reader<'_> {
    fn is_on(&self, key: &str) -> Result<bool> {
        Ok(self.config.flag(key)?.unwrap_or(false))
    }

    /// The window of the layers that have one.
    fn sliding_window(&self) -> Result<Option<usize>> {
        let config = self.config;
        let window = config.optional_size("sliding_window")?;
        match self.model_type.family {
            // In transformers these have no window, whatever their configuration says.
            family if self.model_type.name == "llama" || family == Family::Qwen3_5 => {
                let limit = config.size("max_position_embeddings")?;
                if window.is_some_and(|window| window < limit) {
                    Err(config.unsupported("sliding_window"))
                } else {
                    Ok(None)
                }
            }
            Family::Qwen2 | Family::Qwen3 if !self.is_on("use_sliding_window")? => Ok(None),
            _ => Ok(window),
        }
    }

    fn layer_type(&self, layer: usize) -> Result<LayerType> {
        let config = self.config;
        let family = self.model_type.family;
        let has_window = self.sliding_window()?.is_some();
        if family == Family::Gemma4 && layer + 1 == self.count {
            return Ok(LayerType::Full);
        }
        let stated = config.get("layer_types", |types| match types[layer].as_str()? {
            "full_attention" => Some(LayerType::Full),
            "sliding_attention" if has_window => Some(LayerType::Sliding),
            "linear_attention" if family == Family::Qwen3_5 => Some(LayerType::Linear),
            _ => None,
        })?;
        let ends_period = |key: &str, usual: usize| {
            Ok::<_, anyhow::Error>((layer + 1).is_multiple_of(config.optional_size(key)?.unwrap_or(usual)))
        };
        let is_full = match family {
            Family::Qwen3_5 => ends_period("full_attention_interval", 4)?,
            _ if !has_window => true,
            Family::Gemma3 | Family::Gemma4 => ends_period("sliding_window_pattern", 6)?,
            _ if matches!(self.model_type.name, "qwen2" | "qwen3") => {
                layer < config.required("max_window_layers", as_count)?
            }
            _ => false,
        };
        let other = if family == Family::Qwen3_5 { LayerType::Linear } else { LayerType::Sliding };
        Ok(stated.unwrap_or(if is_full { LayerType::Full } else { other }))
    }

    fn mixer(&self, layer: usize) -> Result<MixerConfig> {
        let config = self.config;
        let layer_type = self.layer_type(layer)?;
        if layer_type != LayerType::Linear {
            return Ok(MixerConfig::Attention(self.attention(layer, layer_type)?));
        }
        let delta_net = DeltaNetConfig {
            num_k_heads: config.size("linear_num_key_heads")?,
            num_v_heads: config.size("linear_num_value_heads")?,
            head_k_dim: config.size("linear_key_head_dim")?,
            head_v_dim: config.size("linear_value_head_dim")?,
            has_tiled_heads: false,
        };
        Ok(MixerConfig::DeltaNet(delta_net.checked()?))
    }

    fn attention(&self, layer: usize, layer_type: LayerType) -> Result<AttentionConfig> {
        let config = self.config;
        let family = self.model_type.family;
        let k_eq_v = layer_type == LayerType::Full && self.is_on("attention_k_eq_v")?;
        let own = self.overrides(layer, layer_type, k_eq_v)?;
        let size = |key: &str| Ok::<_, anyhow::Error>(own.optional_size(key)?.or(config.optional_size(key)?));
        let heads = config.size("num_attention_heads")?;
        let kv_heads = size("num_key_value_heads")?.unwrap_or(heads);
        let head_dim = size("head_dim")?.unwrap_or(config.size("hidden_size")? / heads);
        let attention =
            AttentionConfig::new([heads, kv_heads], head_dim, rope::read(config, family, layer_type, head_dim)?)?;
        let scaling = match family {
            Family::Gemma3 => (config.size("query_pre_attn_scalar")? as f64).sqrt().recip(),
            Family::Gemma4 => 1.0,
            _ => attention.scaling,
        };
        let sliding_window = self.sliding_window()?.filter(|_| layer_type == LayerType::Sliding);
        Ok(AttentionConfig { scaling, sliding_window, k_eq_v, ..attention })
    }

    /// The sizes that one layer of Gemma 4 has in place of the model's.
    fn overrides(&self, layer: usize, layer_type: LayerType, k_eq_v: bool) -> Result<Config> {
        let config = self.config;
        let is_gemma_4 = self.model_type.family == Family::Gemma4;
        let mut own = json!({});
        if let Some(by_layer) = config["per_layer_config"].as_object() {
            ensure!(is_gemma_4 || by_layer.is_empty(), config.unsupported("per_layer_config"));
            own = by_layer.iter().find(|(index, _)| index.parse() == Ok(layer)).map_or(own, |(_, own)| own.clone());
        } else if is_gemma_4 && layer_type == LayerType::Full {
            own["head_dim"] = config.optional_size("global_head_dim")?.unwrap_or(512).into();
            own["num_key_value_heads"] = config.optional_size("num_global_key_value_heads")?.filter(|_| k_eq_v).into();
        }
        let own = Config::new("per_layer_config in config.json", own);
        own.refuse_others(&["head_dim", "num_key_value_heads"])?;
        Ok(own)
    }

    fn experts(&self, layer: usize) -> Result<Option<ExpertsConfig>> {
        let config = self.config;
        let (top_k_key, norm_topk_prob) = match self.model_type.name {
            "qwen3_moe" => {
                self.config.expect("use_qk_norm", true)?;
                let dense_layers =
                    config.get("mlp_only_layers", |layers| layers.as_array().cloned())?.unwrap_or_default();
                let step = config.optional_size("decoder_sparse_step")?.unwrap_or(1);
                if dense_layers.contains(&layer.into()) || !(layer + 1).is_multiple_of(step) {
                    return Ok(None);
                }
                ("num_experts_per_tok", self.is_on("norm_topk_prob")?)
            }
            "qwen3_5_moe_text" => ("num_experts_per_tok", true),
            "gemma4_text" if self.is_on("enable_moe_block")? => ("top_k_experts", true),
            _ => return Ok(None),
        };
        let count = config.size(if config["num_experts"].is_null() { "num_local_experts" } else { "num_experts" })?;
        ExpertsConfig::new(count, config.size(top_k_key)?, norm_topk_prob).map(Some)
    }
}
