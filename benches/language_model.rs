//! A language model with the layers of Mistral, on weights that the caller makes.

use cltensor::nn::KvCache;
use cltensor::{Attention, DType, Device, Pairs, Result, Rng, Tensor, Weight};

const HEAD_DIM: usize = 128;
/// The query heads that share one head of keys and values.
const GQA_FACTOR: usize = 4;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub layers: usize,
    pub width: usize,
    pub hidden: usize,
    pub vocabulary: usize,
    pub prompt: usize,
}

pub const SEVEN_BILLION: Sizes = Sizes { layers: 32, width: 4096, hidden: 14336, vocabulary: 32768, prompt: 512 };

struct Layer {
    /// The projections to queries, keys and values, as one matrix.
    qkv: Weight,
    attention_out: Weight,
    gate: Weight,
    up: Weight,
    down: Weight,
    cache: KvCache,
}

impl Layer {
    fn new(sizes: Sizes, make_weight: &mut impl FnMut([usize; 2]) -> Result<Weight>) -> Result<Layer> {
        let Sizes { width, hidden, prompt, .. } = sizes;
        let mut weight = |rows, columns| make_weight([rows, columns]);
        Ok(Layer {
            qkv: weight(width + 2 * width / GQA_FACTOR, width)?,
            attention_out: weight(width, width)?,
            gate: weight(hidden, width)?,
            up: weight(hidden, width)?,
            down: weight(width, hidden)?,
            cache: KvCache::with_capacity(prompt + 1),
        })
    }

    fn bytes(&self) -> usize {
        [&self.qkv, &self.attention_out, &self.gate, &self.up, &self.down].into_iter().map(Weight::bytes).sum()
    }

    /// `x` holds the hidden states from position `start` on, and `cos` and `sin` their RoPE angles.
    fn forward(&mut self, mut x: Tensor, start: usize, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let [tokens, width] = x.dims()?;
        let heads = width / HEAD_DIM;
        let kv_heads = heads / GQA_FACTOR;

        let qkv = x.rms_norm(None, 1e-5)?.linear(&self.qkv, None)?;
        let qkv = qkv.reshape([tokens, heads + 2 * kv_heads, HEAD_DIM])?.transpose(0, 1)?;
        let queries = qkv.narrow(0, 0, heads)?.rope(cos, sin, Pairs::Halves)?;
        let new_keys = qkv.narrow(0, heads, kv_heads)?.rope(cos, sin, Pairs::Halves)?;
        let new_values = qkv.narrow(0, heads + kv_heads, kv_heads)?;
        self.cache.truncate(start);
        let (keys, values) = self.cache.append(&new_keys, &new_values)?;
        let options = Attention::default().causal(start);
        let attended = queries.scaled_dot_product_attention(&keys, &values, options)?.transpose(0, 1)?;
        x = attended.reshape([tokens, width])?.linear(&self.attention_out, None)? + x;

        let normalised = x.rms_norm(None, 1e-5)?;
        let hidden = normalised.linear(&self.gate, None)?.silu() * normalised.linear(&self.up, None)?;
        Ok(hidden.linear(&self.down, None)? + x)
    }
}

pub struct Model {
    layers: Vec<Layer>,
    /// Tied: they also give the logits.
    embeddings: Weight,
    /// Of RoPE's angles, which are random here.
    cos: Tensor,
    sin: Tensor,
    /// Of the activations and the KV cache.
    dtype: DType,
}

impl Model {
    pub fn new(sizes: Sizes, dtype: DType, mut make_weight: impl FnMut([usize; 2]) -> Result<Weight>) -> Result<Model> {
        let embeddings = make_weight([sizes.vocabulary, sizes.width])?;
        let device = embeddings.device().clone();
        let angles = Rng::new(2).normal([sizes.prompt + 1, HEAD_DIM / 2], DType::F32, &Device::cpu())?;
        Ok(Model {
            layers: (0..sizes.layers).map(|_| Layer::new(sizes, &mut make_weight)).collect::<Result<_>>()?,
            embeddings,
            cos: angles.cos().to_dtype(dtype)?.to_device(&device)?,
            sin: angles.sin().to_dtype(dtype)?.to_device(&device)?,
            dtype,
        })
    }

    pub fn bytes(&self) -> usize {
        self.layers.iter().map(Layer::bytes).sum::<usize>() + self.embeddings.bytes()
    }

    /// Takes the tokens from position `start` on, and gives the logits after the last.
    pub fn forward(&mut self, ids: &Tensor, start: usize) -> Result<Tensor> {
        let mut x = ids.embedding(&self.embeddings)?.to_dtype(self.dtype)?;
        let tokens = x.size(0)?;
        let cos = self.cos.narrow(0, start, tokens)?;
        let sin = self.sin.narrow(0, start, tokens)?;
        for layer in &mut self.layers {
            x = layer.forward(x, start, &cos, &sin)?;
        }
        x.narrow(0, tokens - 1, 1)?.rms_norm(None, 1e-5)?.linear(&self.embeddings, None)
    }

    pub fn prefill(&mut self, tokens: usize) -> Result<Tensor> {
        self.forward(&Tensor::arange(0, tokens, 1, DType::I32, self.embeddings.device())?, 0)
    }

    pub fn decode(&mut self, token: usize, position: usize) -> Result<Tensor> {
        self.forward(&Tensor::from_slice(&[token as u32], [1], self.embeddings.device())?, position)
    }
}
