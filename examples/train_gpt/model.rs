//! A GPT, with the names and the structure that it would have in PyTorch.

use cltensor::nn::{Embedding, LayerNorm, Linear};
use cltensor::{Attention, DType, Device, INFER, Loss, Result, Rng, Tensor, parameters};

#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    pub vocabulary: usize,
    pub context: usize,
    pub width: usize,
    pub heads: usize,
    pub layers: usize,
}

#[derive(Clone)]
struct Block {
    attention_norm: LayerNorm,
    attention_in: Linear,
    attention_out: Linear,
    mlp_norm: LayerNorm,
    mlp_in: Linear,
    mlp_out: Linear,
    heads: usize,
}
parameters!(Block { attention_norm, attention_in, attention_out, mlp_norm, mlp_in, mlp_out; heads });

impl Block {
    fn new(Sizes { width, heads, .. }: Sizes, rng: &mut Rng, device: &Device) -> Result<Block> {
        Ok(Block {
            attention_norm: LayerNorm::new(width, device)?,
            attention_in: Linear::new(width, 3 * width, rng, device)?,
            attention_out: Linear::new(width, width, rng, device)?,
            mlp_norm: LayerNorm::new(width, device)?,
            mlp_in: Linear::new(width, 4 * width, rng, device)?,
            mlp_out: Linear::new(4 * width, width, rng, device)?,
            heads,
        })
    }

    /// Causal self-attention over `[batch, time, width]`.
    fn attention(&self, x: &Tensor) -> Result<Tensor> {
        let [batch, time, width] = x.dims()?;
        let qkv = self.attention_in.forward(x)?.reshape([batch, time, 3, self.heads, INFER])?;
        // Each is `[batch, heads, time, head_dim]`.
        let q = qkv.select(2, 0)?.transpose(1, 2)?;
        let k = qkv.select(2, 1)?.transpose(1, 2)?;
        let v = qkv.select(2, 2)?.transpose(1, 2)?;
        let output = q.scaled_dot_product_attention(&k, &v, Attention::default().causal(0))?;
        self.attention_out.forward(&output.transpose(1, 2)?.reshape([batch, time, width])?)
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = x + self.attention(&self.attention_norm.forward(x)?)?;
        let hidden = self.mlp_in.forward(&self.mlp_norm.forward(&x)?)?.gelu();
        Ok(x + self.mlp_out.forward(&hidden)?)
    }
}

#[derive(Clone)]
pub struct Gpt {
    tokens: Embedding,
    positions: Embedding,
    blocks: Vec<Block>,
    norm: LayerNorm,
    head: Linear,
}
parameters!(Gpt { tokens, positions, blocks, norm, head });

impl Gpt {
    pub fn new(sizes: Sizes, rng: &mut Rng, device: &Device) -> Result<Gpt> {
        Ok(Gpt {
            tokens: Embedding::new(sizes.vocabulary, sizes.width, rng, device)?,
            positions: Embedding::new(sizes.context, sizes.width, rng, device)?,
            blocks: (0..sizes.layers).map(|_| Block::new(sizes, rng, device)).collect::<Result<_>>()?,
            norm: LayerNorm::new(sizes.width, device)?,
            head: Linear::new(sizes.width, sizes.vocabulary, rng, device)?,
        })
    }

    /// From tokens `[batch, time]` to the logits of the token after each.
    pub fn forward(&self, tokens: &Tensor) -> Result<Tensor> {
        let [_, time] = tokens.dims()?;
        let mut x = self.tokens.forward(tokens)? + self.positions.weight.narrow(0, 0, time)?;
        for block in &self.blocks {
            x = block.forward(&x)?;
        }
        self.head.forward(&self.norm.forward(&x)?)
    }

    /// The cross-entropy of next-token prediction on `[batch, time + 1]`, in nats.
    pub fn loss(&self, text: &Tensor) -> Result<Tensor> {
        let time = text.size(1)? - 1;
        let logits = self.forward(&text.narrow(1, 0, time)?)?;
        let next = text.narrow(1, 1, time)?.flatten();
        logits.reshape([next.numel(), INFER])?.to_dtype(DType::F32)?.cross_entropy(&next, Loss::default())
    }
}
