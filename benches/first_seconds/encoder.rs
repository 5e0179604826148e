//! A BERT with a classifier, and a second model with the same kinds of layers and other elementwise work.

use cltensor::nn::{Embedding, LayerNorm, Linear};
use cltensor::{Attention, DType, INFER, Result, Rng, Tensor, parameters};

use crate::weights::Weights;

pub const VOCABULARY: usize = 2000;
pub const CLASSES: usize = 4;
const POSITIONS: usize = 512;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub width: usize,
    pub heads: usize,
    pub layers: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// GELU, a norm after each sum, and mean pooling.
    Bert,
    /// A gated SiLU, a norm before each branch, scaled branches, and capped logits.
    Other,
}

#[derive(Clone)]
struct Layer {
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    attention_norm: LayerNorm,
    up: Linear,
    down: Linear,
    mlp_norm: LayerNorm,
    heads: usize,
}
parameters!(Layer { query, key, value, output, attention_norm, up, down, mlp_norm; heads });

/// Drops elements while training, which is when there is a generator.
fn dropout(x: Tensor, rng: &mut Option<&mut Rng>) -> Result<Tensor> {
    match rng {
        Some(rng) => rng.dropout(&x, 0.1),
        None => Ok(x),
    }
}

impl Layer {
    fn new(Sizes { width, heads, .. }: Sizes, weights: &mut Weights) -> Result<Layer> {
        Ok(Layer {
            query: weights.linear(width, width)?,
            key: weights.linear(width, width)?,
            value: weights.linear(width, width)?,
            output: weights.linear(width, width)?,
            attention_norm: weights.layer_norm(width)?,
            up: weights.linear(width, 4 * width)?,
            down: weights.linear(4 * width, width)?,
            mlp_norm: weights.layer_norm(width)?,
            heads,
        })
    }

    fn attention(&self, x: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let [batch, length, width] = x.dims()?;
        let heads = |layer: &Linear| layer.forward(x)?.reshape([batch, length, self.heads, INFER])?.transpose(1, 2);
        let options = Attention::default().mask(&mask.reshape([batch, 1, 1, length])?);
        let mixed =
            heads(&self.query)?.scaled_dot_product_attention(&heads(&self.key)?, &heads(&self.value)?, options)?;
        self.output.forward(&mixed.transpose(1, 2)?.reshape([batch, length, width])?)
    }

    fn forward(&self, kind: Kind, x: &Tensor, mask: &Tensor, rng: &mut Option<&mut Rng>) -> Result<Tensor> {
        if kind == Kind::Bert {
            let x = self.attention_norm.forward(&(x + dropout(self.attention(x, mask)?, rng)?))?;
            let change = self.down.forward(&self.up.forward(&x)?.gelu())?;
            return self.mlp_norm.forward(&(x + dropout(change, rng)?));
        }
        let x = x + self.attention(&self.attention_norm.forward(x)?, mask)? * 0.5;
        let hidden = self.up.forward(&self.mlp_norm.forward(&x)?)?;
        let change = self.down.forward(&(hidden.silu() * (&hidden * 0.1).sigmoid()))?;
        Ok(x + dropout(change, rng)? * 0.5)
    }
}

#[derive(Clone)]
pub struct Encoder {
    words: Embedding,
    positions: Embedding,
    norm: LayerNorm,
    layers: Vec<Layer>,
    pooler: Linear,
    classifier: Linear,
    kind: Kind,
}
parameters!(Encoder { words, positions, norm, layers, pooler, classifier; kind });

impl Encoder {
    pub fn new(kind: Kind, sizes: Sizes, weights: &mut Weights) -> Result<Encoder> {
        let width = sizes.width;
        Ok(Encoder {
            words: weights.embedding(VOCABULARY, width)?,
            positions: weights.embedding(POSITIONS, width)?,
            norm: weights.layer_norm(width)?,
            layers: (0..sizes.layers).map(|_| Layer::new(sizes, weights)).collect::<Result<_>>()?,
            pooler: weights.linear(width, width)?,
            classifier: weights.linear(width, CLASSES)?,
            kind,
        })
    }

    /// From tokens `[batch, length]`, of which 0 is padding, to logits `[batch, CLASSES]`.
    pub fn forward(&self, tokens: &Tensor, mut rng: Option<&mut Rng>) -> Result<Tensor> {
        let [_, length] = tokens.dims()?;
        let mask = tokens.ne(0)?;
        let words = self.words.forward(tokens)?;
        let [_, _, width] = words.dims()?;
        let words = if self.kind == Kind::Bert { words } else { words * (width as f64).sqrt() };
        let mut x = dropout(self.norm.forward(&(words + self.positions.weight.narrow(0, 0, length)?))?, &mut rng)?;
        for layer in &self.layers {
            x = layer.forward(self.kind, &x, &mask, &mut rng)?;
        }
        let shares = mask.to_dtype(DType::F32)?.unsqueeze(-1)?;
        let sum = (x * &shares).sum(1)?;
        if self.kind == Kind::Bert {
            return self.classifier.forward(&self.pooler.forward(&(sum / shares.sum(1)?))?.tanh());
        }
        let pooled = self.pooler.forward(&(sum * shares.sum(1)?.rsqrt()))?.relu();
        Ok((self.classifier.forward(&pooled)? / 30.0).tanh() * 30.0)
    }
}
