//! What passes information between positions: attention, or a Gated DeltaNet.

use cltensor::nn::KvCache;
use cltensor::{Attention, DType, Pairs, Result, Tensor, Weight};

use super::{MakeWeight, Sizes, floats};

pub enum Mixer {
    Attention(Box<SelfAttention>),
    DeltaNet(Box<DeltaNet>),
}

impl Mixer {
    pub fn bytes(&self) -> usize {
        match self {
            Mixer::Attention(attention) => attention.qkv.bytes() + attention.out.bytes(),
            Mixer::DeltaNet(delta_net) => delta_net.qkv_z.bytes() + delta_net.out.bytes(),
        }
    }
}

pub struct SelfAttention {
    sizes: Sizes,
    /// The projections to queries, keys and values, as one matrix.
    qkv: Weight,
    out: Weight,
    cache: KvCache,
}

impl SelfAttention {
    pub fn new(sizes: Sizes, make_weight: MakeWeight<'_>) -> Result<SelfAttention> {
        let Sizes { width, heads, kv_heads, head_dim, prompt, .. } = sizes;
        Ok(SelfAttention {
            sizes,
            qkv: make_weight(&[(heads + 2 * kv_heads) * head_dim, width])?,
            out: make_weight(&[width, heads * head_dim])?,
            cache: KvCache::with_capacity(prompt + 1),
        })
    }

    pub fn forward(&mut self, x: Tensor, start: usize, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let Sizes { heads, kv_heads, head_dim, .. } = self.sizes;
        let tokens = x.size(0)?;
        let qkv = x.linear(&self.qkv, None)?.reshape([tokens, heads + 2 * kv_heads, head_dim])?.transpose(0, 1)?;
        drop(x);
        let queries = qkv.narrow(0, 0, heads)?.rope(cos, sin, Pairs::Halves)?;
        let new_keys = qkv.narrow(0, heads, kv_heads)?.rope(cos, sin, Pairs::Halves)?;
        let new_values = qkv.narrow(0, heads + kv_heads, kv_heads)?;
        self.cache.truncate(start);
        let (keys, values) = self.cache.append(&new_keys, &new_values)?;
        let options = Attention::default().causal(start);
        let attended = queries.scaled_dot_product_attention(&keys, &values, options)?.transpose(0, 1)?;
        attended.reshape([tokens, heads * head_dim])?.linear(&self.out, None)
    }
}

const HEAD_DIM: usize = 128;
const TAPS: usize = 4;

/// It has half as many key heads as value heads.
pub struct DeltaNet {
    heads: usize,
    /// The projections to queries, keys, values and the output's gates, as one matrix.
    qkv_z: Weight,
    /// Those to each head's beta and decay.
    b_a: Tensor,
    filters: Tensor,
    out: Weight,
    /// The convolution's last inputs, and the recurrent state.
    state: Option<(Tensor, Tensor)>,
}

impl DeltaNet {
    pub fn new(heads: usize, width: usize, make_weight: MakeWeight<'_>) -> Result<DeltaNet> {
        let qkv_z = make_weight(&[3 * heads * HEAD_DIM, width])?;
        Ok(DeltaNet {
            heads,
            b_a: floats(&[2 * heads, width], 0.02, qkv_z.device())?,
            filters: floats(&[TAPS, 2 * heads * HEAD_DIM], 0.5, qkv_z.device())?,
            qkv_z,
            out: make_weight(&[width, heads * HEAD_DIM])?,
            state: None,
        })
    }

    /// Any `start` but 0 continues from the last call.
    pub fn forward(&mut self, x: Tensor, start: usize) -> Result<Tensor> {
        let heads = self.heads;
        let channels = 2 * heads * HEAD_DIM;
        let tokens = x.size(0)?;
        let (earlier, state) = self.state.take().filter(|_| start > 0).unzip();
        let projected = x.linear(&self.qkv_z, None)?;
        let b_a = x.to_dtype(DType::F32)?.linear(&self.b_a, None)?.t();

        let earlier = earlier.unwrap_or(Tensor::zeros([TAPS - 1, channels], x.dtype(), x.device())?);
        let inputs = Tensor::cat(&[earlier, projected.narrow(1, 0, channels)?], 0)?;
        let term = |tap: usize| inputs.narrow(0, tap, tokens)?.try_mul(self.filters.select(0, tap)?);
        let mixed = (1..TAPS).try_fold(term(0)?, |sum, tap| sum.try_add(term(tap)?))?.silu();
        let mixed = mixed.reshape([tokens, 2 * heads, HEAD_DIM])?;
        mixed.eval()?;

        let unit = (mixed.narrow(1, 0, heads)?.rms_norm(None, 1e-8)? / (HEAD_DIM as f64).sqrt()).transpose(0, 1)?;
        let (output, state) = unit.narrow(0, 0, heads / 2)?.gated_delta_rule(
            &unit.narrow(0, heads / 2, heads / 2)?,
            &mixed.narrow(1, heads, heads)?.transpose(0, 1)?,
            &-b_a.narrow(0, heads, heads)?.softplus(),
            &b_a.narrow(0, 0, heads)?.sigmoid(),
            state.as_ref(),
        )?;
        self.state = Some((inputs.narrow(0, tokens, TAPS - 1)?, state));
        let output = output.transpose(0, 1)?.rms_norm(None, 1e-5)?.reshape([tokens, heads * HEAD_DIM])?;
        let gated = output * projected.narrow(1, channels, heads * HEAD_DIM)?.silu();
        gated.to_dtype(x.dtype())?.linear(&self.out, None)
    }
}
