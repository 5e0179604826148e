//! Layers whose weights come from the host, as those of a model file do.

use cltensor::nn::{Embedding, LayerNorm, Linear};
use cltensor::{Device, Result, Tensor};

/// Gives small numbers that differ from call to call.
pub struct Weights {
    pub device: Device,
    drawn: u64,
}

impl Weights {
    pub fn on(device: &Device) -> Weights {
        Weights { device: device.clone(), drawn: 0 }
    }

    fn next(&mut self) -> u64 {
        self.drawn = self.drawn.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        self.drawn >> 40
    }

    /// Within 0.1 of `centre`.
    pub fn floats(&mut self, shape: &[usize], centre: f32) -> Result<Tensor> {
        let count: usize = shape.iter().product();
        let values: Vec<f32> = (0..count).map(|_| centre + (self.next() % 2000) as f32 / 1e4 - 0.1).collect();
        Tensor::from_vec(values, shape, &self.device)
    }

    pub fn indices(&mut self, shape: &[usize], end: usize) -> Result<Tensor> {
        let count: usize = shape.iter().product();
        let values: Vec<i64> = (0..count).map(|_| (self.next() % end as u64) as i64).collect();
        Tensor::from_vec(values, shape, &self.device)
    }

    pub fn linear(&mut self, inputs: usize, outputs: usize) -> Result<Linear> {
        Ok(Linear { weight: self.floats(&[outputs, inputs], 0.0)?, bias: Some(self.floats(&[outputs], 0.0)?) })
    }

    pub fn layer_norm(&mut self, width: usize) -> Result<LayerNorm> {
        Ok(LayerNorm { weight: self.floats(&[width], 1.0)?, bias: Some(self.floats(&[width], 0.0)?), eps: 1e-12 })
    }

    pub fn embedding(&mut self, tokens: usize, width: usize) -> Result<Embedding> {
        Ok(Embedding { weight: self.floats(&[tokens, width], 0.0)?, padding_idx: None })
    }
}
