//! The network. It computes in f32, and its weights stay as the file has them.

use std::ops::Range;

use anyhow::{Result, ensure};
use cltensor::nn::KvCache;
use cltensor::{Attention, DType, Device, Pairs, Tensor, Weight};

const DEFAULT_CONTEXT: usize = 4096;
/// The tokens that pass through the layers together.
const BATCH: usize = 512;

pub struct Config {
    pub layers: usize,
    pub head_width: usize,
    pub eps: f64,
    /// The positions that the model was trained for.
    pub positions: usize,
    /// The angle by which each pair of a head turns from one position to the next.
    pub frequencies: Vec<f64>,
    pub pairs: Pairs,
}

/// The frequencies of rotary positions, before any scaling.
pub fn frequencies(base: f64, head_width: usize) -> Result<Vec<f64>> {
    ensure!((2..=4096).contains(&head_width) && head_width.is_multiple_of(2), "its heads have the width {head_width}");
    Ok((0..head_width / 2).map(|pair| base.powf(-2.0 * pair as f64 / head_width as f64)).collect())
}

/// Tensors by the names that GGUF gives them.
pub trait Weights {
    /// Whether the model has a tensor that only some do: a bias, a norm of queries or keys, or an untied output.
    fn has(&self, name: &str) -> bool;
    fn tensor(&self, name: &str, device: &Device) -> cltensor::Result<Tensor>;
    fn weight(&self, name: &str, device: &Device) -> cltensor::Result<Weight>;
}

struct Projection {
    weight: Weight,
    bias: Option<Tensor>,
}

impl Projection {
    fn of(&self, x: &Tensor) -> cltensor::Result<Tensor> {
        x.linear(&self.weight, self.bias.as_ref())
    }
}

/// Projections of one input, whose results lie side by side. Neighbours of one format share a weight, and so a launch.
struct Joined(Vec<Projection>);

impl Joined {
    fn new(projections: &[Projection]) -> cltensor::Result<Joined> {
        let kind = |projection: &Projection| (projection.weight.quantization(), projection.bias.is_some());
        let join = |alike: &[Projection]| {
            let weight = Weight::cat(&Vec::from_iter(alike.iter().map(|projection| &projection.weight)))?;
            let biases = Vec::from_iter(alike.iter().filter_map(|projection| projection.bias.as_ref()));
            Ok(Projection { weight, bias: (!biases.is_empty()).then(|| Tensor::cat(&biases, 0)).transpose()? })
        };
        projections.chunk_by(|a, b| kind(a) == kind(b)).map(join).collect::<cltensor::Result<_>>().map(Joined)
    }

    fn of(&self, x: &Tensor) -> cltensor::Result<Vec<Tensor>> {
        self.0.iter().map(|projection| projection.of(x)).collect()
    }
}

/// Some columns of matrices that lie side by side.
fn columns(matrices: &[Tensor], wanted: Range<usize>) -> cltensor::Result<Tensor> {
    let mut parts = Vec::new();
    let mut first = 0;
    for matrix in matrices {
        let shared = wanted.start.max(first)..wanted.end.min(first + matrix.shape()[1]);
        if !shared.is_empty() {
            parts.push(matrix.narrow(1, shared.start - first, shared.len())?);
        }
        first += matrix.shape()[1];
    }
    if let [only] = &parts[..] { Ok(only.clone()) } else { Tensor::cat(&Vec::from_iter(&parts), 1) }
}

/// `rope`, whose result has the first of each pair in the first half of a head. Neighbours would turn two at a time, and
/// halves turn in whole vectors. Queries and keys that are rearranged alike have the same products.
fn turn(heads: &Tensor, [cos, sin]: &[Tensor; 2], pairs: Pairs) -> cltensor::Result<Tensor> {
    let &[count, positions, width] = heads.shape() else { unreachable!("heads have three axes") };
    if pairs == Pairs::Halves {
        return heads.rope(cos, sin, pairs);
    }
    let halves = heads.reshape([count, positions, width / 2, 2])?.transpose(2, 3)?;
    let signs = Tensor::arange(-1, 2, 2, DType::I32, heads.device())?.unsqueeze(1)?;
    let across = halves.flip(2)?.try_mul(sin.unsqueeze(1)?)?.try_mul(signs)?;
    halves.try_mul(cos.unsqueeze(1)?)?.try_add(across)?.reshape([count, positions, width])
}

struct Layer {
    attention_norm: Tensor,
    /// The queries, the keys and the values, and the width of each.
    inputs: Joined,
    widths: [usize; 3],
    /// Qwen3 normalises each head's query and key.
    head_norms: [Option<Tensor>; 2],
    mix: Projection,
    norm: Tensor,
    gate: Projection,
    up: Projection,
    down: Projection,
    cache: KvCache,
}

impl Layer {
    fn forward(&mut self, x: &Tensor, turns: &[Tensor; 2], config: &Config) -> cltensor::Result<Tensor> {
        let count = x.shape()[0];
        let normal = x.rms_norm(Some(&self.attention_norm), config.eps)?;
        let inputs = self.inputs.of(&normal)?;
        let [first_key, both] = [self.widths[0], self.widths[0] + self.widths[1]];
        let heads = |wanted: Range<usize>, norm: &Option<Tensor>| {
            let heads = columns(&inputs, wanted.clone())?.reshape([
                count,
                wanted.len() / config.head_width,
                config.head_width,
            ])?;
            if norm.is_some() { heads.rms_norm(norm.as_ref(), config.eps)? } else { heads }.transpose(0, 1)
        };
        let turned = |wanted: Range<usize>, norm: &Option<Tensor>| {
            let turned = turn(&heads(wanted, norm)?, turns, config.pairs)?;
            turned.eval().map(|()| turned)
        };
        let (queries, keys) = match &self.head_norms {
            [None, None] => {
                let all = turned(0..both, &None)?;
                let queries = first_key / config.head_width;
                (all.narrow(0, 0, queries)?, all.narrow(0, queries, all.shape()[0] - queries)?)
            }
            [of_queries, of_keys] => (turned(0..first_key, of_queries)?, turned(first_key..both, of_keys)?),
        };
        let options = Attention::default().causal(self.cache.len());
        let (keys, values) = self.cache.append(&keys, &heads(both..both + self.widths[2], &None)?)?;
        let mixed = queries.scaled_dot_product_attention(&keys, &values, options)?.transpose(0, 1)?;
        let x = self.mix.of(&mixed.reshape([count, mixed.numel() / count])?)?.try_add(x)?;
        x.eval()?;

        let normal = x.rms_norm(Some(&self.norm), config.eps)?;
        let hidden = self.gate.of(&normal)?.silu().try_mul(self.up.of(&normal)?)?;
        let x = self.down.of(&hidden)?.try_add(x)?;
        x.eval().map(|()| x)
    }
}

pub struct Transformer {
    config: Config,
    table: Weight,
    layers: Vec<Layer>,
    norm: Tensor,
    head: Weight,
    /// The cosines and sines of every position in the context.
    turns: [Tensor; 2],
    /// The tokens whose keys and values are in the caches.
    seen: Vec<u32>,
}

impl Transformer {
    pub fn load(config: Config, weights: &dyn Weights, context: Option<usize>, device: &Device) -> Result<Transformer> {
        let most = config.positions;
        let context = context.unwrap_or(DEFAULT_CONTEXT.min(config.positions));
        ensure!((1..=most).contains(&context), "the context may be 1 to {most} tokens, not {context}");
        let vector = |name: &str| {
            let floats = weights.tensor(name, &Device::cpu())?.to_dtype(DType::F32)?;
            floats.to_device(device)
        };
        let optional = |name: &str| weights.has(name).then(|| vector(name)).transpose();
        let layer = |number: usize| -> cltensor::Result<Layer> {
            let name = |part: &str| format!("blk.{number}.{part}");
            let projection = |part: &str| -> cltensor::Result<Projection> {
                let weight = weights.weight(&name(&format!("{part}.weight")), device)?;
                Ok(Projection { weight, bias: optional(&name(&format!("{part}.bias")))? })
            };
            let inputs = [projection("attn_q")?, projection("attn_k")?, projection("attn_v")?];
            Ok(Layer {
                attention_norm: vector(&name("attn_norm.weight"))?,
                inputs: Joined::new(&inputs)?,
                widths: inputs.map(|projection| projection.weight.shape()[0]),
                head_norms: [optional(&name("attn_q_norm.weight"))?, optional(&name("attn_k_norm.weight"))?],
                mix: projection("attn_output")?,
                norm: vector(&name("ffn_norm.weight"))?,
                gate: projection("ffn_gate")?,
                up: projection("ffn_up")?,
                down: projection("ffn_down")?,
                cache: KvCache::with_capacity(context),
            })
        };
        let layers = (0..config.layers).map(layer).collect::<cltensor::Result<_>>()?;
        let table = weights.weight("token_embd.weight", device)?;
        ensure!(table.shape().len() == 2, "its embeddings have the shape {:?}", table.shape());
        let head = if weights.has("output.weight") { weights.weight("output.weight", device)? } else { table.clone() };

        let host = Device::cpu();
        let positions = Tensor::arange(0, context, 1, DType::F64, &host)?.unsqueeze(1)?;
        let angles = positions.try_mul(Tensor::from_slice(&config.frequencies, [config.frequencies.len()], &host)?)?;
        let [cos, sin] = [angles.cos(), angles.sin()].map(|table| table.to_dtype(DType::F32)?.to_device(device));
        let norm = vector("output_norm.weight")?;
        let turns = [cos?, sin?];
        Ok(Transformer { config, table, layers, norm, head, turns, seen: Vec::new() })
    }

    pub fn device(&self) -> &Device {
        self.norm.device()
    }

    pub fn context(&self) -> usize {
        self.turns[0].shape()[0]
    }

    pub fn vocabulary(&self) -> usize {
        self.table.shape()[0]
    }

    /// Forgets what differs from the start of `tokens`, and gives how many of those need not be read again.
    /// The last is always read again, for its logits.
    pub fn keep_start_of(&mut self, tokens: &[u32]) -> usize {
        let same = self.seen.iter().zip(tokens).take_while(|(seen, token)| seen == token).count();
        let kept = same.min(tokens.len().saturating_sub(1));
        self.seen.truncate(kept);
        self.layers.iter_mut().for_each(|layer| layer.cache.truncate(kept));
        kept
    }

    /// Reads more tokens, and gives the logits of what follows the last.
    pub fn next_logits(&mut self, tokens: &[u32]) -> Result<Tensor> {
        ensure!(!tokens.is_empty(), "there is no token to continue from");
        let (earlier, last) = tokens.split_at((tokens.len() - 1) / BATCH * BATCH);
        earlier.chunks(BATCH).try_for_each(|batch| self.read(batch).map(drop))?;
        let states = self.read(last)?;
        Ok(self.logits(&states.narrow(0, last.len() - 1, 1)?)?.flatten())
    }

    /// Reads more tokens, and gives the state after each.
    pub fn read(&mut self, tokens: &[u32]) -> Result<Tensor> {
        let start = self.seen.len();
        let count = tokens.len();
        let context = self.context();
        ensure!(start + count <= context, "the context is full: {} tokens do not fit {context}", start + count);
        let turns = [self.turns[0].narrow(0, start, count)?, self.turns[1].narrow(0, start, count)?];
        // Indices on the device would be checked there, with a wait.
        let rows = match *tokens {
            [token] => self.table.row(token as usize)?.unsqueeze(0)?,
            _ => Tensor::from_slice(tokens, [count], self.table.device())?.embedding(&self.table)?,
        };
        let mut x = rows.to_dtype(DType::F32)?;
        for layer in &mut self.layers {
            x = layer.forward(&x, &turns, &self.config)?;
        }
        self.seen.extend(tokens);
        Ok(x)
    }

    pub fn logits(&self, states: &Tensor) -> cltensor::Result<Tensor> {
        states.rms_norm(Some(&self.norm), self.config.eps)?.linear(&self.head, None)
    }
}
