//! Language models with the layers of Mistral, Qwen3-MoE and Qwen3.5, on weights that the caller makes.

mod feed_forward;
mod mixer;

use cltensor::{DType, Device, Result, Rng, Tensor, Weight};

use feed_forward::FeedForward;
use mixer::{DeltaNet, Mixer, SelfAttention};

/// Gives a weight of two axes, or of three for experts.
pub type MakeWeight<'a> = &'a mut dyn FnMut(&[usize]) -> Result<Weight>;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub layers: usize,
    pub width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    /// Of the MLP, or of each expert.
    pub hidden: usize,
    /// How many there are, and how many a token takes.
    pub experts: Option<[usize; 2]>,
    /// The value heads of the Gated DeltaNet that replaces attention in three layers of every four.
    pub delta_net_heads: Option<usize>,
    pub vocabulary: usize,
    pub prompt: usize,
}

pub const SEVEN_BILLION: Sizes = Sizes {
    layers: 32,
    width: 4096,
    heads: 32,
    kv_heads: 8,
    head_dim: 128,
    hidden: 14336,
    experts: None,
    delta_net_heads: None,
    vocabulary: 32768,
    prompt: 512,
};

/// Qwen3-30B-A3B.
pub const MIXTURE: Sizes = Sizes {
    layers: 48,
    width: 2048,
    kv_heads: 4,
    hidden: 768,
    experts: Some([128, 8]),
    vocabulary: 151936,
    ..SEVEN_BILLION
};

/// Qwen3.5-4B.
pub const QWEN_3_5: Sizes = Sizes {
    width: 2560,
    heads: 16,
    kv_heads: 4,
    head_dim: 256,
    hidden: 9216,
    delta_net_heads: Some(32),
    vocabulary: 248320,
    ..SEVEN_BILLION
};

/// Small matrices, such as a router's, which stay in f32.
fn floats(shape: &[usize], scale: f64, device: &Device) -> Result<Tensor> {
    (Rng::new(3).normal(shape, DType::F32, &Device::cpu())? * scale).contiguous().to_device(device)
}

struct Layer {
    mixer: Mixer,
    feed_forward: FeedForward,
}

impl Layer {
    fn new(number: usize, sizes: Sizes, make_weight: MakeWeight<'_>) -> Result<Layer> {
        let mixer = match sizes.delta_net_heads.filter(|_| number % 4 != 3) {
            Some(heads) => Mixer::DeltaNet(Box::new(DeltaNet::new(heads, sizes.width, make_weight)?)),
            None => Mixer::Attention(Box::new(SelfAttention::new(sizes, make_weight)?)),
        };
        Ok(Layer { mixer, feed_forward: FeedForward::new(sizes, make_weight)? })
    }

    /// `x` holds the hidden states from position `start` on, and `cos` and `sin` their RoPE angles.
    fn forward(&mut self, mut x: Tensor, start: usize, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let normalised = x.rms_norm(None, 1e-5)?;
        x = match &mut self.mixer {
            Mixer::Attention(attention) => attention.forward(normalised, start, cos, sin)?,
            Mixer::DeltaNet(delta_net) => delta_net.forward(normalised, start)?,
        } + x;
        Ok(self.feed_forward.forward(&x.rms_norm(None, 1e-5)?)? + x)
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
    pub fn new(sizes: Sizes, dtype: DType, make_weight: MakeWeight<'_>) -> Result<Model> {
        let embeddings = make_weight(&[sizes.vocabulary, sizes.width])?;
        let device = embeddings.device().clone();
        let angles = Rng::new(2).normal([sizes.prompt + 1, sizes.head_dim / 2], DType::F32, &Device::cpu())?;
        Ok(Model {
            layers: (0..sizes.layers).map(|number| Layer::new(number, sizes, make_weight)).collect::<Result<_>>()?,
            embeddings,
            cos: angles.cos().to_dtype(dtype)?.to_device(&device)?,
            sin: angles.sin().to_dtype(dtype)?.to_device(&device)?,
            dtype,
        })
    }

    /// Of the weights that one token reads.
    pub fn bytes(&self) -> usize {
        let of_layer = |layer: &Layer| layer.mixer.bytes() + layer.feed_forward.bytes();
        self.layers.iter().map(of_layer).sum::<usize>() + self.embeddings.bytes()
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
