//! Rotary position embeddings (RoPE), and the ways to stretch them over a longer context.

use std::f64::consts::TAU;
use std::sync::{Mutex, PoisonError};

use anyhow::ensure;
use cltensor::{DType, Device, Pairs, Result, Tensor};

/// A table starts with so many positions, and then doubles.
const FIRST_POSITIONS: usize = 1024;

#[derive(Debug, Clone, PartialEq)]
pub struct Rope {
    /// The angle from one position to the next, for each pair of the features that are rotated. Those come first.
    pub inv_freq: Vec<f64>,
    /// Which features rotate together.
    pub pairs: Pairs,
    /// It multiplies the cosines and the sines.
    pub attention_factor: f64,
    pub query_scaling: Option<QueryScaling>,
    /// The context that YaRN has stretched it over, or 0.
    pub stretched_context: usize,
    theta: f64,
}

/// Ministral 3 multiplies a query by `1 + beta * ln(1 + position / period)`, where the quotient is rounded down.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct QueryScaling {
    pub beta: f64,
    pub period: usize,
}

/// YaRN leaves the pairs that turn at least `beta_fast` times in the original context, divides the frequencies of those
/// that turn at most `beta_slow` times by `factor`, and interpolates between the two.
pub struct Yarn {
    pub factor: f64,
    pub original_context: f64,
    pub beta_fast: f64,
    pub beta_slow: f64,
    /// Whether those bounds are rounded outwards to whole pairs.
    pub truncates: bool,
}

impl Yarn {
    /// The usual attention factor is this with an `mscale` of 1.
    pub fn magnitude(&self, mscale: f64) -> f64 {
        1.0 + 0.1 * mscale * self.factor.max(1.0).ln()
    }
}

impl Rope {
    /// It rotates `dim` features, with no scaling.
    pub fn new(theta: f64, dim: usize, pairs: Pairs) -> anyhow::Result<Rope> {
        ensure!((2..=4096).contains(&dim) && dim.is_multiple_of(2), "its RoPE turns {dim} features of a head");
        ensure!(theta > 0.0, "its RoPE has the base {theta}");
        let inv_freq = (0..dim / 2).map(|pair| theta.powf(-2.0 * pair as f64 / dim as f64)).collect();
        Ok(Rope { inv_freq, pairs, attention_factor: 1.0, query_scaling: None, stretched_context: 0, theta })
    }

    pub fn dim(&self) -> usize {
        2 * self.inv_freq.len()
    }

    /// Multiplies each frequency by what `factor` makes of its pair's number and of itself.
    pub fn scale(&mut self, factor: impl Fn(usize, f64) -> f64) {
        self.inv_freq.iter_mut().enumerate().for_each(|(pair, frequency)| *frequency *= factor(pair, *frequency));
    }

    pub fn scale_by_yarn(&mut self, yarn: &Yarn) {
        self.stretched_context = (yarn.factor * yarn.original_context) as usize;
        let dim = self.dim() as f64;
        let pair_with = |turns: f64| dim * (yarn.original_context / (turns * TAU)).ln() / (2.0 * self.theta.ln());
        let mut low = pair_with(yarn.beta_fast);
        let mut high = pair_with(yarn.beta_slow);
        if yarn.truncates {
            low = low.floor();
            high = high.ceil();
        }
        let low = low.max(0.0);
        let high = high.min(dim - 1.0);
        let width = if high == low { 0.001 } else { high - low };
        self.scale(|pair, _| {
            let ramp = ((pair as f64 - low) / width).clamp(0.0, 1.0);
            1.0 - ramp + ramp / yarn.factor
        });
    }
}

/// One RoPE's cosines and sines on one device, for as many positions as any sequence has reached.
pub struct RotaryEmbedding {
    rope: Rope,
    device: Device,
    table: Mutex<Option<Rotation>>,
}

/// What RoPE does at some consecutive positions.
#[derive(Clone)]
pub struct Rotation {
    /// `[positions, dim / 2]`, as is `sin`.
    cos: Tensor,
    sin: Tensor,
    /// `[positions, 1]`.
    query_scales: Option<Tensor>,
    pairs: Pairs,
}

impl RotaryEmbedding {
    pub fn new(rope: &Rope, device: &Device) -> RotaryEmbedding {
        RotaryEmbedding { rope: rope.clone(), device: device.clone(), table: Mutex::new(None) }
    }

    pub fn serves(&self, rope: &Rope, device: &Device) -> bool {
        self.rope == *rope && self.device == *device
    }

    /// The rotation of `len` positions from `start` on.
    pub fn at(&self, start: usize, len: usize) -> Result<Rotation> {
        let mut table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        let table = match &mut *table {
            Some(table) if table.cos.shape()[0] >= start + len => table,
            short => short.insert(self.tabulate((start + len).next_power_of_two().max(FIRST_POSITIONS))?),
        };
        let part = |whole: &Tensor| whole.narrow(0, start, len);
        let query_scales = table.query_scales.as_ref().map(part).transpose()?;
        Ok(Rotation { cos: part(&table.cos)?, sin: part(&table.sin)?, query_scales, pairs: table.pairs })
    }

    /// The angles are computed on the host in f64, which a device may lack.
    fn tabulate(&self, positions: usize) -> Result<Rotation> {
        let Rope { inv_freq, attention_factor, pairs, .. } = &self.rope;
        let host = Device::cpu();
        let positions = Tensor::arange(0, positions, 1, DType::F64, &host)?.unsqueeze(1)?;
        let angles = positions.try_mul(Tensor::from_slice(inv_freq, [inv_freq.len()], &host)?)?;
        let upload = |table: Tensor| table.to_dtype(DType::F32)?.to_device(&self.device);
        let scales = |QueryScaling { beta, period }| upload((&positions / period).floor().log1p() * beta + 1.0);
        Ok(Rotation {
            cos: upload(angles.cos() * *attention_factor)?,
            sin: upload(angles.sin() * *attention_factor)?,
            query_scales: self.rope.query_scaling.map(scales).transpose()?,
            pairs: *pairs,
        })
    }
}

impl Rotation {
    /// Rotates `[heads, positions, head_dim]`.
    pub fn of_keys(&self, x: &Tensor) -> Result<Tensor> {
        let dim = 2 * self.cos.shape()[1];
        let rotated = x.narrow(2, 0, dim)?.rope(&self.cos, &self.sin, self.pairs)?;
        match x.shape()[2] - dim {
            0 => Ok(rotated),
            rest => Tensor::cat(&[rotated, x.narrow(2, dim, rest)?], 2),
        }
    }

    pub fn of_queries(&self, x: &Tensor) -> Result<Tensor> {
        let rotated = self.of_keys(x)?;
        match &self.query_scales {
            Some(scales) => rotated.try_mul(scales),
            None => Ok(rotated),
        }
    }
}
