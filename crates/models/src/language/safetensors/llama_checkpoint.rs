//! The tensors of a Llama or a Qwen in safetensors.

use cltensor::io::{Entry, Safetensors};
use cltensor::{Device, Result, Tensor, Weight};

use super::llama_config::OptionalTensors;
use crate::language::llama::Checkpoint;
use crate::used_tensors::UsedTensors;

pub struct LlamaCheckpoint<'a> {
    file: &'a Safetensors,
    optional: OptionalTensors,
    used: UsedTensors,
}

impl<'a> LlamaCheckpoint<'a> {
    pub fn new(file: &'a Safetensors, optional: OptionalTensors) -> LlamaCheckpoint<'a> {
        LlamaCheckpoint { file, optional, used: UsedTensors::default() }
    }

    pub fn expect_all_used(&self) -> anyhow::Result<()> {
        // Older checkpoints store RoPE's frequencies, which transformers also computes again.
        let names = self.file.entries().map(Entry::name).filter(|name| !name.ends_with("rotary_emb.inv_freq"));
        self.used.expect_all(names)
    }

    fn bytes(&self, name: &str) -> Option<usize> {
        let entry = self.file.entry(name)?;
        Some(entry.shape().iter().product::<usize>() * entry.dtype()?.size())
    }
}

impl Checkpoint for LlamaCheckpoint<'_> {
    /// The configuration decides, so a tensor that is missing or is left over is an error.
    fn has(&self, name: &str) -> bool {
        match Vec::from_iter(name.split('.'))[..] {
            ["lm_head", "weight"] => self.file.entry(name).is_some() || !self.optional.tie_word_embeddings,
            [.., "q_norm", "weight"] => self.optional.qk_norm,
            [.., "q_proj" | "k_proj" | "v_proj", "bias"] => self.optional.qkv_bias,
            [.., "o_proj", "bias"] => self.optional.o_proj_bias,
            [.., "bias"] => self.optional.mlp_bias,
            _ => false,
        }
    }

    fn tensor(&self, name: &str, device: &Device) -> Result<Tensor> {
        self.file.tensor(self.used.note(name), device)
    }

    /// A matrix that is larger than the device's largest buffer goes there in blocks of rows.
    fn weight(&self, name: &str, device: &Device) -> Result<Weight> {
        let max_allocation = device.info().max_allocation as usize;
        let Some(bytes) = self.bytes(name).filter(|&bytes| bytes > max_allocation) else {
            return self.tensor(name, device).map(Weight::from);
        };
        let mut blocks = Vec::new();
        for block in self.tensor(name, &Device::cpu())?.chunk(bytes / max_allocation + 2, 0)? {
            blocks.push(Weight::from(block.to_device(device)?));
        }
        Weight::cat(&Vec::from_iter(&blocks))
    }
}
