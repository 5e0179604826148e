//! Multi-head attention, with its projections.

use super::{KvCache, Linear, constant, uniform_within};
use crate::error::bail;
use crate::{Attention, Device, Result, Rng, Tensor, parameters};

/// PyTorch's `MultiheadAttention`, with `batch_first=True`.
///
/// A bool mask is true where a query attends to a key, as in [`Attention::mask`]. In PyTorch's layer it is the other
/// way round. PyTorch's `dropout` is [`Attention::dropout`], among the options of each call.
///
/// ```
/// use cltensor::{Attention, DType, Device, Rng, nn};
///
/// let mut rng = Rng::new(1);
/// let device = Device::cpu();
/// let layer = nn::MultiheadAttention::new(32, 4, &mut rng, &device)?;
/// let x = rng.normal([2, 10, 32], DType::F32, &device)?;
/// assert_eq!(layer.forward(&x, &x, &x, Attention::default().causal(0))?.shape(), [2, 10, 32]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct MultiheadAttention {
    /// `[3 * width, width]`: the projections of the queries, the keys and the values.
    pub in_proj_weight: Tensor,
    /// `[3 * width]`.
    pub in_proj_bias: Option<Tensor>,
    /// The projection of the result.
    pub out_proj: Linear,
    /// The number of heads. It divides the width.
    pub heads: usize,
}
parameters!(MultiheadAttention { in_proj_weight, in_proj_bias, out_proj; heads });

impl MultiheadAttention {
    /// The input projection is Xavier uniform, within `sqrt(1.5 / width)` of zero. The output projection is initialised
    /// as a [`Linear`]. All biases are 0.
    pub fn new(width: usize, heads: usize, rng: &mut Rng, device: &Device) -> Result<MultiheadAttention> {
        check_heads("MultiheadAttention::new", width, heads)?;
        let bound = (1.5 / width.max(1) as f64).sqrt();
        let rows = width.saturating_mul(3);
        let zeros = |count: usize| constant(0, &[count], device).map(Some);
        Ok(MultiheadAttention {
            in_proj_weight: uniform_within(bound, &[rows, width], rng, device)?,
            in_proj_bias: zeros(rows)?,
            out_proj: Linear { bias: zeros(width)?, ..Linear::new(width, width, rng, device)? },
            heads,
        })
    }

    /// PyTorch's `bias=False`.
    #[must_use]
    pub fn without_bias(self) -> MultiheadAttention {
        MultiheadAttention { in_proj_bias: None, out_proj: self.out_proj.without_bias(), ..self }
    }

    /// Attention with its four projections. The inputs are `[.., positions, width]`, and the result has the shape of
    /// the queries.
    pub fn forward(&self, queries: &Tensor, keys: &Tensor, values: &Tensor, options: Attention) -> Result<Tensor> {
        self.attend(&self.project(queries, 0)?, &self.project(keys, 1)?, &self.project(values, 2)?, options)
    }

    /// Causal self-attention with a KV cache. The keys and values of `x` are appended to the cache, and its queries
    /// attend to all of it.
    pub fn forward_cached(&self, x: &Tensor, cache: &mut KvCache) -> Result<Tensor> {
        let queries = self.project(x, 0)?;
        let cached = cache.len();
        let (keys, values) = cache.append(&self.project(x, 1)?, &self.project(x, 2)?)?;
        self.attend(&queries, &keys, &values, Attention::default().causal(cached))
            .inspect_err(|_| cache.truncate(cached))
    }

    /// The queries (0), keys (1) or values (2) of `x`, as `[.., heads, positions, head_dim]`.
    fn project(&self, x: &Tensor, which: usize) -> Result<Tensor> {
        let op = "MultiheadAttention";
        let width = self.in_proj_weight.size(0)? / 3;
        check_heads(op, width, self.heads)?;
        if x.ndim() < 2 {
            bail!(Shape, op, "needs [.., positions, width], but the shape is {:?}", x.shape());
        }
        let part = |all: &Tensor| all.narrow(0, which * width, width);
        let weight = part(&self.in_proj_weight)?;
        let bias = self.in_proj_bias.as_ref().map(part).transpose()?;
        let split_heads = [&x.shape()[..x.ndim() - 1], &[self.heads, width / self.heads]].concat();
        x.linear(weight, bias.as_ref())?.reshape(split_heads)?.transpose(-2, -3)
    }

    /// Attends, merges the heads, and applies the output projection.
    fn attend(&self, queries: &Tensor, keys: &Tensor, values: &Tensor, options: Attention) -> Result<Tensor> {
        let attended = queries.scaled_dot_product_attention(keys, values, options)?.transpose(-2, -3)?;
        let (front, heads) = attended.shape().split_at(attended.ndim() - 2);
        self.out_proj.forward(&attended.reshape([front, &[heads[0] * heads[1]]].concat())?)
    }
}

fn check_heads(op: &'static str, width: usize, heads: usize) -> Result<()> {
    if heads == 0 || !width.is_multiple_of(heads) {
        bail!(Shape, op, "{heads} heads do not divide the width {width}");
    }
    Ok(())
}
