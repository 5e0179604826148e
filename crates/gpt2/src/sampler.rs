//! Choosing the next token. Only its number leaves the device.

use anyhow::{Result, ensure};
use cltensor::{DType, Order, Rng, Tensor};

pub struct Sampler {
    temperature: f64,
    top_k: usize,
    rng: Rng,
}

impl Sampler {
    /// Draws from the `top_k` likeliest tokens. At temperature 0 it always takes the likeliest.
    pub fn new(temperature: f64, top_k: usize, seed: u64) -> Result<Sampler> {
        ensure!(temperature.is_finite() && temperature >= 0.0, "--temperature must be 0 or more, not {temperature}");
        ensure!(top_k > 0, "--top-k must be 1 or more");
        Ok(Sampler { temperature, top_k, rng: Rng::new(seed) })
    }

    pub fn pick(&mut self, logits: &Tensor) -> cltensor::Result<u32> {
        if self.temperature == 0.0 {
            return logits.argmax(..)?.item();
        }
        let (best, tokens) = logits.topk(self.top_k.min(logits.numel()), 0, Order::Descending)?;
        // With Gumbel noise added, each logit is the largest with just the probability that softmax gives it.
        let noise = -(-self.rng.uniform(best.shape(), DType::F32, logits.device())?.log()).log();
        let winner = (best + noise * self.temperature).argmax(..)?;
        tokens.index_select(0, &winner.unsqueeze(0)?)?.item()
    }
}
