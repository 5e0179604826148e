//! The transformer, and the cache that lets each step compute only its new tokens.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use cltensor::io::{Entry, Safetensors};
use cltensor::{Attention, DType, Device, INFER, Tensor, s};
use hub::UsedTensors;
use serde_json::Value;

/// The files that [`Model::load`] reads.
pub const FILES: [&str; 2] = ["config.json", "model.safetensors"];

/// What is needed of `config.json`.
pub struct Config {
    pub layers: usize,
    pub heads: usize,
    pub width: usize,
    pub positions: usize,
    pub epsilon: f64,
    pub end_of_text: u32,
    /// Whether the embeddings may serve as `lm_head`.
    is_tied: bool,
}

impl Config {
    /// What the file asks for is honoured or refused.
    fn read(path: &Path) -> Result<Config> {
        let file = hub::Config::read(path)?;
        file.expect("model_type", "gpt2")?;
        file.expect_architecture(&["GPT2LMHeadModel", "GPT2Model"])?;
        file.expect("activation_function", "gelu_new")?;
        file.expect("scale_attn_weights", true)?;
        // `reorder_and_upcast_attn` changes only the rounding.
        file.refuse_unknown(&[
            "activation_function",
            "layer_norm_epsilon",
            "reorder_and_upcast_attn",
            "scale_attn_weights",
        ])?;
        let width = file.size("n_embd")?;
        let heads = file.size("n_head")?;
        ensure!(width % heads == 0, "{heads} heads do not divide the width {width}");
        Ok(Config {
            layers: file.size("n_layer")?,
            heads,
            width,
            positions: file.size("n_positions")?,
            epsilon: file.required("layer_norm_epsilon", Value::as_f64)?,
            end_of_text: file.required("eos_token_id", |id| u32::try_from(id.as_u64()?).ok())?,
            is_tied: file.flag("tie_word_embeddings")? != Some(false),
        })
    }
}

/// The weight and bias of a linear layer or of a layer norm.
struct Affine {
    weight: Tensor,
    bias: Tensor,
}

impl Affine {
    /// GPT-2 keeps its matrices as `[inputs, outputs]`. The activation or residual that follows joins the launch.
    fn linear(&self, x: &Tensor) -> cltensor::Result<Tensor> {
        x.linear(self.weight.t(), Some(&self.bias))
    }

    fn normalise(&self, x: &Tensor, config: &Config) -> cltensor::Result<Tensor> {
        x.layer_norm(Some(&self.weight), Some(&self.bias), config.epsilon)
    }
}

struct Block {
    attention_norm: Affine,
    attention_in: Affine,
    attention_out: Affine,
    mlp_norm: Affine,
    mlp_in: Affine,
    mlp_out: Affine,
}

impl Block {
    /// `x` is `[tokens, width]` and follows the `start` tokens in `cache`.
    fn forward(&self, x: Tensor, cache: &mut Tensor, start: usize, config: &Config) -> cltensor::Result<Tensor> {
        let [tokens, width] = x.dims()?;
        let end = start + tokens;
        let projected = self.attention_in.linear(&self.attention_norm.normalise(&x, config)?)?;
        // [query, key or value; head; token; feature]
        let projected = projected.reshape([tokens, 3, config.heads, INFER])?.permute([1, 2, 0, 3])?;

        // This is in place, because the views of the cache below are gone before the next step.
        cache.assign(s![.., .., start..end], projected.slice(s![1..])?)?;
        let keys = cache.slice(s![0, .., ..end])?;
        let values = cache.slice(s![1, .., ..end])?;

        let attended =
            projected.select(0, 0)?.scaled_dot_product_attention(&keys, &values, Attention::default().causal(start))?;
        let attended = attended.transpose(0, 1)?.reshape([tokens, width])?;
        let x = x + self.attention_out.linear(&attended)?;

        let hidden = self.mlp_in.linear(&self.mlp_norm.normalise(&x, config)?)?.gelu_tanh();
        Ok(x + self.mlp_out.linear(&hidden)?)
    }
}

/// The keys and values of the tokens so far.
pub struct Cache {
    /// For each block, `[key or value, head, token, feature]`.
    blocks: Vec<Tensor>,
    filled: usize,
    capacity: usize,
}

pub struct Model {
    pub config: Config,
    token_embedding: Tensor,
    position_embedding: Tensor,
    blocks: Vec<Block>,
    final_norm: Affine,
    output_embedding: Tensor,
}

impl Model {
    /// Reads [`FILES`] from `folder`, and converts the weights to `dtype` on `device`.
    pub fn load(folder: &Path, dtype: DType, device: &Device) -> Result<Model> {
        let [config, weights] = FILES.map(|name| folder.join(name));
        let config = Config::read(&config).with_context(|| format!("cannot use {} for GPT-2", config.display()))?;
        let weights = Weights { file: Safetensors::open(weights)?, used: UsedTensors::default(), dtype, device };
        let block = |index| {
            let part = |name| weights.read_affine(&format!("h.{index}.{name}"));
            Ok(Block {
                attention_norm: part("ln_1")?,
                attention_in: part("attn.c_attn")?,
                attention_out: part("attn.c_proj")?,
                mlp_norm: part("ln_2")?,
                mlp_in: part("mlp.c_fc")?,
                mlp_out: part("mlp.c_proj")?,
            })
        };
        let blocks = (0..config.layers).map(block).collect::<Result<_>>()?;
        let token_embedding = weights.read("wte.weight")?;
        let tied = config.is_tied && weights.file.entry("lm_head.weight").is_none();
        let model = Model {
            position_embedding: weights.read("wpe.weight")?,
            final_norm: weights.read_affine("ln_f")?,
            output_embedding: if tied { token_embedding.clone() } else { weights.read("lm_head.weight")? },
            token_embedding,
            blocks,
            config,
        };
        // Older checkpoints store the causal mask.
        let is_mask = |name: &&str| name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias");
        let names = weights.file.entries().map(Entry::name).filter(|name| !is_mask(name));
        weights.used.expect_all(names).with_context(|| format!("cannot use {} for GPT-2", folder.display()))?;
        Ok(model)
    }

    /// An empty cache with room for `capacity` tokens.
    pub fn cache(&self, capacity: usize) -> Result<Cache> {
        let Config { heads, width, positions, .. } = self.config;
        ensure!(capacity <= positions, "{capacity} tokens are too many: the model sees {positions}, prompt included");
        let dtype = self.token_embedding.dtype();
        let device = self.token_embedding.device();
        let blocks = self.blocks.iter().map(|_| Tensor::zeros([2, heads, capacity, width / heads], dtype, device));
        Ok(Cache { blocks: blocks.collect::<Result<_, _>>()?, filled: 0, capacity })
    }

    /// Adds `tokens` to the text in `cache`, and gives the logits of the token that follows them.
    pub fn forward(&self, tokens: &[u32], cache: &mut Cache) -> Result<Tensor> {
        let start = cache.filled;
        let end = cache.filled + tokens.len();
        ensure!(
            start < end && end <= cache.capacity,
            "cannot put tokens {start}..{end} in a cache of {}",
            cache.capacity
        );
        let device = self.token_embedding.device();
        let ids = Tensor::from_slice(tokens, [tokens.len()], device)?;
        let mut x = self.token_embedding.index_select(0, &ids)? + self.position_embedding.slice(s![start..end])?;
        // Every block then starts from a stored `x`, which keeps the programs few.
        x.eval()?;
        for (block, cached) in self.blocks.iter().zip(&mut cache.blocks) {
            x = block.forward(x, cached, start, &self.config)?;
        }
        let last = self.final_norm.normalise(&x.select(0, -1)?, &self.config)?;
        let logits = last.linear(&self.output_embedding, None)?;
        cache.filled = end;
        Ok(logits)
    }
}

/// Reads one tensor at a time, so that the model is never held in two dtypes.
struct Weights<'a> {
    file: Safetensors,
    used: UsedTensors,
    dtype: DType,
    device: &'a Device,
}

impl Weights<'_> {
    /// Some checkpoints put `transformer.` before each name, and some do not.
    fn read(&self, name: &str) -> Result<Tensor> {
        let entry = self.file.entry(name).or_else(|| self.file.entry(&format!("transformer.{name}")));
        let entry = entry.with_context(|| format!("{} has no tensor {name}", FILES[1]))?;
        let weight = self.file.tensor(self.used.note(entry.name()), self.device)?.to_dtype(self.dtype)?;
        // Converting now frees the original.
        weight.eval()?;
        Ok(weight)
    }

    fn read_affine(&self, name: &str) -> Result<Affine> {
        Ok(Affine { weight: self.read(&format!("{name}.weight"))?, bias: self.read(&format!("{name}.bias"))? })
    }
}
