//! The metadata of a GGUF file that describes its network. What it asks for is honoured or refused.

use anyhow::{Result, ensure};
use cltensor::io::{Gguf, GgufValue};
use cltensor::{Device, Pairs};
use serde_json::Value;

use super::metadata::{required, section};
use crate::config::{Config, as_count};
use crate::language::transformer::architecture::{
    Architecture, AttentionConfig, DeltaNetConfig, ExpertsConfig, Family, LayerConfig, MixerConfig,
    checked_layer_count, share_kv, unknown_architecture,
};
use crate::language::transformer::rope::{QueryScaling, Rope, Yarn};

/// The RoPE scaling of Llama 3 and of Gemma 4 comes as this tensor, which divides each frequency.
pub const ROPE_DIVISORS: &str = "rope_freqs.weight";

/// The keys under any architecture's name that are read or checked here, or that the tensors' shapes repeat.
const UNDERSTOOD: &str = "attention.causal attention.head_count attention.head_count_kv attention.key_length \
    attention.layer_norm_rms_epsilon attention.value_length block_count context_length embedding_length expert_count \
    expert_feed_forward_length expert_used_count feed_forward_length rope.dimension_count rope.freq_base \
    rope.scale_linear rope.scaling.attn_factor rope.scaling.factor rope.scaling.finetuned \
    rope.scaling.original_context_length rope.scaling.type rope.scaling.yarn_attn_factor rope.scaling.yarn_beta_fast \
    rope.scaling.yarn_beta_slow rope.scaling.yarn_ext_factor rope.scaling.yarn_log_multiplier \
    rope.scaling.yarn_truncate vocab_size";

/// The keys that only some families have. In a text, the sections of multimodal RoPE all take one position.
fn own_keys(family: Family) -> &'static str {
    match family {
        Family::Llama => "attention.sliding_window attention.temperature_scale",
        Family::Qwen2 | Family::Qwen3 => "expert_shared_feed_forward_length",
        Family::Qwen3_5 => {
            "attention.recurrent_layers expert_shared_feed_forward_length full_attention_interval nextn_predict_layers \
             rope.dimension_sections ssm.conv_kernel ssm.group_count ssm.inner_size ssm.state_size ssm.time_step_rank"
        }
        Family::Gemma3 => {
            "attention.sliding_window attention.sliding_window_pattern final_logit_softcapping rope.freq_base_swa"
        }
        Family::Gemma4 => {
            "attention.key_length_swa attention.shared_kv_layers attention.sliding_window \
             attention.sliding_window_pattern attention.value_length_swa embedding_length_per_layer_input \
             final_logit_softcapping rope.dimension_count_swa rope.freq_base_swa"
        }
    }
}

pub fn read(file: &Gguf) -> Result<Architecture> {
    let name = required(file, "general.architecture", GgufValue::as_str)?;
    let family = match name {
        "llama" | "mistral3" => Family::Llama,
        "qwen2" => Family::Qwen2,
        "qwen3" | "qwen3moe" => Family::Qwen3,
        "qwen35" | "qwen35moe" => Family::Qwen3_5,
        "gemma3" => Family::Gemma3,
        "gemma4" => Family::Gemma4,
        _ => return Err(unknown_architecture(name)),
    };
    let settings = section(file, name);
    let may_have_experts = matches!(name, "qwen3moe" | "qwen35moe" | "gemma4");
    let experts = settings.optional_size("expert_count")?;
    ensure!(
        may_have_experts || experts.is_none(),
        "it is a {name} with experts, such as Mixtral, which does not run here"
    );
    settings.refuse_others(&Vec::from_iter(UNDERSTOOD.split(' ').chain(own_keys(family).split(' '))))?;
    settings.expect("attention.causal", true)?;

    // The last blocks may predict further tokens, for speculative decoding.
    let unused_blocks = settings.optional_size("nextn_predict_layers")?.unwrap_or(0);
    let count = checked_layer_count(settings.size("block_count")?.saturating_sub(unused_blocks))?;
    let reader = Reader { file, settings: &settings, family, count };
    let experts =
        experts.map(|count| ExpertsConfig::new(count, settings.size("expert_used_count")?, true)).transpose()?;
    let layer = |index: usize| {
        let experts = experts.filter(|_| reader.has(index, "ffn_gate_inp"));
        Ok(LayerConfig { mixer: reader.mixer(index)?, experts })
    };
    let mut layers = (0..count).map(layer).collect::<Result<Vec<_>>>()?;
    share_kv(&mut layers, settings.optional_size("attention.shared_kv_layers")?.unwrap_or(0))?;
    Ok(Architecture {
        family,
        hidden_size: settings.size("embedding_length")?,
        rms_norm_eps: settings.required("attention.layer_norm_rms_epsilon", Value::as_f64)?,
        max_position_embeddings: settings.size("context_length")?,
        layers,
        hidden_size_per_layer_input: settings.optional_size("embedding_length_per_layer_input")?,
        final_logit_softcapping: settings.get("final_logit_softcapping", Value::as_f64)?.filter(|&cap| cap != 0.0),
    })
}

struct Reader<'a> {
    file: &'a Gguf,
    settings: &'a Config,
    family: Family,
    /// Of layers.
    count: usize,
}

impl Reader<'_> {
    fn has(&self, layer: usize, part: &str) -> bool {
        self.file.entry(&format!("blk.{layer}.{part}.weight")).is_some()
    }

    /// A size that is given once, or for each layer.
    fn size_in(&self, layer: usize, key: &str) -> Result<Option<usize>> {
        let size = |value: &Value| as_count(value).filter(|&size| size > 0);
        self.settings.get(key, |value| size(if value.is_array() { &value[layer] } else { value }))
    }

    /// Whether a layer is of the usual kind. `key` has a flag for each, or else every `period`th layer is not.
    fn is_usual(&self, layer: usize, key: &str, period: usize) -> Result<bool> {
        let is_in_period = |period: usize| !(layer + 1).is_multiple_of(period);
        let stated = self.settings.get(key, |value| match value {
            Value::Array(flags) => flags.get(layer)?.as_bool(),
            period => as_count(period).map(is_in_period),
        })?;
        Ok(stated.unwrap_or(is_in_period(period)))
    }

    fn mixer(&self, layer: usize) -> Result<MixerConfig> {
        let settings = self.settings;
        let interval = settings.optional_size("full_attention_interval")?.unwrap_or(4);
        if self.family != Family::Qwen3_5 || !self.is_usual(layer, "attention.recurrent_layers", interval)? {
            return Ok(MixerConfig::Attention(self.attention(layer)?));
        }
        let num_v_heads = settings.size("ssm.time_step_rank")?;
        let config = DeltaNetConfig {
            num_k_heads: settings.size("ssm.group_count")?,
            num_v_heads,
            head_k_dim: settings.size("ssm.state_size")?,
            head_v_dim: settings.size("ssm.inner_size")? / num_v_heads,
            has_tiled_heads: true,
        };
        Ok(MixerConfig::DeltaNet(config.checked()?))
    }

    fn attention(&self, layer: usize) -> Result<AttentionConfig> {
        let Reader { settings, family, .. } = *self;
        let mut sliding_window = settings.optional_size("attention.sliding_window")?;
        if family.is_gemma() && !self.is_usual(layer, "attention.sliding_window_pattern", 6)? {
            sliding_window = None;
        }
        // Gemma's sliding layers have a RoPE of their own, and in Gemma 4 also smaller heads.
        let is_local = family.is_gemma() && sliding_window.is_some();
        let key = |name: &str| if is_local && family == Family::Gemma4 { format!("{name}_swa") } else { name.into() };

        let hidden_size = settings.size("embedding_length")?;
        let heads = settings.size("attention.head_count")?;
        let kv_heads = self.size_in(layer, "attention.head_count_kv")?.unwrap_or(heads);
        let head_dim = settings.optional_size(&key("attention.key_length"))?.unwrap_or(hidden_size / heads);
        settings.expect(&key("attention.value_length"), head_dim)?;
        if family != Family::Qwen3_5 {
            settings.expect(&key("rope.dimension_count"), head_dim)?;
        }
        let rope_dim = settings.optional_size(&key("rope.dimension_count"))?.unwrap_or(head_dim);
        let rope = match is_local {
            true => Rope::new(settings.positive("rope.freq_base_swa")?.unwrap_or(1e4), rope_dim, Pairs::Halves)?,
            false => self.scaled_rope(rope_dim)?,
        };

        let config = AttentionConfig::new([heads, kv_heads], head_dim, rope)?;
        let scaling = match family {
            Family::Gemma4 => 1.0,
            // The file does not say so, but the 27B, which has 62 layers, scales by another size than its heads'.
            Family::Gemma3 if self.count == 62 => ((hidden_size / heads) as f64).sqrt().recip(),
            _ => config.scaling,
        };
        let k_eq_v = family == Family::Gemma4 && self.has(layer, "attn_k") && !self.has(layer, "attn_v");
        Ok(AttentionConfig { scaling, sliding_window, k_eq_v, ..config })
    }

    fn scaled_rope(&self, dim: usize) -> Result<Rope> {
        let settings = self.settings;
        let number =
            |key: &str| Ok::<_, anyhow::Error>(settings.get(key, Value::as_f64)?.filter(|&number| number > 0.0));
        // llama.cpp's converter permutes the rows of Llama's `q_proj` and `k_proj`, so that each pair is interleaved.
        let pairs = if self.family == Family::Llama { Pairs::Neighbours } else { Pairs::Halves };
        let mut rope = Rope::new(number("rope.freq_base")?.unwrap_or(1e4), dim, pairs)?;
        let factor = number("rope.scaling.factor")?.or(number("rope.scale_linear")?).unwrap_or(1.0);
        let original_context = settings.optional_size("rope.scaling.original_context_length")?;
        let original_context = original_context.unwrap_or(settings.size("context_length")?);
        match settings.get("rope.scaling.type", Value::as_str)?.unwrap_or("linear") {
            "none" => {}
            "linear" => rope.scale(|_, _| factor.recip()),
            "yarn" => {
                settings.expect("rope.scaling.yarn_ext_factor", 1)?;
                let yarn = Yarn {
                    factor,
                    original_context: original_context as f64,
                    beta_fast: number("rope.scaling.yarn_beta_fast")?.unwrap_or(32.0),
                    beta_slow: number("rope.scaling.yarn_beta_slow")?.unwrap_or(1.0),
                    truncates: settings.flag("rope.scaling.yarn_truncate")?.unwrap_or(true),
                };
                rope.scale_by_yarn(&yarn);
                let usual =
                    yarn.magnitude(1.0) / yarn.magnitude(number("rope.scaling.yarn_log_multiplier")?.unwrap_or(0.0));
                rope.attention_factor = number("rope.scaling.yarn_attn_factor")?.unwrap_or(usual);
            }
            _ => return Err(settings.unsupported("rope.scaling.type")),
        }
        rope.attention_factor *= number("rope.scaling.attn_factor")?.unwrap_or(1.0);
        rope.query_scaling =
            number("attention.temperature_scale")?.map(|beta| QueryScaling { beta, period: original_context });
        if self.file.entry(ROPE_DIVISORS).is_some() {
            let divisors = self.file.tensor(ROPE_DIVISORS, &Device::cpu())?.reshape([dim / 2])?.to_vec::<f32>()?;
            rope.scale(|pair, _| f64::from(divisors[pair]).recip());
        }
        Ok(rope)
    }
}
