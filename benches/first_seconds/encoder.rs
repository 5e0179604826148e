//! A small BERT with a classifier, and a second model with the same kinds of layers and other elementwise work.

use cltensor::nn::{Embedding, LayerNorm, Linear};
use cltensor::{Attention, DType, INFER, Result, Rng, Tensor, parameters};

use crate::weights::Weights;

pub const VOCABULARY: usize = 2000;
pub const CLASSES: usize = 4;
const POSITIONS: usize = 512;
const WIDTH: usize = 128;
const HEADS: usize = 4;
const LAYERS: usize = 2;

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
}
parameters!(Layer { query, key, value, output, attention_norm, up, down, mlp_norm });

/// Drops elements while training, which is when there is a generator.
fn dropout(x: Tensor, rng: &mut Option<&mut Rng>) -> Result<Tensor> {
    match rng {
        Some(rng) => rng.dropout(&x, 0.1),
        None => Ok(x),
    }
}

impl Layer {
    fn new(weights: &mut Weights) -> Result<Layer> {
        Ok(Layer {
            query: weights.linear(WIDTH, WIDTH)?,
            key: weights.linear(WIDTH, WIDTH)?,
            value: weights.linear(WIDTH, WIDTH)?,
            output: weights.linear(WIDTH, WIDTH)?,
            attention_norm: weights.layer_norm(WIDTH)?,
            up: weights.linear(WIDTH, 4 * WIDTH)?,
            down: weights.linear(4 * WIDTH, WIDTH)?,
            mlp_norm: weights.layer_norm(WIDTH)?,
        })
    }

    fn attention(&self, x: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let [batch, length, width] = x.dims()?;
        let heads = |layer: &Linear| layer.forward(x)?.reshape([batch, length, HEADS, INFER])?.transpose(1, 2);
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
    pub fn new(kind: Kind, weights: &mut Weights) -> Result<Encoder> {
        Ok(Encoder {
            words: weights.embedding(VOCABULARY, WIDTH)?,
            positions: weights.embedding(POSITIONS, WIDTH)?,
            norm: weights.layer_norm(WIDTH)?,
            layers: (0..LAYERS).map(|_| Layer::new(weights)).collect::<Result<_>>()?,
            pooler: weights.linear(WIDTH, WIDTH)?,
            classifier: weights.linear(WIDTH, CLASSES)?,
            kind,
        })
    }

    /// From tokens `[batch, length]`, of which 0 is padding, to logits `[batch, CLASSES]`.
    pub fn forward(&self, tokens: &Tensor, mut rng: Option<&mut Rng>) -> Result<Tensor> {
        let [_, length] = tokens.dims()?;
        let mask = tokens.ne(0)?;
        let words = self.words.forward(tokens)?;
        let words = if self.kind == Kind::Bert { words } else { words * (WIDTH as f64).sqrt() };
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
