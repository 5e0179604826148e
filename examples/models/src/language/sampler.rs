//! Choosing the next token. Only its number leaves the device.

use cltensor::{DType, Order, Result, Rng, Tensor};

pub struct Sampler {
    /// At 0, the likeliest token is always taken.
    pub temperature: f64,
    /// The draw is from this many of the likeliest tokens, and of those the fewest whose shares reach `top_p`.
    pub top_k: usize,
    pub top_p: f64,
    pub rng: Rng,
}

impl Sampler {
    pub fn pick(&mut self, logits: &Tensor) -> Result<u32> {
        if self.temperature == 0.0 {
            return logits.argmax(..)?.item();
        }
        let (best, tokens) = logits.topk(self.top_k.min(logits.numel()), 0, Order::Descending)?;
        // With the largest at zero, no temperature is low enough to overflow.
        let shares = ((&best - best.narrow(0, 0, 1)?) / self.temperature.max(1e-30)).softmax(0)?;
        let ends = shares.cumsum(0)?;
        let kept = (&ends - &shares).le(self.top_p)?.where_cond(&ends, 0.0)?.max(..)?;
        let point = self.rng.uniform([1], DType::F32, logits.device())? * kept;
        // The token whose stretch holds the point.
        let passed = ends.lt(point)?.sum(..)?;
        let places = Tensor::arange(0, tokens.numel(), 1, DType::I64, logits.device())?;
        places.eq(passed)?.where_cond(&tokens, 0)?.sum(..)?.item()
    }
}
