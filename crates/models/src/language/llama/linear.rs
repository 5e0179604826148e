//! Linear layers whose matrices may be quantised, and the fused QKV projection.

use std::ops::Range;

use cltensor::{Result, Tensor, Weight};

pub struct Linear {
    pub weight: Weight,
    pub bias: Option<Tensor>,
}

impl Linear {
    pub fn out_features(&self) -> usize {
        self.weight.shape()[0]
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.linear(&self.weight, self.bias.as_ref())
    }

    fn can_fuse_with(&self, other: &Linear) -> bool {
        self.weight.quantization() == other.weight.quantization() && self.bias.is_some() == other.bias.is_some()
    }

    /// One layer with the output features of all of these.
    fn cat(layers: &[Linear]) -> Result<Linear> {
        let weights = Vec::from_iter(layers.iter().map(|layer| &layer.weight));
        let biases = Vec::from_iter(layers.iter().filter_map(|layer| layer.bias.as_ref()));
        let bias = if biases.is_empty() { None } else { Some(Tensor::cat(&biases, 0)?) };
        Ok(Linear { weight: Weight::cat(&weights)?, bias })
    }
}

/// Several linear layers of one input, in as few launches as their formats allow.
///
/// Neighbours of one format become one matrix. A Q4_K_M file, for example, keeps some `v_proj`s in a finer format than
/// `q_proj` and `k_proj`, and those take a second launch.
pub struct FusedLinear {
    groups: Vec<Linear>,
}

impl FusedLinear {
    pub fn new(layers: &[Linear]) -> Result<FusedLinear> {
        let groups = layers.chunk_by(Linear::can_fuse_with).map(Linear::cat).collect::<Result<_>>()?;
        Ok(FusedLinear { groups })
    }

    pub fn forward(&self, x: &Tensor) -> Result<FusedOutput> {
        let groups = self.groups.iter().map(|group| group.forward(x)).collect::<Result<_>>()?;
        Ok(FusedOutput { groups })
    }
}

/// The outputs of a [`FusedLinear`]. They stand for one matrix `[seq_len, features]`, which is never concatenated.
pub struct FusedOutput {
    groups: Vec<Tensor>,
}

impl FusedOutput {
    /// Some of the features. They are a view if they come from one group.
    pub fn features(&self, wanted: Range<usize>) -> Result<Tensor> {
        let mut parts = Vec::new();
        let mut group_start = 0;
        for group in &self.groups {
            let group_end = group_start + group.size(1)?;
            let overlap = wanted.start.max(group_start)..wanted.end.min(group_end);
            if !overlap.is_empty() {
                parts.push(group.narrow(1, overlap.start - group_start, overlap.len())?);
            }
            group_start = group_end;
        }
        if let [only] = &parts[..] { Ok(only.clone()) } else { Tensor::cat(&parts, 1) }
    }
}
