//! Whisper: an encoder of the log-mel spectrogram, and a decoder of text with cross-attention to it.
//! The names are those of transformers' `modeling_whisper.py`. It computes in f32.

use anyhow::ensure;
use cltensor::io::{Entry, Safetensors};
use cltensor::nn::KvCache;
use cltensor::{Attention, Conv, DType, Device, Result, Tensor};

use crate::used_tensors::UsedTensors;

const PROJ_OUT: &str = "proj_out.weight";

pub struct WhisperConfig {
    pub encoder_layers: usize,
    pub encoder_attention_heads: usize,
    pub decoder_layers: usize,
    pub decoder_attention_heads: usize,
    /// Whether the token embeddings may serve as `proj_out`.
    pub tie_word_embeddings: bool,
}

/// Makes layers from a checkpoint.
struct Loader<'a> {
    file: &'a Safetensors,
    used: UsedTensors,
    device: &'a Device,
}

impl Loader<'_> {
    /// Converting on the host spares the device a program.
    fn tensor(&self, name: &str) -> Result<Tensor> {
        self.file.tensor(self.used.note(name), &Device::cpu())?.to_dtype(DType::F32)?.to_device(self.device)
    }

    fn weight(&self, layer: &str) -> Result<Tensor> {
        self.tensor(&format!("{layer}.weight"))
    }

    fn bias(&self, layer: &str) -> Result<Tensor> {
        self.tensor(&format!("{layer}.bias"))
    }

    fn linear(&self, name: &str) -> Result<Linear> {
        Ok(Linear { weight: self.weight(name)?, bias: Some(self.bias(name)?) })
    }

    fn layer_norm(&self, name: &str) -> Result<LayerNorm> {
        Ok(LayerNorm { weight: self.weight(name)?, bias: self.bias(name)? })
    }

    fn conv1d(&self, name: &str, stride: usize) -> Result<Conv1d> {
        Ok(Conv1d { weight: self.weight(name)?, bias: self.bias(name)?, stride })
    }
}

struct Linear {
    weight: Tensor,
    bias: Option<Tensor>,
}

impl Linear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.linear(&self.weight, self.bias.as_ref())
    }
}

struct LayerNorm {
    weight: Tensor,
    bias: Tensor,
}

impl LayerNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.layer_norm(Some(&self.weight), Some(&self.bias), 1e-5)
    }
}

struct Conv1d {
    weight: Tensor,
    bias: Tensor,
    stride: usize,
}

impl Conv1d {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.conv1d(&self.weight, Some(&self.bias), Conv::default().padding(1).stride(self.stride))
    }
}

/// Multi-head attention, for self-attention and for cross-attention.
struct WhisperAttention {
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    out_proj: Linear,
    num_heads: usize,
}

impl WhisperAttention {
    fn load(loader: &Loader<'_>, name: &str, num_heads: usize) -> Result<WhisperAttention> {
        Ok(WhisperAttention {
            q_proj: loader.linear(&format!("{name}.q_proj"))?,
            k_proj: Linear { weight: loader.weight(&format!("{name}.k_proj"))?, bias: None },
            v_proj: loader.linear(&format!("{name}.v_proj"))?,
            out_proj: loader.linear(&format!("{name}.out_proj"))?,
            num_heads,
        })
    }

    /// From `[positions, d_model]` to `[num_heads, positions, head_dim]`.
    fn project(&self, projection: &Linear, x: &Tensor) -> Result<Tensor> {
        let projected = projection.forward(x)?;
        let [positions, d_model] = projected.dims()?;
        projected.reshape([positions, self.num_heads, d_model / self.num_heads])?.transpose(0, 1)
    }

    fn keys_and_values(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        Ok((self.project(&self.k_proj, x)?, self.project(&self.v_proj, x)?))
    }

    /// The queries come from `x`. There is no causal mask, because the decoder reads one token at a time.
    fn forward(&self, x: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
        let q = self.project(&self.q_proj, x)?;
        let output = q.scaled_dot_product_attention(k, v, Attention::default())?;
        self.out_proj.forward(&output.transpose(0, 1)?.reshape(x.shape())?)
    }
}

/// The second half of a layer, with its norm and its residual connection.
struct FeedForward {
    final_layer_norm: LayerNorm,
    fc1: Linear,
    fc2: Linear,
}

impl FeedForward {
    fn load(loader: &Loader<'_>, layer: &str) -> Result<FeedForward> {
        Ok(FeedForward {
            final_layer_norm: loader.layer_norm(&format!("{layer}.final_layer_norm"))?,
            fc1: loader.linear(&format!("{layer}.fc1"))?,
            fc2: loader.linear(&format!("{layer}.fc2"))?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let hidden = self.fc1.forward(&self.final_layer_norm.forward(x)?)?.gelu();
        self.fc2.forward(&hidden)?.try_add(x)
    }
}

struct EncoderLayer {
    self_attn_layer_norm: LayerNorm,
    self_attn: WhisperAttention,
    feed_forward: FeedForward,
}

impl EncoderLayer {
    fn load(loader: &Loader<'_>, name: &str, num_heads: usize) -> Result<EncoderLayer> {
        Ok(EncoderLayer {
            self_attn_layer_norm: loader.layer_norm(&format!("{name}.self_attn_layer_norm"))?,
            self_attn: WhisperAttention::load(loader, &format!("{name}.self_attn"), num_heads)?,
            feed_forward: FeedForward::load(loader, name)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.feed_forward.forward(&self.self_attention(x)?)
    }

    fn self_attention(&self, x: &Tensor) -> Result<Tensor> {
        let normed = self.self_attn_layer_norm.forward(x)?;
        let (k, v) = self.self_attn.keys_and_values(&normed)?;
        self.self_attn.forward(&normed, &k, &v)?.try_add(x)
    }
}

struct Encoder {
    conv1: Conv1d,
    conv2: Conv1d,
    embed_positions: Tensor,
    layers: Vec<EncoderLayer>,
    layer_norm: LayerNorm,
}

impl Encoder {
    fn load(loader: &Loader<'_>, config: &WhisperConfig) -> Result<Encoder> {
        let heads = config.encoder_attention_heads;
        let layer = |index| EncoderLayer::load(loader, &format!("model.encoder.layers.{index}"), heads);
        Ok(Encoder {
            conv1: loader.conv1d("model.encoder.conv1", 1)?,
            conv2: loader.conv1d("model.encoder.conv2", 2)?,
            embed_positions: loader.weight("model.encoder.embed_positions")?,
            layers: (0..config.encoder_layers).map(layer).collect::<Result<_>>()?,
            layer_norm: loader.layer_norm("model.encoder.layer_norm")?,
        })
    }

    /// From `[mel_bins, frames]` to `[frames / 2, d_model]`.
    fn forward(&self, input_features: &Tensor) -> Result<Tensor> {
        let mut x = self.conv1.forward(&input_features.unsqueeze(0)?)?.gelu();
        x = self.conv2.forward(&x)?.gelu();
        x = self.embed_positions.try_add(x.squeeze(0)?.t())?;
        for layer in &self.layers {
            x = layer.forward(&x)?;
        }
        self.layer_norm.forward(&x)
    }
}

/// The keys and values that one decoder layer attends to.
struct LayerCache {
    self_attn: KvCache,
    encoder_keys: Tensor,
    encoder_values: Tensor,
}

/// What the decoder keeps while it writes the text of one window.
pub struct DecoderCache {
    layers: Vec<LayerCache>,
    position: usize,
}

struct DecoderLayer {
    self_attn_layer_norm: LayerNorm,
    self_attn: WhisperAttention,
    encoder_attn_layer_norm: LayerNorm,
    encoder_attn: WhisperAttention,
    feed_forward: FeedForward,
}

impl DecoderLayer {
    fn load(loader: &Loader<'_>, name: &str, num_heads: usize) -> Result<DecoderLayer> {
        Ok(DecoderLayer {
            self_attn_layer_norm: loader.layer_norm(&format!("{name}.self_attn_layer_norm"))?,
            self_attn: WhisperAttention::load(loader, &format!("{name}.self_attn"), num_heads)?,
            encoder_attn_layer_norm: loader.layer_norm(&format!("{name}.encoder_attn_layer_norm"))?,
            encoder_attn: WhisperAttention::load(loader, &format!("{name}.encoder_attn"), num_heads)?,
            feed_forward: FeedForward::load(loader, name)?,
        })
    }

    fn forward(&self, x: &Tensor, cache: &mut LayerCache) -> Result<Tensor> {
        let normed = self.self_attn_layer_norm.forward(x)?;
        let (k, v) = self.self_attn.keys_and_values(&normed)?;
        let (k, v) = cache.self_attn.append(&k, &v)?;
        let x = self.self_attn.forward(&normed, &k, &v)?.try_add(x)?;

        let normed = self.encoder_attn_layer_norm.forward(&x)?;
        let x = self.encoder_attn.forward(&normed, &cache.encoder_keys, &cache.encoder_values)?.try_add(x)?;
        self.feed_forward.forward(&x)
    }
}

struct Decoder {
    embed_tokens: Tensor,
    embed_positions: Tensor,
    layers: Vec<DecoderLayer>,
    layer_norm: LayerNorm,
}

impl Decoder {
    fn load(loader: &Loader<'_>, config: &WhisperConfig) -> Result<Decoder> {
        let heads = config.decoder_attention_heads;
        let layer = |index| DecoderLayer::load(loader, &format!("model.decoder.layers.{index}"), heads);
        Ok(Decoder {
            embed_tokens: loader.weight("model.decoder.embed_tokens")?,
            embed_positions: loader.weight("model.decoder.embed_positions")?,
            layers: (0..config.decoder_layers).map(layer).collect::<Result<_>>()?,
            layer_norm: loader.layer_norm("model.decoder.layer_norm")?,
        })
    }
}

pub struct Whisper {
    encoder: Encoder,
    decoder: Decoder,
    proj_out: Tensor,
}

impl Whisper {
    pub fn load(config: &WhisperConfig, file: &Safetensors, device: &Device) -> anyhow::Result<Whisper> {
        let loader = Loader { file, used: UsedTensors::default(), device };
        let encoder = Encoder::load(&loader, config)?;
        let decoder = Decoder::load(&loader, config)?;
        let is_tied = config.tie_word_embeddings && file.entry(PROJ_OUT).is_none();
        let proj_out = if is_tied { decoder.embed_tokens.clone() } else { loader.tensor(PROJ_OUT)? };
        ensure!(
            proj_out.shape() == decoder.embed_tokens.shape(),
            "its {PROJ_OUT} has the shape {:?}",
            proj_out.shape()
        );
        loader.used.expect_all(file.entries().map(Entry::name))?;
        Ok(Whisper { encoder, decoder, proj_out })
    }

    pub fn device(&self) -> &Device {
        self.proj_out.device()
    }

    pub fn num_mel_bins(&self) -> Result<usize> {
        self.encoder.conv1.weight.size(1)
    }

    /// The frames of the spectrogram that the encoder takes.
    pub fn window_frames(&self) -> Result<usize> {
        Ok(self.encoder.conv2.stride * self.encoder.embed_positions.size(0)?)
    }

    /// The most tokens for one window.
    pub fn max_target_positions(&self) -> Result<usize> {
        self.decoder.embed_positions.size(0)
    }

    pub fn vocab_size(&self) -> Result<usize> {
        self.decoder.embed_tokens.size(0)
    }

    /// Runs the encoder on one window `[mel_bins, frames]`, and gives the keys and values for cross-attention.
    pub fn encode(&self, input_features: &Tensor) -> Result<DecoderCache> {
        let encoder_output = self.encoder.forward(input_features)?;
        let mut layers = Vec::new();
        for layer in &self.decoder.layers {
            let (k, v) = layer.encoder_attn.keys_and_values(&encoder_output)?;
            layers.push(LayerCache {
                self_attn: KvCache::with_capacity(self.max_target_positions()?),
                // Every token reads these, and does so fastest if each head's are contiguous.
                encoder_keys: k.contiguous(),
                encoder_values: v.contiguous(),
            });
        }
        Ok(DecoderCache { layers, position: 0 })
    }

    /// Runs the decoder's layers on one more token, and gives its hidden state `[1, d_model]`.
    pub fn decode(&self, token: u32, cache: &mut DecoderCache) -> Result<Tensor> {
        let input_ids = Tensor::from_slice(&[token], [1], self.device())?;
        let token_embedding = input_ids.embedding(&self.decoder.embed_tokens)?;
        let position_embedding = self.decoder.embed_positions.narrow(0, cache.position, 1)?;
        let mut x = token_embedding.try_add(position_embedding)?;
        for (layer, layer_cache) in self.decoder.layers.iter().zip(&mut cache.layers) {
            x = layer.forward(&x, layer_cache)?;
        }
        cache.position += 1;
        Ok(x)
    }

    /// The logits of the next token, on the host.
    pub fn logits(&self, hidden_state: &Tensor) -> Result<Vec<f32>> {
        self.decoder.layer_norm.forward(hidden_state)?.linear(&self.proj_out, None)?.to_vec()
    }
}
