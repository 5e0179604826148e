//! Gated DeltaNet, the linear attention of Qwen3.5. The names are those of transformers' `modeling_qwen3_5.py`.

use anyhow::ensure;
use cltensor::{DType, Result, Tensor};

use super::architecture::DeltaNetConfig;
use super::linear::{FusedLinear, Linear};
use super::loader::{Loader, RmsNorm};
use crate::language::cache::RecurrentState;

/// What is added to the squared length of a query or a key, before that is scaled to 1.
const L2_NORM_EPS: f64 = 1e-6;

pub struct GatedDeltaNet {
    config: DeltaNetConfig,
    /// `in_proj_qkv`, `in_proj_z`, `in_proj_b` and `in_proj_a`.
    in_proj: FusedLinear,
    /// `[taps, channels]`: a causal convolution of each channel of the queries, keys and values.
    conv1d: Tensor,
    /// An RMS norm whose weight makes it an L2 norm.
    l2_norm: RmsNorm,
    /// `-exp(A_log)`.
    a: Tensor,
    dt_bias: Tensor,
    norm: RmsNorm,
    out_proj: Linear,
}

impl GatedDeltaNet {
    pub fn load(loader: &Loader<'_>, name: &str, config: DeltaNetConfig) -> anyhow::Result<GatedDeltaNet> {
        let DeltaNetConfig { num_k_heads, num_v_heads, head_k_dim, head_v_dim, .. } = config;
        let value_dim = num_v_heads * head_v_dim;
        let conv_dim = 2 * num_k_heads * head_k_dim + value_dim;
        let projections = [
            ("in_proj_qkv", conv_dim),
            ("in_proj_z", value_dim),
            ("in_proj_b", num_v_heads),
            ("in_proj_a", num_v_heads),
        ];
        let in_proj = FusedLinear::load(loader, name, &projections, &[("in_proj_qkv_z", 2), ("in_proj_b_a", 2)])?;

        let on_host = |part: &str| loader.checkpoint.tensor(&format!("{name}.{part}"));
        let filters = on_host("conv1d.weight")?;
        let (&[channels, taps] | &[channels, 1, taps]) = filters.shape() else {
            anyhow::bail!("its {name}.conv1d has the shape {:?}", filters.shape())
        };
        ensure!(channels == conv_dim && taps > 0, "its {name}.conv1d has the shape {:?}", filters.shape());
        let unit_length = Tensor::full([head_k_dim], (head_k_dim as f64).sqrt().recip(), DType::F32, filters.device())?;
        Ok(GatedDeltaNet {
            config,
            in_proj,
            conv1d: filters.reshape([channels, taps])?.t().contiguous().to_device(loader.device)?,
            l2_norm: RmsNorm {
                weight: Some(unit_length.contiguous().to_device(loader.device)?),
                eps: L2_NORM_EPS / head_k_dim as f64,
            },
            a: (-on_host("A_log")?.exp()).to_device(loader.device)?,
            dt_bias: loader.tensor(&format!("{name}.dt_bias"))?,
            norm: loader.rms_norm(&format!("{name}.norm"))?,
            out_proj: loader.linear(&format!("{name}.out_proj"))?,
        })
    }

    /// `x` and the result are `[seq_len, hidden_size]`. An error leaves the state as it was.
    pub fn forward(&self, x: &Tensor, state: &mut Option<RecurrentState>) -> Result<Tensor> {
        let DeltaNetConfig { num_k_heads, num_v_heads, head_k_dim, head_v_dim, has_tiled_heads } = self.config;
        let seq_len = x.size(0)?;
        let [mixed_qkv, z, b, a] = <[Tensor; 4]>::try_from(self.in_proj.forward(x)?).expect("it has four layers");
        let (mixed_qkv, conv_state) = self.convolve(&mixed_qkv, state.as_ref().map(|state| &state.conv))?;

        let key_dim = num_k_heads * head_k_dim;
        let queries_and_keys = mixed_qkv.narrow(1, 0, 2 * key_dim)?.reshape([seq_len, 2, num_k_heads, head_k_dim])?;
        let queries_and_keys = self.l2_norm.forward(&queries_and_keys)?.permute([1, 2, 0, 3])?;
        let beta = b.sigmoid();
        let g = a.try_add(&self.dt_bias)?.softplus().try_mul(&self.a)?;

        // Tiled heads are a batch, in which each run of `num_k_heads` value heads takes all the key heads.
        let heads = if has_tiled_heads { num_k_heads } else { num_v_heads };
        let by_head =
            |x: &Tensor, width| x.reshape([seq_len, num_v_heads / heads, heads, width])?.permute([1, 2, 0, 3]);
        let (output, recurrent_state) = queries_and_keys.select(0, 0)?.gated_delta_rule(
            &queries_and_keys.select(0, 1)?,
            &by_head(&mixed_qkv.narrow(1, 2 * key_dim, num_v_heads * head_v_dim)?, head_v_dim)?,
            &by_head(&g, 1)?.squeeze(3)?,
            &by_head(&beta, 1)?.squeeze(3)?,
            state.as_ref().map(|state| &state.recurrent),
        )?;

        let output = self.norm.forward(&output.permute([2, 0, 1, 3])?)?;
        let output = self.out_proj.forward(&output.reshape(z.shape())?.try_mul(z.silu())?)?;
        let len = state.as_ref().map_or(0, |state| state.len) + seq_len;
        *state = Some(RecurrentState { conv: conv_state, recurrent: recurrent_state, len });
        Ok(output)
    }

    /// The convolution and its SiLU. `earlier` is the inputs just before these. Also gives those for the next call.
    fn convolve(&self, x: &Tensor, earlier: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
        let [taps, channels] = self.conv1d.dims()?;
        let seq_len = x.size(0)?;
        let zeros = Tensor::zeros([taps - 1, channels], DType::F32, x.device())?;
        let inputs = Tensor::cat(&[earlier.unwrap_or(&zeros), x], 0)?;
        let term = |tap: usize| inputs.narrow(0, tap, seq_len)?.try_mul(self.conv1d.select(0, tap)?);
        let output = (1..taps).try_fold(term(0)?, |sum, tap| sum.try_add(term(tap)?))?.silu();
        output.eval()?;
        // A view would keep all of a prompt's inputs alive.
        let last = inputs.narrow(0, seq_len, taps - 1)?;
        let last = if seq_len > taps { last.copy() } else { last };
        last.eval()?;
        Ok((output, last))
    }
}
