//! GPT-2. The names are those of transformers' `modeling_gpt2.py`.

use anyhow::{Context, ensure};
use cltensor::io::{Entry, Safetensors};
use cltensor::{Attention, DType, Device, INFER, Result, Tensor};
use serde_json::Value;

use super::cache::LayerCache;
use super::network::Network;
use crate::config::Config;
use crate::used_tensors::UsedTensors;

pub struct Gpt2Config {
    n_layer: usize,
    n_head: usize,
    pub n_positions: usize,
    layer_norm_epsilon: f64,
    pub eos_token_id: u32,
    tie_word_embeddings: bool,
}

impl Gpt2Config {
    /// What `config.json` asks for is honoured or refused.
    pub fn read(config: &Config) -> anyhow::Result<Gpt2Config> {
        config.expect_architecture(&["GPT2LMHeadModel", "GPT2Model"])?;
        config.expect("activation_function", "gelu_new")?;
        config.expect("scale_attn_weights", true)?;
        // `reorder_and_upcast_attn` changes only the rounding.
        config.refuse_unknown(&[
            "activation_function",
            "layer_norm_epsilon",
            "reorder_and_upcast_attn",
            "scale_attn_weights",
        ])?;
        let n_embd = config.size("n_embd")?;
        let n_head = config.size("n_head")?;
        ensure!(n_embd.is_multiple_of(n_head), "{n_head} heads do not divide the width {n_embd}");
        Ok(Gpt2Config {
            n_layer: config.size("n_layer")?,
            n_head,
            n_positions: config.size("n_positions")?,
            layer_norm_epsilon: config.required("layer_norm_epsilon", Value::as_f64)?,
            eos_token_id: config.required("eos_token_id", |id| u32::try_from(id.as_u64()?).ok())?,
            tie_word_embeddings: config.flag("tie_word_embeddings")? != Some(false),
        })
    }
}

/// Makes layers from a checkpoint. It converts one tensor at a time, so the model is never held in two dtypes.
struct Loader<'a> {
    file: &'a Safetensors,
    used: UsedTensors,
    config: &'a Gpt2Config,
    dtype: DType,
    device: &'a Device,
}

impl Loader<'_> {
    /// Some checkpoints put `transformer.` before each name, and some do not.
    fn tensor(&self, name: &str) -> anyhow::Result<Tensor> {
        let entry = self.file.entry(name).or_else(|| self.file.entry(&format!("transformer.{name}")));
        let entry = entry.with_context(|| format!("it has no tensor {name}"))?;
        let tensor = self.file.tensor(self.used.note(entry.name()), self.device)?.to_dtype(self.dtype)?;
        // Converting at once frees the original.
        tensor.eval()?;
        Ok(tensor)
    }

    fn conv1d(&self, name: &str) -> anyhow::Result<Conv1D> {
        Ok(Conv1D { weight: self.tensor(&format!("{name}.weight"))?, bias: self.tensor(&format!("{name}.bias"))? })
    }

    fn layer_norm(&self, name: &str) -> anyhow::Result<LayerNorm> {
        Ok(LayerNorm {
            weight: self.tensor(&format!("{name}.weight"))?,
            bias: self.tensor(&format!("{name}.bias"))?,
            eps: self.config.layer_norm_epsilon,
        })
    }
}

/// GPT-2's name for a linear layer whose weight is `[in_features, out_features]`.
struct Conv1D {
    weight: Tensor,
    bias: Tensor,
}

impl Conv1D {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.linear(self.weight.t(), Some(&self.bias))
    }
}

struct LayerNorm {
    weight: Tensor,
    bias: Tensor,
    eps: f64,
}

impl LayerNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.layer_norm(Some(&self.weight), Some(&self.bias), self.eps)
    }
}

struct SelfAttention {
    c_attn: Conv1D,
    c_proj: Conv1D,
    n_head: usize,
}

impl SelfAttention {
    /// `x` and the result are `[seq_len, n_embd]`.
    fn forward(&self, x: &Tensor, cache: &mut LayerCache) -> Result<Tensor> {
        let [seq_len, n_embd] = x.dims()?;
        // `[3, n_head, seq_len, head_dim]`: the queries, the keys and the values.
        let qkv = self.c_attn.forward(x)?.reshape([seq_len, 3, self.n_head, INFER])?.permute([1, 2, 0, 3])?;
        let q = qkv.select(0, 0)?;
        let (k, v) = cache.append(&qkv.select(0, 1)?, &qkv.select(0, 2)?)?;
        let causal = Attention::default().causal(k.size(1)? - seq_len);
        let output = q.scaled_dot_product_attention(&k, &v, causal)?;
        self.c_proj.forward(&output.transpose(0, 1)?.reshape([seq_len, n_embd])?)
    }
}

struct Mlp {
    c_fc: Conv1D,
    c_proj: Conv1D,
}

impl Mlp {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let hidden = self.c_fc.forward(x)?.gelu_tanh();
        self.c_proj.forward(&hidden)
    }
}

struct Block {
    ln_1: LayerNorm,
    attn: SelfAttention,
    ln_2: LayerNorm,
    mlp: Mlp,
}

impl Block {
    fn load(loader: &Loader<'_>, name: &str) -> anyhow::Result<Block> {
        Ok(Block {
            ln_1: loader.layer_norm(&format!("{name}.ln_1"))?,
            attn: SelfAttention {
                c_attn: loader.conv1d(&format!("{name}.attn.c_attn"))?,
                c_proj: loader.conv1d(&format!("{name}.attn.c_proj"))?,
                n_head: loader.config.n_head,
            },
            ln_2: loader.layer_norm(&format!("{name}.ln_2"))?,
            mlp: Mlp {
                c_fc: loader.conv1d(&format!("{name}.mlp.c_fc"))?,
                c_proj: loader.conv1d(&format!("{name}.mlp.c_proj"))?,
            },
        })
    }

    fn forward(&self, x: Tensor, cache: &mut LayerCache) -> Result<Tensor> {
        let attn_output = self.attn.forward(&self.ln_1.forward(&x)?, cache)?;
        let x = x.try_add(attn_output)?;
        let mlp_output = self.mlp.forward(&self.ln_2.forward(&x)?)?;
        x.try_add(mlp_output)
    }
}

pub struct Gpt2 {
    /// The token embeddings.
    wte: Tensor,
    /// The position embeddings.
    wpe: Tensor,
    blocks: Vec<Block>,
    ln_f: LayerNorm,
    lm_head: Tensor,
}

impl Gpt2 {
    /// Converts the weights to `dtype`, which it then computes in.
    pub fn load(config: &Gpt2Config, file: &Safetensors, dtype: DType, device: &Device) -> anyhow::Result<Gpt2> {
        let loader = Loader { file, used: UsedTensors::default(), config, dtype, device };
        let blocks = (0..config.n_layer)
            .map(|index| Block::load(&loader, &format!("h.{index}")))
            .collect::<anyhow::Result<_>>()?;
        let wte = loader.tensor("wte.weight")?;
        ensure!(wte.ndim() == 2, "its embeddings have the shape {:?}", wte.shape());
        let is_tied = config.tie_word_embeddings && file.entry("lm_head.weight").is_none();
        let lm_head = if is_tied { wte.clone() } else { loader.tensor("lm_head.weight")? };
        let gpt2 = Gpt2 { wte, wpe: loader.tensor("wpe.weight")?, blocks, ln_f: loader.layer_norm("ln_f")?, lm_head };

        // Older checkpoints store the causal mask.
        let is_mask = |name: &str| name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias");
        loader.used.expect_all(file.entries().map(Entry::name).filter(|name| !is_mask(name)))?;
        Ok(gpt2)
    }
}

impl Network for Gpt2 {
    fn forward(&self, tokens: &[u32], start: usize, caches: &mut [LayerCache]) -> Result<Tensor> {
        let input_ids = Tensor::from_slice(tokens, [tokens.len()], self.device())?;
        let mut x = self.wte.index_select(0, &input_ids)?.try_add(self.wpe.narrow(0, start, tokens.len())?)?;
        for (block, cache) in self.blocks.iter().zip(caches) {
            x = block.forward(x, cache)?;
        }
        Ok(x)
    }

    fn logits(&self, hidden_states: &Tensor) -> Result<Tensor> {
        self.ln_f.forward(hidden_states)?.linear(&self.lm_head, None)
    }

    /// The context is short, so any prompt passes at once.
    fn prefill_chunk(&self) -> usize {
        usize::MAX
    }

    fn new_caches(&self, context: usize) -> Vec<LayerCache> {
        vec![LayerCache::for_attention(None, context); self.blocks.len()]
    }

    fn vocab_size(&self) -> usize {
        self.wte.shape()[0]
    }

    fn device(&self) -> &Device {
        self.wte.device()
    }

    fn layer_devices(&self) -> Vec<&Device> {
        vec![self.device(); self.blocks.len()]
    }
}
