//! A small Llama, with a KV cache.

use cltensor::nn::{Embedding, KvCache};
use cltensor::{Attention, DType, INFER, Pairs, Result, Tensor};

use crate::weights::Weights;

pub const VOCABULARY: usize = 8000;
const WIDTH: usize = 384;
const HIDDEN: usize = 1024;
const HEAD_DIM: usize = 64;
const KV_HEADS: usize = 2;
const LAYERS: usize = 4;
const EPS: f64 = 1e-5;

struct Layer {
    attention_norm: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    mlp_norm: Tensor,
    gate: Tensor,
    up: Tensor,
    down: Tensor,
    cache: KvCache,
}

impl Layer {
    fn new(weights: &mut Weights) -> Result<Layer> {
        Ok(Layer {
            attention_norm: weights.floats(&[WIDTH], 1.0)?,
            query: weights.floats(&[WIDTH, WIDTH], 0.0)?,
            key: weights.floats(&[KV_HEADS * HEAD_DIM, WIDTH], 0.0)?,
            value: weights.floats(&[KV_HEADS * HEAD_DIM, WIDTH], 0.0)?,
            output: weights.floats(&[WIDTH, WIDTH], 0.0)?,
            mlp_norm: weights.floats(&[WIDTH], 1.0)?,
            gate: weights.floats(&[HIDDEN, WIDTH], 0.0)?,
            up: weights.floats(&[HIDDEN, WIDTH], 0.0)?,
            down: weights.floats(&[WIDTH, HIDDEN], 0.0)?,
            cache: KvCache::with_capacity(512),
        })
    }

    fn forward(&mut self, x: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let [length, _] = x.dims()?;
        let normal = x.rms_norm(Some(&self.attention_norm), EPS)?;
        let heads = |weight| normal.linear(weight, None)?.reshape([length, INFER, HEAD_DIM])?.transpose(0, 1);
        let queries = heads(&self.query)?.rope(cos, sin, Pairs::Halves)?;
        let keys = heads(&self.key)?.rope(cos, sin, Pairs::Halves)?;
        let options = Attention::default().causal(self.cache.len());
        let (keys, values) = self.cache.append(&keys, &heads(&self.value)?)?;
        let mixed = queries.scaled_dot_product_attention(&keys, &values, options)?;
        let x = x + mixed.transpose(0, 1)?.reshape([length, WIDTH])?.linear(&self.output, None)?;

        let normal = x.rms_norm(Some(&self.mlp_norm), EPS)?;
        let hidden = normal.linear(&self.gate, None)?.silu() * normal.linear(&self.up, None)?;
        Ok(x + hidden.linear(&self.down, None)?)
    }
}

pub struct Decoder {
    tokens: Embedding,
    layers: Vec<Layer>,
    norm: Tensor,
}

impl Decoder {
    pub fn new(weights: &mut Weights) -> Result<Decoder> {
        Ok(Decoder {
            tokens: weights.embedding(VOCABULARY, WIDTH)?,
            layers: (0..LAYERS).map(|_| Layer::new(weights)).collect::<Result<_>>()?,
            norm: weights.floats(&[WIDTH], 1.0)?,
        })
    }

    /// Reads tokens `[length]`, and gives the likeliest one to follow.
    pub fn next_token(&mut self, tokens: &Tensor) -> Result<i64> {
        let device = tokens.device();
        let start = self.layers[0].cache.len();
        let positions = Tensor::arange(start as i64, (start + tokens.numel()) as i64, 1, DType::F32, device)?;
        let pairs = Tensor::arange(0, HEAD_DIM as i64 / 2, 1, DType::F32, device)?;
        let angles = positions.unsqueeze(1)? * (pairs * (-2.0 * 1e4f64.ln() / HEAD_DIM as f64)).exp();
        let cos = angles.cos();
        let sin = angles.sin();

        let mut x = self.tokens.forward(tokens)?;
        for layer in &mut self.layers {
            x = layer.forward(&x, &cos, &sin)?;
        }
        let last = x.select(0, -1)?.rms_norm(Some(&self.norm), EPS)?;
        last.linear(&self.tokens.weight, None)?.argmax(0)?.item()
    }
}
