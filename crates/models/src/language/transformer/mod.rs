//! One decoder-only transformer for every family but GPT-2. The names are those of transformers' `modeling_llama.py`,
//! `modeling_qwen3_5.py` and `modeling_gemma4.py`.
//!
//! A file's loader gives an [`Architecture`] and a [`Checkpoint`]. The hidden states are f32, and the matrices stay in
//! the format of their file.

pub mod architecture;
mod attention;
mod delta_net;
mod feed_forward;
mod layer;
mod linear;
mod loader;
mod per_layer;
mod placement;
pub mod rope;

use anyhow::ensure;
use cltensor::{DType, Device, Result, Tensor, Weight};

use super::LoadOptions;
use super::cache::{LayerCache, PREFILL_CHUNK};
use super::network::Network;
use architecture::Architecture;
use layer::{DecoderLayer, Pass};
pub use loader::{Checkpoint, Place, in_layer};
use loader::{Loader, RmsNorm};
use per_layer::PerLayerInputs;

/// All but the layers is on the first device.
pub struct Transformer {
    embed_tokens: Weight,
    embed_scale: Option<f64>,
    per_layer_inputs: Option<PerLayerInputs>,
    layers: Vec<DecoderLayer>,
    norm: RmsNorm,
    lm_head: Weight,
    final_logit_softcapping: Option<f64>,
}

impl Transformer {
    /// There is at least one device.
    pub fn load(
        architecture: &Architecture,
        checkpoint: &dyn Checkpoint,
        devices: &[Device],
        options: LoadOptions,
    ) -> anyhow::Result<Transformer> {
        let layer_devices = placement::place(architecture, checkpoint, devices, options)?;
        let loader = Loader { checkpoint, architecture, device: &devices[0], dtype: options.dtype };
        let mut rotary_embs = Vec::new();
        let load_layer = |(index, device)| DecoderLayer::load(&Loader { device, ..loader }, index, &mut rotary_embs);
        let layers = layer_devices.iter().enumerate().map(load_layer).collect::<anyhow::Result<_>>()?;

        let embed_tokens = loader.weight("model.embed_tokens.weight")?;
        let hidden_size = architecture.hidden_size;
        let shape = embed_tokens.shape();
        ensure!(
            shape.get(1..) == Some(&[hidden_size]),
            "its embeddings are {shape:?}, but its hidden size is {hidden_size}"
        );
        let lm_head =
            if loader.has("lm_head.weight") { loader.weight("lm_head.weight")? } else { embed_tokens.clone() };
        ensure!(lm_head.shape() == shape, "its embeddings are {shape:?}, but its LM head is {:?}", lm_head.shape());
        let per_layer_inputs = architecture.hidden_size_per_layer_input.map(|size| PerLayerInputs::load(&loader, size));
        Ok(Transformer {
            embed_tokens,
            embed_scale: architecture.family.is_gemma().then(|| (hidden_size as f64).sqrt()),
            per_layer_inputs: per_layer_inputs.transpose()?,
            layers,
            norm: loader.rms_norm("model.norm")?,
            lm_head,
            final_logit_softcapping: architecture.final_logit_softcapping,
        })
    }
}

impl Network for Transformer {
    fn forward(&self, tokens: &[u32], start: usize, caches: &mut [LayerCache]) -> Result<Tensor> {
        let input_ids = Tensor::from_slice(tokens, [tokens.len()], self.device())?;
        let mut x = input_ids.embedding(&self.embed_tokens)?.to_dtype(DType::F32)?;
        if let Some(scale) = self.embed_scale {
            x *= scale;
        }
        let per_layer_inputs = self.per_layer_inputs.as_ref().map(|inputs| inputs.forward(tokens, &x)).transpose()?;
        let mut pass = Pass { start, per_layer_inputs, shared_kv: Default::default() };
        for (layer, cache) in self.layers.iter().zip(caches) {
            if *x.device() != layer.device {
                x = x.to_device(&layer.device)?;
                pass.per_layer_inputs =
                    pass.per_layer_inputs.map(|inputs| inputs.to_device(&layer.device)).transpose()?;
            }
            x = layer.forward(x, cache, &mut pass)?;
        }
        Ok(x)
    }

    fn logits(&self, hidden_states: &Tensor) -> Result<Tensor> {
        let logits = self.norm.forward(&hidden_states.to_device(self.device())?)?.linear(&self.lm_head, None)?;
        Ok(self.final_logit_softcapping.into_iter().fold(logits, |logits, cap| (logits / cap).tanh() * cap))
    }

    fn prefill_chunk(&self) -> usize {
        PREFILL_CHUNK
    }

    fn new_caches(&self, context: usize) -> Vec<LayerCache> {
        self.layers.iter().map(|layer| layer.new_cache(context)).collect()
    }

    fn vocab_size(&self) -> usize {
        self.embed_tokens.shape()[0]
    }

    fn device(&self) -> &Device {
        self.embed_tokens.device()
    }

    fn layer_devices(&self) -> Vec<&Device> {
        self.layers.iter().map(|layer| &layer.device).collect()
    }
}
