//! The fully connected layer.

use super::uniform;
use crate::{Device, Result, Rng, Tensor, parameters};

/// `x @ weight.T + bias`, by [`Tensor::linear`].
#[doc(alias = "Dense")]
#[derive(Debug, Clone)]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Tensor,
    /// `[outputs]`.
    pub bias: Option<Tensor>,
}
parameters!(Linear { weight, bias });

impl Linear {
    /// The weight and the bias are uniform within `1 / sqrt(inputs)` of zero.
    pub fn new(inputs: usize, outputs: usize, rng: &mut Rng, device: &Device) -> Result<Linear> {
        let weight = uniform(&[outputs, inputs], inputs, rng, device)?;
        Ok(Linear { weight, bias: Some(uniform(&[outputs], inputs, rng, device)?) })
    }

    /// PyTorch's `bias=False`.
    #[must_use]
    pub fn without_bias(self) -> Linear {
        Linear { bias: None, ..self }
    }

    /// From `[.., inputs]` to `[.., outputs]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.linear(&self.weight, self.bias.as_ref())
    }
}
