//! Choosing the next token. Only its number leaves the device.

use cltensor::{DType, Order, Result, Rng, Tensor};
use hub::Sampling;

pub struct Sampler {
    /// At 0, the likeliest token is always taken.
    temperature: f64,
    /// The draw is from this many of the likeliest tokens, and of those the fewest whose probabilities reach `top_p`.
    top_k: usize,
    top_p: f64,
    /// A token is left out if its probability is below this fraction of the highest.
    min_p: f64,
    /// For a token that is in the text already, a positive logit is divided by this, and a negative one multiplied.
    repetition_penalty: f64,
    rng: Rng,
}

impl Sampler {
    /// The settings that are open get the defaults of `chat`.
    pub fn new(settings: Sampling, seed: u64) -> Sampler {
        Sampler {
            temperature: settings.temperature.unwrap_or(0.7),
            top_k: settings.top_k.unwrap_or(40),
            top_p: settings.top_p.unwrap_or(0.95),
            min_p: settings.min_p.unwrap_or(0.0),
            repetition_penalty: settings.repetition_penalty.unwrap_or(1.0),
            rng: Rng::new(seed),
        }
    }

    /// `text` is all the tokens so far, the prompt's included.
    pub fn pick(&mut self, logits: &Tensor, text: &[u32]) -> Result<u32> {
        let logits = self.penalised(logits, text)?;
        if self.temperature == 0.0 {
            return logits.argmax(..)?.item();
        }
        let (best, tokens) = logits.topk(self.top_k.min(logits.numel()), 0, Order::Descending)?;
        // With the largest at zero, no temperature is low enough to overflow.
        let shares = ((&best - best.narrow(0, 0, 1)?) / self.temperature.max(1e-30)).softmax(0)?;
        let ends = shares.cumsum(0)?;
        let within_top_p = (&ends - &shares).le(self.top_p)?.where_cond(&ends, 0.0)?;
        let kept = shares.ge(shares.narrow(0, 0, 1)? * self.min_p)?.where_cond(&within_top_p, 0.0)?.max(..)?;
        let point = self.rng.uniform([1], DType::F32, logits.device())? * kept;
        // The token whose stretch holds the point.
        let passed = ends.lt(point)?.sum(..)?;
        let places = Tensor::arange(0, tokens.numel(), 1, DType::I64, logits.device())?;
        places.eq(passed)?.where_cond(&tokens, 0)?.sum(..)?.item()
    }

    fn penalised(&self, logits: &Tensor, text: &[u32]) -> Result<Tensor> {
        if self.repetition_penalty == 1.0 {
            return Ok(logits.clone());
        }
        let mut is_repeat = vec![false; logits.numel()];
        for &token in text {
            is_repeat[token as usize] = true;
        }
        let is_repeat = Tensor::from_vec(is_repeat, logits.shape(), logits.device())?;
        let lowered = logits.lt(0.0)?.where_cond(logits * self.repetition_penalty, logits / self.repetition_penalty)?;
        is_repeat.where_cond(&lowered, logits)
    }
}
