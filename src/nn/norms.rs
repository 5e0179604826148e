//! Layers that normalise the last axis.

use super::stored;
use crate::{DType, Device, Result, Tensor, parameters};

/// [`Tensor::layer_norm`], with its weight and bias.
#[derive(Debug, Clone)]
pub struct LayerNorm {
    /// `[width]`.
    pub weight: Tensor,
    /// `[width]`.
    pub bias: Option<Tensor>,
    /// What is added to the variance.
    pub eps: f64,
}
parameters!(LayerNorm { weight, bias; eps });

impl LayerNorm {
    /// The weight is 1, the bias 0, and `eps` 1e-5.
    pub fn new(width: usize, device: &Device) -> Result<LayerNorm> {
        let weight = stored(Tensor::ones([width], DType::F32, device)?)?;
        Ok(LayerNorm { bias: Some(stored(weight.zeros_like())?), weight, eps: 1e-5 })
    }

    /// Keeps the shape `[.., width]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.layer_norm(Some(&self.weight), self.bias.as_ref(), self.eps)
    }
}

/// [`Tensor::rms_norm`], with its weight.
#[derive(Debug, Clone)]
pub struct RmsNorm {
    /// `[width]`.
    pub weight: Tensor,
    /// What is added to the mean square.
    pub eps: f64,
}
parameters!(RmsNorm { weight; eps });

impl RmsNorm {
    /// The weight is 1, and `eps` is `f32::EPSILON`.
    pub fn new(width: usize, device: &Device) -> Result<RmsNorm> {
        Ok(RmsNorm { weight: stored(Tensor::ones([width], DType::F32, device)?)?, eps: f32::EPSILON.into() })
    }

    /// Keeps the shape `[.., width]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.rms_norm(Some(&self.weight), self.eps)
    }
}
