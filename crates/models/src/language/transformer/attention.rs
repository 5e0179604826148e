//! Causal self-attention, with grouped queries (GQA), RoPE, and whatever else a family adds.

use std::sync::Arc;

use cltensor::{Attention, DType, Device, Result, Rng, Tensor};

use super::architecture::{AttentionConfig, Family};
use super::linear::{FusedLinear, Linear, dtype_for_rows};
use super::loader::{Loader, RmsNorm, normalize};
use super::rope::RotaryEmbedding;
use crate::language::cache::LayerCache;

/// The keys and the values of all the positions that a layer can see, each `[heads, positions, head_dim]`.
pub type KeysAndValues = (Tensor, Tensor);

pub struct SelfAttention {
    pub config: AttentionConfig,
    /// `q_proj`, then `k_proj` and `v_proj` if the layer has them.
    qkv_proj: FusedLinear,
    /// These normalise each head.
    q_norm: Option<RmsNorm>,
    k_norm: Option<RmsNorm>,
    v_norm: Option<RmsNorm>,
    /// Whether `q_proj` gives each head a gate for its output, behind its query.
    is_gated: bool,
    rotary_emb: Arc<RotaryEmbedding>,
    o_proj: Linear,
    cache_dtype: DType,
    /// The dtype of a prompt's queries. Matrix units need that of the cache.
    prefill_dtype: DType,
}

impl SelfAttention {
    /// `input_norm` is the norm that its input comes from.
    pub fn load(
        loader: &Loader<'_>,
        name: &str,
        config: &AttentionConfig,
        rotary_emb: Arc<RotaryEmbedding>,
        input_norm: &RmsNorm,
    ) -> anyhow::Result<SelfAttention> {
        let family = loader.architecture.family;
        let is_gated = family == Family::Qwen3_5;
        let has_keys = config.kv_source.is_none();
        let query_size = config.num_attention_heads * config.head_dim * if is_gated { 2 } else { 1 };
        let kv_size = config.num_key_value_heads * config.head_dim;
        let projections = [("q_proj", query_size), ("k_proj", kv_size), ("v_proj", kv_size)];
        let count = if has_keys { 3 - usize::from(config.k_eq_v) } else { 1 };
        let norm = |is_present: bool, part: &str| is_present.then(|| loader.rms_norm(&format!("{name}.{part}")));
        let mut attention = SelfAttention {
            config: config.clone(),
            qkv_proj: FusedLinear::load(loader, name, &projections[..count], &[("qkv_proj", count)])?,
            q_norm: norm(family.has_qk_norm(), "q_norm").transpose()?,
            k_norm: norm(family.has_qk_norm() && has_keys, "k_norm").transpose()?,
            v_norm: (family == Family::Gemma4).then(|| loader.unscaled_rms_norm()),
            is_gated,
            rotary_emb,
            o_proj: loader.linear(&format!("{name}.o_proj"))?,
            cache_dtype: DType::F32,
            prefill_dtype: DType::F32,
        };
        attention.cache_dtype = match loader.dtype {
            Some(dtype) => dtype,
            None if attention.suits_f16(input_norm)? => DType::F16,
            None => DType::F32,
        };
        if loader.dtype.is_some() || loader.device.has_matrix_units(attention.cache_dtype) {
            attention.prefill_dtype = attention.cache_dtype;
        }
        Ok(attention)
    }

    /// Whether the queries, keys and values lie well within the range of f16, as they do in nearly every model.
    ///
    /// It projects one input of random signs. An input that lined up with a row of the weights would give about
    /// `sqrt(hidden_size)` times as much.
    fn suits_f16(&self, input_norm: &RmsNorm) -> Result<bool> {
        let weight = input_norm.weight.as_ref().expect("a layer's first norm has a weight");
        let host = Device::cpu();
        let signs = Rng::new(0).normal([1, weight.numel()], DType::F32, &host)?.sign();
        let input = signs.try_mul(weight.to_device(&host)?)?.to_device(weight.device())?;
        // Below this, ordinary elements would be subnormal.
        let lowest = 1.0 / 1024.0;
        let highest = cltensor::f16::MAX.to_f32() / (weight.numel() as f32).sqrt();
        let projections = self.qkv_proj.forward(&input)?;
        for (projected, norm) in projections.iter().zip([&self.q_norm, &self.k_norm, &self.v_norm]) {
            let scale = norm.as_ref().map_or(Some(projected), |norm| norm.weight.as_ref());
            let Some(scale) = scale else { continue };
            let largest = scale.to_vec::<f32>()?.into_iter().fold(0.0, |largest, value| value.abs().max(largest));
            if !(lowest..highest).contains(&largest) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `x` and the result are `[seq_len, hidden_size]`, at the positions from `start` on.
    ///
    /// A layer with a `kv_source` is given that layer's keys and values as `shared`. Any other appends to its cache.
    /// Both give back those that they read.
    pub fn forward(
        &self,
        x: &Tensor,
        start: usize,
        cache: &mut LayerCache,
        shared: Option<KeysAndValues>,
    ) -> Result<(Tensor, KeysAndValues)> {
        let AttentionConfig { num_attention_heads, num_key_value_heads, head_dim, scaling, .. } = self.config;
        let seq_len = x.size(0)?;
        let rotation = self.rotary_emb.at(start, seq_len)?;
        let projections = self.qkv_proj.forward(x)?;

        let parts = if self.is_gated { 2 } else { 1 };
        let queries_and_gates = projections[0].reshape([seq_len, num_attention_heads, parts, head_dim])?;
        let q = normalize(&self.q_norm, queries_and_gates.select(2, 0)?)?;
        let q = rotation.of_queries(&q.transpose(0, 1)?)?.to_dtype(dtype_for_rows(seq_len, self.prefill_dtype))?;

        let (k, v) = match shared {
            Some(shared) => shared,
            None => {
                let heads = |x: &Tensor| x.reshape([seq_len, num_key_value_heads, head_dim]);
                let k = normalize(&self.k_norm, heads(&projections[1])?)?;
                let v = normalize(&self.v_norm, heads(projections.get(2).unwrap_or(&projections[1]))?)?;
                let k = rotation.of_keys(&k.transpose(0, 1)?)?;
                cache.append(&k.to_dtype(self.cache_dtype)?, &v.transpose(0, 1)?.to_dtype(self.cache_dtype)?)?
            }
        };
        // The layer that owns the keys chose their dtype.
        let q = if q.dtype() == k.dtype() { q } else { q.to_dtype(DType::F32)? };

        let mut options = Attention::default().causal(k.size(1)? - seq_len).scale(scaling);
        if let Some(window) = self.config.sliding_window {
            options = options.window(window);
        }
        let mut output = q.scaled_dot_product_attention(&k, &v, options)?.transpose(0, 1)?;
        if self.is_gated {
            output = output.try_mul(queries_and_gates.select(2, 1)?.sigmoid())?;
        }
        Ok((self.o_proj.forward(&output.reshape([seq_len, num_attention_heads * head_dim])?)?, (k, v)))
    }
}
