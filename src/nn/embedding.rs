//! The embedding layer.

use super::evaluated;
use crate::error::bail;
use crate::{DType, Device, Result, Rng, Tensor, parameters, s};

/// A vector for each token, by [`Tensor::embedding`].
#[derive(Debug, Clone)]
pub struct Embedding {
    /// `[tokens, width]`.
    pub weight: Tensor,
    /// The token whose vector gets no gradient.
    pub padding_idx: Option<usize>,
}
parameters!(Embedding { weight; padding_idx });

impl Embedding {
    /// The vectors are standard normal.
    pub fn new(tokens: usize, width: usize, rng: &mut Rng, device: &Device) -> Result<Embedding> {
        Ok(Embedding { weight: rng.normal([tokens, width], DType::F32, device)?, padding_idx: None })
    }

    /// Sets `padding_idx`, and zeroes that token's vector.
    pub fn with_padding(mut self, token: usize) -> Result<Embedding> {
        let tokens = self.weight.size(0)?;
        if token >= tokens {
            bail!(Index, "Embedding::with_padding", "the token {token} is out of range for {tokens} tokens");
        }
        self.weight.assign(s![token], 0)?;
        Ok(Embedding { weight: evaluated(self.weight)?, padding_idx: Some(token) })
    }

    /// Looks up integer tokens of any shape. The result has that shape, followed by the width.
    pub fn forward(&self, tokens: &Tensor) -> Result<Tensor> {
        let vectors = tokens.embedding(&self.weight)?;
        let Some(padding) = self.padding_idx.filter(|_| vectors.is_tracked()) else { return Ok(vectors) };
        tokens.to_dtype(DType::I64)?.eq(padding)?.unsqueeze(-1)?.where_cond(vectors.detach(), vectors)
    }
}
