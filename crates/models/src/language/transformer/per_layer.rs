//! Gemma 4's per-layer embeddings (PLE): each layer gets a small input of its own for each token.

use std::f64::consts::FRAC_1_SQRT_2;

use cltensor::{DType, Device, Result, Tensor, Weight};

use super::linear::Linear;
use super::loader::{Loader, RmsNorm};

/// Makes the inputs of all the layers.
pub struct PerLayerInputs {
    /// It is on the host: it may be half the model, and a token reads one row.
    embed_tokens_per_layer: Weight,
    per_layer_model_projection: Linear,
    per_layer_projection_norm: RmsNorm,
    layers: usize,
    size: usize,
}

impl PerLayerInputs {
    pub fn load(loader: &Loader<'_>, size: usize) -> anyhow::Result<PerLayerInputs> {
        Ok(PerLayerInputs {
            embed_tokens_per_layer: loader.checkpoint.weight("model.embed_tokens_per_layer.weight", &Device::cpu())?,
            per_layer_model_projection: loader.linear("model.per_layer_model_projection")?,
            per_layer_projection_norm: loader.rms_norm("model.per_layer_projection_norm")?,
            layers: loader.architecture.layers.len(),
            size,
        })
    }

    /// From the tokens and their embeddings to `[seq_len, layers, size]`.
    pub fn forward(&self, tokens: &[u32], inputs_embeds: &Tensor) -> Result<Tensor> {
        let [seq_len, hidden_size] = inputs_embeds.dims()?;
        let shape = [seq_len, self.layers, self.size];
        let rows = Tensor::from_slice(tokens, [seq_len], &Device::cpu())?.embedding(&self.embed_tokens_per_layer)?;
        let embedded = (rows.to_dtype(DType::F32)? * (self.size as f64).sqrt()).to_device(inputs_embeds.device())?;
        let projected = self.per_layer_model_projection.forward(inputs_embeds)? / (hidden_size as f64).sqrt();
        let projected = self.per_layer_projection_norm.forward(&projected.reshape(shape)?)?;
        let inputs = projected.try_add(embedded.reshape(shape)?)? * FRAC_1_SQRT_2;
        inputs.eval()?;
        Ok(inputs)
    }
}

/// The block of a layer that reads its input.
pub struct PerLayerBlock {
    per_layer_input_gate: Linear,
    per_layer_projection: Linear,
    post_per_layer_input_norm: RmsNorm,
}

impl PerLayerBlock {
    /// `name` is that of the layer.
    pub fn load(loader: &Loader<'_>, name: &str) -> anyhow::Result<PerLayerBlock> {
        Ok(PerLayerBlock {
            per_layer_input_gate: loader.exact_linear(&format!("{name}.per_layer_input_gate"))?,
            per_layer_projection: loader.exact_linear(&format!("{name}.per_layer_projection"))?,
            post_per_layer_input_norm: loader.rms_norm(&format!("{name}.post_per_layer_input_norm"))?,
        })
    }

    pub fn forward(&self, x: &Tensor, per_layer_input: &Tensor) -> Result<Tensor> {
        let gated = self.per_layer_input_gate.forward(x)?.gelu_tanh().try_mul(per_layer_input)?;
        self.post_per_layer_input_norm.forward(&self.per_layer_projection.forward(&gated)?)
    }
}
