//! Rotary position embeddings (RoPE).

use anyhow::ensure;
use cltensor::{DType, Device, Pairs, Result, Tensor};

/// The angle from one position to the next, for each pair of a head's features, before any scaling.
pub fn inv_freq(rope_theta: f64, head_dim: usize) -> anyhow::Result<Vec<f64>> {
    ensure!((2..=4096).contains(&head_dim) && head_dim.is_multiple_of(2), "its heads have {head_dim} features");
    Ok((0..head_dim / 2).map(|pair| rope_theta.powf(-2.0 * pair as f64 / head_dim as f64)).collect())
}

pub struct RotaryEmbedding {
    /// `[positions, head_dim / 2]`, as is `sin`.
    cos: Tensor,
    sin: Tensor,
    pairs: Pairs,
}

impl RotaryEmbedding {
    /// The angles are computed on the host in f64, which a device may lack.
    pub fn new(inv_freq: &[f64], pairs: Pairs, positions: usize, device: &Device) -> Result<RotaryEmbedding> {
        let host = Device::cpu();
        let positions = Tensor::arange(0, positions, 1, DType::F64, &host)?.unsqueeze(1)?;
        let angles = positions.try_mul(Tensor::from_slice(inv_freq, [inv_freq.len()], &host)?)?;
        let cos = angles.cos().to_dtype(DType::F32)?.to_device(device)?;
        let sin = angles.sin().to_dtype(DType::F32)?.to_device(device)?;
        Ok(RotaryEmbedding { cos, sin, pairs })
    }

    /// The embedding of `len` positions from `start` on.
    pub fn narrow(&self, start: usize, len: usize) -> Result<RotaryEmbedding> {
        let cos = self.cos.narrow(0, start, len)?;
        let sin = self.sin.narrow(0, start, len)?;
        Ok(RotaryEmbedding { cos, sin, pairs: self.pairs })
    }

    /// Rotates queries or keys `[heads, positions, head_dim]`.
    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        x.rope(&self.cos, &self.sin, self.pairs)
    }
}
