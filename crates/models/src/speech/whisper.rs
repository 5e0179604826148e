//! The network: an encoder of the spectrogram, and a decoder of text that attends to it. It computes in f32.

use cltensor::io::{Entry, Safetensors};
use cltensor::nn::KvCache;
use cltensor::{Attention, Conv, DType, Device, Result, Tensor};
use hub::UsedTensors;

const HEAD: &str = "proj_out.weight";

/// The layers of the encoder or of the decoder, and the heads in each.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub layers: usize,
    pub heads: usize,
}

/// The weight and the bias of a projection, a convolution or a norm.
struct Affine {
    weight: Tensor,
    bias: Option<Tensor>,
}

impl Affine {
    fn linear(&self, x: &Tensor) -> Result<Tensor> {
        x.linear(&self.weight, self.bias.as_ref())
    }

    fn norm(&self, x: &Tensor) -> Result<Tensor> {
        x.layer_norm(Some(&self.weight), self.bias.as_ref(), 1e-5)
    }

    fn conv(&self, x: &Tensor, stride: usize) -> Result<Tensor> {
        x.conv1d(&self.weight, self.bias.as_ref(), Conv::default().padding(1).stride(stride))
    }
}

fn stored(x: Tensor) -> Result<Tensor> {
    x.eval().map(|()| x)
}

struct Attend {
    norm: Affine,
    queries: Affine,
    keys: Affine,
    values: Affine,
    mix: Affine,
    heads: usize,
}

impl Attend {
    /// From `[positions, width]` to `[heads, positions, width / heads]`.
    fn project(&self, projection: &Affine, x: &Tensor) -> Result<Tensor> {
        let all = stored(projection.linear(x)?)?;
        all.reshape([all.shape()[0], self.heads, all.shape()[1] / self.heads])?.transpose(0, 1)
    }

    fn keys_and_values(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        Ok((self.project(&self.keys, x)?, self.project(&self.values, x)?))
    }

    /// Adds to `x` what it attends to. `source` gives the keys and the values, and may make them from the normalised `x`.
    fn forward(&self, x: &Tensor, source: impl FnOnce(&Tensor) -> Result<(Tensor, Tensor)>) -> Result<Tensor> {
        let normal = self.norm.norm(x)?;
        let queries = self.project(&self.queries, &normal)?;
        let (keys, values) = source(&normal)?;
        let mixed = queries.scaled_dot_product_attention(&keys, &values, Attention::default())?;
        stored(self.mix.linear(&mixed.transpose(0, 1)?.reshape(x.shape())?)?.try_add(x)?)
    }
}

struct Layer {
    own: Attend,
    norm: Affine,
    up: Affine,
    down: Affine,
}

impl Layer {
    fn feed_forward(&self, x: &Tensor) -> Result<Tensor> {
        stored(self.down.linear(&self.up.linear(&self.norm.norm(x)?)?.gelu())?.try_add(x)?)
    }
}

/// The encoder or the decoder.
struct Stack {
    positions: Tensor,
    layers: Vec<Layer>,
    norm: Affine,
}

pub struct Whisper {
    convolutions: [Affine; 2],
    encoder: Stack,
    table: Tensor,
    /// The projection to logits, which is usually the table of embeddings.
    head: Tensor,
    decoder: Stack,
    /// Each decoder layer's attention to the sound.
    listeners: Vec<Attend>,
}

/// What each layer of the decoder keeps while it writes the text of one window.
pub struct Memory {
    /// The keys and values of the sound, and those of the tokens so far.
    layers: Vec<((Tensor, Tensor), KvCache)>,
    position: usize,
}

impl Whisper {
    /// The names in the file are those of transformers. If `is_tied`, it needs no projection to logits of its own.
    pub fn load(
        file: &Safetensors,
        encoder: Sizes,
        decoder: Sizes,
        is_tied: bool,
        device: &Device,
    ) -> anyhow::Result<Whisper> {
        let used = UsedTensors::default();
        let read = |name: &str| file.tensor(used.note(name), &Device::cpu())?.to_dtype(DType::F32)?.to_device(device);
        let tensor = |name: &str| read(&format!("model.{name}"));
        let affine = |name: &str| -> Result<Affine> {
            let bias = (!name.ends_with("k_proj")).then(|| tensor(&format!("{name}.bias"))).transpose()?;
            Ok(Affine { weight: tensor(&format!("{name}.weight"))?, bias })
        };
        let attend = |name: String, heads: usize| -> Result<Attend> {
            let [queries, keys, values, mix] =
                ["q", "k", "v", "out"].map(|part| affine(&format!("{name}.{part}_proj")));
            let norm = affine(&format!("{name}_layer_norm"))?;
            Ok(Attend { norm, queries: queries?, keys: keys?, values: values?, mix: mix?, heads })
        };
        let stack = |name: &str, sizes: Sizes| -> Result<Stack> {
            let layer = |number: usize| {
                let part = |part: &str| format!("{name}.layers.{number}.{part}");
                let [norm, up, down] = ["final_layer_norm", "fc1", "fc2"].map(|name| affine(&part(name)));
                Ok(Layer { own: attend(part("self_attn"), sizes.heads)?, norm: norm?, up: up?, down: down? })
            };
            Ok(Stack {
                positions: tensor(&format!("{name}.embed_positions.weight"))?,
                layers: (0..sizes.layers).map(layer).collect::<Result<_>>()?,
                norm: affine(&format!("{name}.layer_norm"))?,
            })
        };
        let listener = |number: usize| attend(format!("decoder.layers.{number}.encoder_attn"), decoder.heads);
        let table = tensor("decoder.embed_tokens.weight")?;
        let head = if is_tied && file.entry(HEAD).is_none() { table.clone() } else { read(HEAD)? };
        anyhow::ensure!(head.shape() == table.shape(), "its {HEAD} has the shape {:?}", head.shape());
        let whisper = Whisper {
            convolutions: [affine("encoder.conv1")?, affine("encoder.conv2")?],
            encoder: stack("encoder", encoder)?,
            table,
            head,
            decoder: stack("decoder", decoder)?,
            listeners: (0..decoder.layers).map(listener).collect::<Result<_>>()?,
        };
        used.expect_all(file.entries().map(Entry::name))?;
        Ok(whisper)
    }

    pub fn device(&self) -> &Device {
        self.table.device()
    }

    /// The bands and the frames of the spectrogram that it takes.
    pub fn window(&self) -> Result<[usize; 2]> {
        Ok([self.convolutions[0].weight.size(1)?, 2 * self.encoder.positions.size(0)?])
    }

    /// The most tokens for one window, and how many different ones there are.
    pub fn text_sizes(&self) -> Result<[usize; 2]> {
        Ok([self.decoder.positions.size(0)?, self.table.size(0)?])
    }

    /// Encodes one window of the spectrogram.
    pub fn listen(&self, window: &Tensor) -> Result<Memory> {
        let [first, second] = &self.convolutions;
        let features = stored(second.conv(&first.conv(&window.unsqueeze(0)?, 1)?.gelu(), 2)?.gelu())?;
        let mut x = stored(self.encoder.positions.try_add(features.squeeze(0)?.t())?)?;
        for layer in &self.encoder.layers {
            x = layer.feed_forward(&layer.own.forward(&x, |normal| layer.own.keys_and_values(normal))?)?;
        }
        let sound = self.encoder.norm.norm(&x)?;
        let capacity = self.text_sizes()?[0];
        let remember = |listener: &Attend| {
            // Every token reads these, and does so fastest if each head's lie together.
            let (keys, values) = listener.keys_and_values(&sound)?;
            Ok(((keys.contiguous(), values.contiguous()), KvCache::with_capacity(capacity)))
        };
        Ok(Memory { layers: self.listeners.iter().map(remember).collect::<Result<_>>()?, position: 0 })
    }

    /// Reads one more token, and gives the state after it.
    pub fn read(&self, token: u32, memory: &mut Memory) -> Result<Tensor> {
        let place = self.decoder.positions.narrow(0, memory.position, 1)?;
        let mut x = stored(self.table.narrow(0, token as usize, 1)?.try_add(place)?)?;
        for ((layer, listener), (sound, cache)) in
            self.decoder.layers.iter().zip(&self.listeners).zip(&mut memory.layers)
        {
            x = layer.own.forward(&x, |normal| {
                let (keys, values) = layer.own.keys_and_values(normal)?;
                cache.append(&keys, &values)
            })?;
            x = layer.feed_forward(&listener.forward(&x, |_| Ok(sound.clone()))?)?;
        }
        memory.position += 1;
        Ok(x)
    }

    /// The logits of the token that follows a state.
    pub fn logits(&self, state: &Tensor) -> Result<Vec<f32>> {
        self.decoder.norm.norm(state)?.linear(&self.head, None)?.to_vec()
    }
}
