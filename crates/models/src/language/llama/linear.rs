//! Linear layers whose matrices may be quantised, and the fused QKV projection.

use cltensor::{Result, Tensor, Weight};

pub struct Linear {
    pub weight: Weight,
    pub bias: Option<Tensor>,
}

impl Linear {
    fn out_features(&self) -> usize {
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
pub struct FusedLinear<const N: usize> {
    /// Each matrix, with the output features of each layer in it.
    groups: Vec<(Linear, Vec<usize>)>,
}

impl<const N: usize> FusedLinear<N> {
    pub fn new(layers: &[Linear; N]) -> Result<Self> {
        let group = |layers: &[Linear]| Ok((Linear::cat(layers)?, layers.iter().map(Linear::out_features).collect()));
        let groups = layers.chunk_by(Linear::can_fuse_with).map(group).collect::<Result<_>>()?;
        Ok(FusedLinear { groups })
    }

    /// The output of each layer.
    pub fn forward(&self, x: &Tensor) -> Result<[Tensor; N]> {
        let mut outputs = Vec::with_capacity(N);
        for (group, sizes) in &self.groups {
            outputs.extend(group.forward(x)?.split(sizes, -1)?);
        }
        Ok(outputs.try_into().expect("each layer is in one group"))
    }
}
