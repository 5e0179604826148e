//! The feed-forward part of a layer: a gated MLP, a mixture of experts, or both.

use anyhow::ensure;
use cltensor::{DType, Order, Result, Routing, Tensor, Weight};

use super::architecture::{ExpertsConfig, Family};
use super::linear::{Linear, narrowed};
use super::loader::{Loader, RmsNorm};

pub type Activation = fn(&Tensor) -> Tensor;

pub fn activation(family: Family) -> Activation {
    if family.is_gemma() { Tensor::gelu_tanh } else { Tensor::silu }
}

/// SwiGLU, or in Gemma GeGLU.
pub struct Mlp {
    gate_proj: Linear,
    up_proj: Linear,
    down_proj: Linear,
    act_fn: Activation,
}

impl Mlp {
    pub fn load(loader: &Loader<'_>, name: &str) -> anyhow::Result<Mlp> {
        Ok(Mlp {
            gate_proj: loader.linear(&format!("{name}.gate_proj"))?,
            up_proj: loader.linear(&format!("{name}.up_proj"))?,
            down_proj: loader.linear(&format!("{name}.down_proj"))?,
            act_fn: activation(loader.architecture.family),
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = narrowed(x, self.gate_proj.prefill_dtype)?;
        let gate = (self.act_fn)(&self.gate_proj.forward_narrow(&x)?);
        self.down_proj.forward(&gate.try_mul(self.up_proj.forward_narrow(&x)?)?)
    }
}

/// Picks each token's experts. It computes in f32, since a rounded score would pick others.
struct Router {
    proj: Linear,
    config: ExpertsConfig,
}

impl Router {
    /// The weights of each token's experts, and their numbers. Both are `[seq_len, top_k]`.
    fn forward(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        let ExpertsConfig { top_k, norm_topk_prob, .. } = self.config;
        let logits = self.proj.forward(x)?;
        if !norm_topk_prob {
            return logits.softmax(1)?.topk(top_k, 1, Order::Descending);
        }
        let (top_logits, chosen) = logits.topk(top_k, 1, Order::Descending)?;
        Ok((top_logits.softmax(1)?, chosen))
    }
}

/// An [`Mlp`] for each expert. Each weight is `[experts, outputs, inputs]`.
struct Experts {
    /// `gate_proj` and `up_proj`, or one weight with the rows of both.
    gate_up_proj: Vec<Weight>,
    down_proj: Weight,
    act_fn: Activation,
    prefill_dtype: DType,
}

impl Experts {
    fn load(loader: &Loader<'_>, name: &str, config: ExpertsConfig) -> anyhow::Result<Experts> {
        let load = |part: &&str| {
            let weight = loader.weight(&format!("{name}.{part}"))?;
            let count = config.num_experts;
            let shape = weight.shape();
            ensure!(
                shape.len() == 3 && shape[0] == count,
                "its {name}.{part} is {shape:?}, but it has {count} experts"
            );
            Ok(weight)
        };
        let is_joined = loader.has(&format!("{name}.gate_up_proj"));
        let parts: &[&str] = if is_joined { &["gate_up_proj"] } else { &["gate_proj", "up_proj"] };
        let down_proj = load(&"down_proj")?;
        Ok(Experts {
            gate_up_proj: parts.iter().map(load).collect::<anyhow::Result<_>>()?,
            act_fn: activation(loader.architecture.family),
            prefill_dtype: loader.prefill_dtype(&down_proj),
            down_proj,
        })
    }

    fn forward(&self, x: &Tensor, chosen: &Tensor, weights: &Tensor) -> Result<Tensor> {
        let routing = Routing::new(chosen, self.down_proj.shape()[0])?;
        let rows = routing.dispatch(&narrowed(x, self.prefill_dtype)?)?;
        let first = rows.expert_linear(&self.gate_up_proj[0], &routing)?;
        let hidden = match self.gate_up_proj.get(1) {
            Some(up_proj) => (self.act_fn)(&first).try_mul(rows.expert_linear(up_proj, &routing)?)?,
            None => {
                let size = first.size(1)? / 2;
                (self.act_fn)(&first.narrow(1, 0, size)?).try_mul(first.narrow(1, size, size)?)?
            }
        };
        drop(first);
        routing.combine(&hidden.expert_linear(&self.down_proj, &routing)?, weights)
    }
}

/// The mixture of Qwen3-MoE and Qwen3.5.
pub struct SparseMoeBlock {
    gate: Router,
    experts: Experts,
    /// In Qwen3.5, every token also takes this expert. The layer gives its weight.
    shared_expert: Option<(Mlp, Linear)>,
}

impl SparseMoeBlock {
    pub fn load(loader: &Loader<'_>, name: &str, config: ExpertsConfig) -> anyhow::Result<SparseMoeBlock> {
        let shared_expert = || {
            let gate =
                loader.checkpoint.tensor(&format!("{name}.shared_expert_gate.weight"))?.flatten().unsqueeze(0)?;
            let gate = Linear { weight: gate.to_device(loader.device)?.into(), bias: None, prefill_dtype: DType::F32 };
            anyhow::Ok((Mlp::load(loader, &format!("{name}.shared_expert"))?, gate))
        };
        Ok(SparseMoeBlock {
            gate: Router { proj: loader.exact_linear(&format!("{name}.gate"))?, config },
            experts: Experts::load(loader, &format!("{name}.experts"), config)?,
            shared_expert: (loader.architecture.family == Family::Qwen3_5).then(shared_expert).transpose()?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (weights, chosen) = self.gate.forward(x)?;
        let output = self.experts.forward(x, &chosen, &weights)?;
        let Some((shared_expert, gate)) = &self.shared_expert else { return Ok(output) };
        output.try_add(gate.forward(x)?.sigmoid().try_mul(shared_expert.forward(x)?)?)
    }
}

/// The mixture of Gemma 4, which runs beside the layer's MLP. Each of the two has norms of its own.
pub struct ParallelMoeBlock {
    mlp: Mlp,
    post_feedforward_layernorm_1: RmsNorm,
    /// Its weight is the router's `scale / sqrt(hidden_size)`.
    router_norm: RmsNorm,
    router: Router,
    per_expert_scale: Tensor,
    pre_feedforward_layernorm_2: RmsNorm,
    experts: Experts,
    post_feedforward_layernorm_2: RmsNorm,
}

impl ParallelMoeBlock {
    /// `name` is that of the layer.
    pub fn load(loader: &Loader<'_>, name: &str, config: ExpertsConfig) -> anyhow::Result<ParallelMoeBlock> {
        let root_size = (loader.architecture.hidden_size as f64).sqrt();
        let scale = loader.checkpoint.tensor(&format!("{name}.router.scale"))? / root_size;
        Ok(ParallelMoeBlock {
            mlp: Mlp::load(loader, &format!("{name}.mlp"))?,
            post_feedforward_layernorm_1: loader.rms_norm(&format!("{name}.post_feedforward_layernorm_1"))?,
            router_norm: RmsNorm { weight: Some(scale.to_device(loader.device)?), ..loader.unscaled_rms_norm() },
            router: Router { proj: loader.exact_linear(&format!("{name}.router.proj"))?, config },
            per_expert_scale: loader.tensor(&format!("{name}.router.per_expert_scale"))?,
            pre_feedforward_layernorm_2: loader.rms_norm(&format!("{name}.pre_feedforward_layernorm_2"))?,
            experts: Experts::load(loader, &format!("{name}.experts"), config)?,
            post_feedforward_layernorm_2: loader.rms_norm(&format!("{name}.post_feedforward_layernorm_2"))?,
        })
    }

    /// `x` is `residual` after the layer's own norm.
    pub fn forward(&self, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        let dense = self.post_feedforward_layernorm_1.forward(&self.mlp.forward(x)?)?;
        let (weights, chosen) = self.router.forward(&self.router_norm.forward(residual)?)?;
        let scales = self.per_expert_scale.index_select(0, &chosen.flatten())?.reshape(chosen.shape())?;
        let input = self.pre_feedforward_layernorm_2.forward(residual)?;
        let sparse = self.experts.forward(&input, &chosen, &weights.try_mul(scales)?)?;
        dense.try_add(self.post_feedforward_layernorm_2.forward(&sparse)?)
    }
}
