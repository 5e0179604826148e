//! Batch, layer, RMS, group and instance norms, and their rarer relatives.

use anyhow::{Result, ensure};
use cltensor::{Edge, Tensor, keep};

use super::arguments::{along, axes, axis, rounded_once, widened};
use super::{Operator, op, with_outputs};
use crate::element::ElementType;
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &[
    with_outputs("BatchNormalization", batch_norm),
    op("GroupNormalization", group_norm),
    op("InstanceNormalization", instance_norm),
    with_outputs("LayerNormalization", layer_norm),
    op("LpNormalization", lp_norm),
    op("LRN", local_response_norm).superlinear(),
    op("MeanVarianceNormalization", mean_variance_norm),
    op("RMSNormalization", rms_norm),
    // ONNX Runtime's optimiser writes this one into the default domain.
    with_outputs("SimplifiedLayerNormalization", simplified_layer_norm),
];

fn epsilon(call: &Call<'_>) -> Result<f64> {
    call.float("epsilon", 1e-5)
}

fn batch_norm(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let given = call.input(0)?;
    let [scale, bias, mean, variance] = [call.input(1)?, call.input(2)?, call.input(3)?, call.input(4)?];
    // A vector is a batch with one channel. Before opset 9, each position may have statistics of its own.
    let x = match *given.shape() {
        [batch] => given.reshape([batch, 1])?,
        [batch, ..] if !call.flag("spatial", true)? => given.reshape([batch, mean.numel()])?,
        _ => given.clone(),
    };
    let [scale, bias] = [scale.flatten(), bias.flatten()];
    let normalize = |mean: &Tensor, variance: &Tensor| -> Result<Tensor> {
        let y = x.batch_norm(&mean.flatten(), &variance.flatten(), Some(&scale), Some(&bias), epsilon(call)?)?;
        Ok(y.reshape(given.shape())?)
    };
    let is_training = if call.opset() < 14 { call.node.outputs.len() > 1 } else { call.flag("training_mode", false)? };
    if !is_training {
        return Ok(vec![normalize(mean, variance)?]);
    }

    let others: Vec<usize> = (0..x.ndim()).filter(|&axis| axis != 1).collect();
    let batch_mean = widened(&x)?.mean(&others[..])?;
    let batch_variance = widened(&x)?.var(others, 0)?;
    let momentum = call.float("momentum", 0.9)?;
    let running = |old: &Tensor, new: &Tensor| -> Result<Tensor> {
        rounded_once(old, |old| {
            Ok(old.try_mul(momentum)?.try_add(new.reshape(old.shape())?.try_mul(1.0 - momentum)?)?)
        })
    };
    let y = normalize(&batch_mean, &batch_variance)?;
    Ok(vec![y, running(mean, &batch_mean)?, running(variance, &batch_variance)?, batch_mean, batch_variance])
}

fn group_norm(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let groups = call.count("num_groups")?;
    let channels = x.size(1)?;
    // Before opset 21, the scale and the bias have one value for each group.
    let per_channel = |index: usize| -> Result<Tensor> {
        let vector = call.input(index)?;
        Ok(if vector.numel() == groups { vector.repeat_interleave(channels / groups, 0)? } else { vector.clone() })
    };
    Ok(x.group_norm(groups, Some(&per_channel(1)?), Some(&per_channel(2)?), epsilon(call)?)?)
}

fn instance_norm(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let spatial: Vec<usize> = (2..x.ndim()).collect();
    let scale = along(call.input(1)?, 1, x.ndim())?;
    let bias = along(call.input(2)?, 1, x.ndim())?;
    let norm = Norm { axes: &spatial, is_centred: true, epsilon: epsilon(call)? };
    rounded_once(x, |x| norm.apply(&x, Some(&scale), Some(&bias)))
}

/// Layer norm, or without the centring RMS norm, over any axes.
pub(super) struct Norm<'a> {
    pub axes: &'a [usize],
    pub is_centred: bool,
    pub epsilon: f64,
}

impl Norm<'_> {
    /// The scale and the bias broadcast against `x`. They join its kernel where they are vectors along the axes.
    pub fn apply(&self, x: &Tensor, scale: Option<&Tensor>, bias: Option<&Tensor>) -> Result<Tensor> {
        let first = x.ndim() - self.axes.len();
        let (outer, inner) = x.shape().split_at(first);
        let len: usize = inner.iter().product();
        let is_trailing = self.axes.iter().all(|&axis| axis >= first);
        if !is_trailing && [scale, bias].into_iter().flatten().all(|operand| operand.ndim() <= x.ndim()) {
            return self.apply_transposed(x, scale, bias);
        }
        let is_vector = |operand: &&Tensor| {
            is_trailing && operand.ndim() <= x.ndim() && operand.numel() == len && operand.shape().ends_with(inner)
        };
        let fused_scale = scale.filter(is_vector);
        let fused_bias = bias.filter(is_vector).filter(|_| self.is_centred && fused_scale.is_some() == scale.is_some());

        let mut y = if is_trailing && x.numel() > 0 {
            let rows = if inner.len() == 1 { x } else { &x.reshape([outer, &[len]].concat())? };
            let weight = fused_scale.map(Tensor::flatten);
            let normalized = match self.is_centred {
                true => rows.layer_norm(weight.as_ref(), fused_bias.map(Tensor::flatten).as_ref(), self.epsilon)?,
                false => rows.rms_norm(weight.as_ref(), self.epsilon)?,
            };
            normalized.reshape(x.shape())?
        } else {
            let (mean, inverse_deviation) = self.statistics(x)?;
            rounded_once(x, |x| Ok(x.try_sub(mean)?.try_mul(inverse_deviation)?))?
        };
        if let (Some(scale), None) = (scale, fused_scale) {
            y = y.try_mul(scale)?;
        }
        if let (Some(bias), None) = (bias, fused_bias) {
            y = y.try_add(bias)?;
        }
        Ok(y)
    }

    /// Moves the axes last, where the kernel wants them. The result is a view that moves them back.
    fn apply_transposed(&self, x: &Tensor, scale: Option<&Tensor>, bias: Option<&Tensor>) -> Result<Tensor> {
        let rank = x.ndim();
        let mut order: Vec<usize> = (0..rank).collect();
        order.sort_by_key(|axis| self.axes.contains(axis));
        let mut inverse: Vec<usize> = (0..rank).collect();
        inverse.sort_by_key(|&axis| order[axis]);
        let moved = |operand: &Tensor| {
            let shape = [&vec![1; rank - operand.ndim()], operand.shape()].concat();
            operand.reshape(shape)?.permute(&order[..])
        };
        let trailing: Vec<usize> = (rank - self.axes.len()..rank).collect();
        let scale = scale.map(moved).transpose()?;
        let bias = bias.map(moved).transpose()?;
        let y = Norm { axes: &trailing, ..*self }.apply(&moved(x)?, scale.as_ref(), bias.as_ref())?;
        Ok(y.permute(inverse)?)
    }

    /// The mean that is subtracted, and the factor that follows. They are f32 or f64, and keep the reduced axes.
    pub fn statistics(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        let x = widened(x)?;
        let (mean, mean_square) = match self.is_centred {
            true => (x.mean(keep(self.axes))?, x.var(keep(self.axes), 0)?),
            false => (Tensor::zeros([], x.dtype(), x.device())?, x.square().mean(keep(self.axes))?),
        };
        Ok((mean, mean_square.try_add(self.epsilon)?.rsqrt()))
    }
}

/// `axis` and all the axes after it.
fn trailing_axes(call: &Call<'_>, x: &Tensor) -> Result<Vec<usize>> {
    Ok((axis(call.int("axis", -1)?, x.ndim())?..x.ndim()).collect())
}

fn layer_norm(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let norm = Norm { axes: &trailing_axes(call, x)?, is_centred: true, epsilon: epsilon(call)? };
    let mut outputs = vec![norm.apply(x, call.optional(1)?, call.optional(2)?)?.to_dtype(x.dtype())?];
    if call.wants(1) || call.wants(2) {
        let stash_type = ElementType(call.int("stash_type", ElementType::FLOAT.0)?).dtype()?;
        let (mean, inverse_deviation) = norm.statistics(x)?;
        outputs.extend([mean.to_dtype(stash_type)?, inverse_deviation.to_dtype(stash_type)?]);
    }
    Ok(outputs)
}

/// The result has the dtype of the scale.
fn rms_norm(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let scale = call.input(1)?;
    let norm = Norm { axes: &trailing_axes(call, x)?, is_centred: false, epsilon: epsilon(call)? };
    Ok(norm.apply(x, Some(scale), None)?.to_dtype(scale.dtype())?)
}

fn simplified_layer_norm(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let mut outputs = vec![rms_norm(call)?];
    if call.wants(1) {
        let x = call.input(0)?;
        outputs
            .push(Norm { axes: &trailing_axes(call, x)?, is_centred: false, epsilon: epsilon(call)? }.statistics(x)?.1);
    }
    Ok(outputs)
}

/// Zeros stay zeros.
fn lp_norm(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let axis = axis(call.int("axis", -1)?, x.ndim())?;
    let p = call.int("p", 2)?;
    ensure!(p == 1 || p == 2, "p must be 1 or 2, not {p}");
    rounded_once(x, |x| {
        let length = x.norm(keep(axis), p as f64)?;
        Ok(x.try_div(length.eq(0)?.where_cond(1, &length)?)?)
    })
}

fn local_response_norm(call: &Call<'_>) -> Result<Tensor> {
    let size = call.count("size")?;
    let alpha = call.float("alpha", 1e-4)?;
    let beta = call.float("beta", 0.75)?;
    let bias = call.float("bias", 1.0)?;
    rounded_once(call.input(0)?, |x| {
        // A window that reaches further than all the channels only sums more zeros.
        let channels = x.size(1)?;
        let [before, after] = [(size - 1) / 2, size / 2].map(|reach| reach.min(channels));
        let squares =
            x.square().movedim(1, -1)?.pad_with(&[[before as isize, after as isize]], Edge::Constant(0.into()))?;
        let sums = squares.unfold(-1, before + 1 + after, 1)?.sum(-1)?.movedim(-1, 1)?;
        Ok(x.try_mul(sums.try_mul(alpha / size as f64)?.try_add(bias)?.pow(-beta)?)?)
    })
}

fn mean_variance_norm(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let over = match call.ints("axes")?.unwrap_or(&[0, 2, 3]) {
        [] => keep(..),
        given => keep(axes(given, x.ndim())?),
    };
    let epsilon = call.float("epsilon", 1e-9)?;
    rounded_once(x, |x| Ok(x.try_sub(x.mean(over.clone())?)?.try_div(x.std(over, 0)?.try_add(epsilon)?)?))
}
