//! The logits processors and the draw of the next token. All of it runs on the device, and only the token is read back.

use cltensor::{DType, Device, Order, Result, Rng, Tensor};

use super::Generation;

/// A [`Generation`] with its defaults filled in.
#[derive(Debug)]
pub struct Sampler {
    temperature: f64,
    top_k: usize,
    top_p: f64,
    min_p: f64,
    repetition_penalty: f64,
    /// True for each token that may not be drawn.
    is_suppressed: Option<Tensor>,
}

impl Sampler {
    pub fn new(settings: &Generation) -> Sampler {
        Sampler {
            temperature: settings.temperature.unwrap_or(0.7),
            top_k: settings.top_k.unwrap_or(40),
            top_p: settings.top_p.unwrap_or(0.95),
            min_p: settings.min_p.unwrap_or(0.0),
            repetition_penalty: settings.repetition_penalty.unwrap_or(1.0),
            is_suppressed: None,
        }
    }

    /// It never draws these tokens.
    pub fn suppressing(self, tokens: &[u32], vocab_size: usize, device: &Device) -> Result<Sampler> {
        let is_suppressed = (!tokens.is_empty()).then(|| mask_of(tokens, vocab_size, device)).transpose()?;
        Ok(Sampler { is_suppressed, ..self })
    }

    /// `history` is all the tokens so far, the prompt's included.
    pub fn sample(&self, logits: &Tensor, history: &[u32], rng: &mut Rng) -> Result<u32> {
        let mut logits = self.apply_repetition_penalty(logits, history)?;
        if let Some(is_suppressed) = &self.is_suppressed {
            logits = logits.masked_fill(is_suppressed, f64::NEG_INFINITY)?;
        }
        if self.temperature == 0.0 {
            return logits.argmax(..)?.item();
        }

        // Top-k and temperature. With the largest logit at zero, no temperature is low enough to overflow.
        let (top_logits, top_tokens) = logits.topk(self.top_k.min(logits.numel()), 0, Order::Descending)?;
        // In 16 bits, a cumulative sum would lose the small probabilities.
        let top_logits = top_logits.to_dtype(DType::F32)?;
        let probabilities = ((&top_logits - top_logits.narrow(0, 0, 1)?) / self.temperature.max(1e-30)).softmax(0)?;
        let cdf = probabilities.cumsum(0)?;

        // Top-p and min-p each keep a prefix of the sorted tokens, so what both keep is told by its total probability.
        let cdf_within_top_p = (&cdf - &probabilities).le(self.top_p)?.where_cond(&cdf, 0.0)?;
        let least_probability = probabilities.narrow(0, 0, 1)? * self.min_p;
        let kept_mass = probabilities.ge(least_probability)?.where_cond(&cdf_within_top_p, 0.0)?.max(..)?;

        // Inverse transform sampling. A mask picks the token, because an index would be checked with a wait.
        let draw = rng.uniform([1], DType::F32, logits.device())? * kept_mass;
        let drawn_rank = cdf.lt(draw)?.sum(..)?;
        let ranks = Tensor::arange(0, top_tokens.numel(), 1, DType::I64, logits.device())?;
        ranks.eq(drawn_rank)?.where_cond(&top_tokens, 0)?.sum(..)?.item()
    }

    /// For each token in `history`, a positive logit is divided by the penalty, and a negative one multiplied.
    fn apply_repetition_penalty(&self, logits: &Tensor, history: &[u32]) -> Result<Tensor> {
        let penalty = self.repetition_penalty;
        if penalty == 1.0 {
            return Ok(logits.clone());
        }
        let is_repeat = mask_of(history, logits.numel(), logits.device())?;
        let penalised = logits.lt(0.0)?.where_cond(logits * penalty, logits / penalty)?;
        is_repeat.where_cond(&penalised, logits)
    }
}

/// True for each of these tokens that is in the vocabulary.
fn mask_of(tokens: &[u32], vocab_size: usize, device: &Device) -> Result<Tensor> {
    let mut mask = vec![false; vocab_size];
    for &token in tokens.iter().filter(|&&token| (token as usize) < vocab_size) {
        mask[token as usize] = true;
    }
    Tensor::from_vec(mask, [vocab_size], device)
}
