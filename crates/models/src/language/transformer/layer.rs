//! A decoder layer: a mixer and a feed-forward part, each with its norms and its residual connection.

use std::collections::BTreeMap;
use std::sync::Arc;

use cltensor::{Device, Result, Tensor};

use super::architecture::{Family, MixerConfig};
use super::attention::{KeysAndValues, SelfAttention};
use super::delta_net::GatedDeltaNet;
use super::feed_forward::{Mlp, ParallelMoeBlock, SparseMoeBlock};
use super::loader::{Loader, RmsNorm, normalize};
use super::per_layer::PerLayerBlock;
use super::rope::RotaryEmbedding;
use crate::language::cache::LayerCache;

enum Mixer {
    Attention(Box<SelfAttention>),
    DeltaNet(Box<GatedDeltaNet>),
}

enum FeedForward {
    Dense(Box<Mlp>),
    Sparse(Box<SparseMoeBlock>),
    Parallel(Box<ParallelMoeBlock>),
}

/// The norms have Gemma's names. Other families call `pre_feedforward_layernorm` their `post_attention_layernorm`, and
/// have no norm after a block.
pub struct DecoderLayer {
    pub device: Device,
    index: usize,
    input_layernorm: RmsNorm,
    mixer: Mixer,
    post_attention_layernorm: Option<RmsNorm>,
    pre_feedforward_layernorm: RmsNorm,
    mlp: FeedForward,
    post_feedforward_layernorm: Option<RmsNorm>,
    per_layer_block: Option<PerLayerBlock>,
    layer_scalar: Option<f64>,
    /// Whether later layers read its keys and values.
    is_kv_source: bool,
}

/// What the layers share during one forward pass.
pub struct Pass {
    /// The position of the first token.
    pub start: usize,
    /// `[seq_len, layers, size]`, on the device of the current layer.
    pub per_layer_inputs: Option<Tensor>,
    /// By the index of the layer that owns them.
    pub shared_kv: BTreeMap<usize, KeysAndValues>,
}

impl DecoderLayer {
    /// `rotary_embs` has those that earlier layers use, and gains this one's if it is new.
    pub fn load(
        loader: &Loader<'_>,
        index: usize,
        rotary_embs: &mut Vec<Arc<RotaryEmbedding>>,
    ) -> anyhow::Result<DecoderLayer> {
        let architecture = loader.architecture;
        let family = architecture.family;
        let config = &architecture.layers[index];
        let name = format!("model.layers.{index}");
        let norm = |part: &str| loader.rms_norm(&format!("{name}.{part}"));
        let gemma_norm = |part: &str| family.is_gemma().then(|| norm(part)).transpose();

        let input_layernorm = norm("input_layernorm")?;
        let mixer = match &config.mixer {
            MixerConfig::Attention(config) => {
                let known = rotary_embs.iter().position(|known| known.serves(&config.rope, loader.device));
                let place = known.unwrap_or_else(|| {
                    rotary_embs.push(Arc::new(RotaryEmbedding::new(&config.rope, loader.device)));
                    rotary_embs.len() - 1
                });
                let name = format!("{name}.self_attn");
                let rotary_emb = rotary_embs[place].clone();
                Mixer::Attention(SelfAttention::load(loader, &name, config, rotary_emb, &input_layernorm)?.into())
            }
            &MixerConfig::DeltaNet(config) => {
                Mixer::DeltaNet(GatedDeltaNet::load(loader, &format!("{name}.linear_attn"), config)?.into())
            }
        };
        let mlp = match config.experts {
            None => FeedForward::Dense(Mlp::load(loader, &format!("{name}.mlp"))?.into()),
            Some(config) if family == Family::Gemma4 => {
                FeedForward::Parallel(ParallelMoeBlock::load(loader, &name, config)?.into())
            }
            Some(config) => FeedForward::Sparse(SparseMoeBlock::load(loader, &format!("{name}.mlp"), config)?.into()),
        };
        let scalar_name = format!("{name}.layer_scalar");
        let has_scalar = family == Family::Gemma4 && loader.has(&scalar_name);
        let has_per_layer_input = architecture.hidden_size_per_layer_input.is_some();
        let mut attentions = architecture.layers.iter().filter_map(|layer| layer.attention());
        Ok(DecoderLayer {
            device: loader.device.clone(),
            index,
            input_layernorm,
            mixer,
            post_attention_layernorm: gemma_norm("post_attention_layernorm")?,
            pre_feedforward_layernorm: match gemma_norm("pre_feedforward_layernorm")? {
                Some(norm) => norm,
                None => norm("post_attention_layernorm")?,
            },
            mlp,
            post_feedforward_layernorm: gemma_norm("post_feedforward_layernorm")?,
            per_layer_block: has_per_layer_input.then(|| PerLayerBlock::load(loader, &name)).transpose()?,
            layer_scalar: has_scalar
                .then(|| loader.checkpoint.tensor(&scalar_name)?.item::<f32>())
                .transpose()?
                .map(f64::from),
            is_kv_source: attentions.any(|attention| attention.kv_source == Some(index)),
        })
    }

    pub fn new_cache(&self, context: usize) -> LayerCache {
        match &self.mixer {
            Mixer::Attention(attention) if attention.config.kv_source.is_some() => LayerCache::None,
            Mixer::Attention(attention) => LayerCache::for_attention(attention.config.sliding_window, context),
            Mixer::DeltaNet(_) => LayerCache::Recurrent(None),
        }
    }

    /// `x` and the result are `[seq_len, hidden_size]`.
    pub fn forward(&self, x: Tensor, cache: &mut LayerCache, pass: &mut Pass) -> Result<Tensor> {
        let mixed = self.mix(&self.input_layernorm.forward(&x)?, cache, pass)?;
        let x = x.try_add(normalize(&self.post_attention_layernorm, mixed)?)?;

        let input = self.pre_feedforward_layernorm.forward(&x)?;
        let output = match &self.mlp {
            FeedForward::Dense(mlp) => mlp.forward(&input)?,
            FeedForward::Sparse(moe) => moe.forward(&input)?,
            FeedForward::Parallel(moe) => moe.forward(&input, &x)?,
        };
        let mut x = x.try_add(normalize(&self.post_feedforward_layernorm, output)?)?;

        if let Some((block, inputs)) = self.per_layer_block.as_ref().zip(pass.per_layer_inputs.as_ref()) {
            x = x.try_add(block.forward(&x, &inputs.select(1, self.index)?)?)?;
        }
        Ok(self.layer_scalar.into_iter().fold(x, |x, scalar| x * scalar))
    }

    fn mix(&self, x: &Tensor, cache: &mut LayerCache, pass: &mut Pass) -> Result<Tensor> {
        match &self.mixer {
            Mixer::DeltaNet(linear_attn) => linear_attn.forward(x, cache.recurrent_state()),
            Mixer::Attention(self_attn) => {
                let shared = self_attn.config.kv_source.map(|source| pass.shared_kv[&source].clone());
                let (output, keys_and_values) = self_attn.forward(x, pass.start, cache, shared)?;
                if self.is_kv_source {
                    pass.shared_kv.insert(self.index, keys_and_values);
                }
                Ok(output)
            }
        }
    }
}
