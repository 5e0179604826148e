//! The embedding layer.

use crate::error::bail;
use crate::{DType, Device, Result, Rng, Tensor, parameters};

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
        let weight = rng.pending_normal(&[tokens, width], DType::F32, device)?;
        Ok(Embedding { weight: weight.stored_on_first_read(), padding_idx: None })
    }

    /// Sets `padding_idx`, and zeroes that token's vector.
    pub fn with_padding(mut self, token: usize) -> Result<Embedding> {
        let tokens = self.weight.size(0)?;
        if token >= tokens {
            bail!(Index, "Embedding::with_padding", "the token {token} is out of range for {tokens} tokens");
        }
        // A write would compute the initial values, which a file may yet replace.
        let mut one_for_each_token = vec![1; self.weight.ndim()];
        one_for_each_token[0] = tokens;
        let is_padding = Tensor::positions(&one_for_each_token, self.weight.device()).eq(token)?;
        self.weight.set_values(self.weight.masked_fill(&is_padding, 0)?.stored_on_first_read());
        Ok(Embedding { padding_idx: Some(token), ..self })
    }

    /// Looks up integer tokens of any shape. The result has that shape, followed by the width.
    pub fn forward(&self, tokens: &Tensor) -> Result<Tensor> {
        let vectors = tokens.embedding(&self.weight)?;
        let Some(padding) = self.padding_idx.filter(|_| vectors.is_tracked()) else { return Ok(vectors) };
        tokens.to_dtype(DType::I64)?.eq(padding)?.unsqueeze(-1)?.where_cond(vectors.detach(), vectors)
    }
}
