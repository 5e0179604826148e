//! Activation functions, and the softmax family.

use anyhow::{Result, ensure};
use cltensor::{Tensor, keep};

use super::arguments::{axis, positions, rounded_once, widened};
use super::{Operator, op};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &[
    op("Celu", celu),
    op("Elu", |call| Ok(call.input(0)?.elu(call.float("alpha", 1.0)?))),
    op("GeGLU", |call| gated(call, gelu)),
    op("Gelu", |call| gelu(call, call.input(0)?)),
    op("HardSigmoid", hard_sigmoid),
    op("HardSwish", |call| Ok(call.input(0)?.hardswish())),
    op("LeakyRelu", |call| Ok(call.input(0)?.leaky_relu(call.float("alpha", 0.01)?))),
    op("Mish", |call| Ok(call.input(0)?.mish())),
    op("PRelu", prelu),
    op("Relu", |call| Ok(call.input(0)?.relu())),
    op("Selu", selu),
    op("Shrink", shrink),
    op("Sigmoid", |call| Ok(call.input(0)?.sigmoid())),
    op("Softplus", |call| Ok(call.input(0)?.softplus())),
    op("Softsign", |call| rounded_once(call.input(0)?, |x| Ok(x.try_div(x.abs().try_add(1)?)?))),
    op("SwiGLU", |call| gated(call, swish)),
    op("Swish", |call| swish(call, call.input(0)?)),
    op("ThresholdedRelu", thresholded_relu),
    op("Hardmax", |call| along_classes(call, call.input(0)?, hardmax)),
    op("LogSoftmax", |call| along_classes(call, call.input(0)?, log_softmax)),
    op("Softmax", |call| along_classes(call, call.input(0)?, |x, axis| Ok(x.softmax(axis)?))),
];

fn celu(call: &Call<'_>) -> Result<Tensor> {
    let alpha = call.float("alpha", 1.0)?;
    rounded_once(call.input(0)?, |x| {
        let negative = x.minimum(0)?.try_div(alpha)?.expm1().try_mul(alpha)?;
        Ok(x.gt(0)?.where_cond(&x, negative)?)
    })
}

fn selu(call: &Call<'_>) -> Result<Tensor> {
    let alpha = call.float("alpha", 1.673_263_2)?;
    let gamma = call.float("gamma", 1.050_701)?;
    rounded_once(call.input(0)?, |x| Ok(x.elu(alpha).try_mul(gamma)?))
}

fn gelu(call: &Call<'_>, x: &Tensor) -> Result<Tensor> {
    let is_tanh = call.choice("approximate", &[("none", false), ("tanh", true)])?;
    Ok(if is_tanh { x.gelu_tanh() } else { x.gelu() })
}

fn swish(call: &Call<'_>, x: &Tensor) -> Result<Tensor> {
    times_sigmoid(x, call.float("alpha", 1.0)?)
}

pub(super) fn times_sigmoid(x: &Tensor, alpha: f64) -> Result<Tensor> {
    match alpha {
        1.0 => Ok(x.silu()),
        alpha => rounded_once(x, |x| Ok(x.try_mul(x.try_mul(alpha)?.sigmoid())?)),
    }
}

fn gated(call: &Call<'_>, activation: fn(&Call<'_>, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let gate = call.input(0)?;
    let value = call.input(1)?;
    ensure!(gate.shape() == value.shape(), "the shapes {:?} and {:?} differ", gate.shape(), value.shape());
    rounded_once(gate, |gate| Ok(activation(call, &gate)?.try_mul(widened(value)?)?))
}

fn hard_sigmoid(call: &Call<'_>) -> Result<Tensor> {
    let alpha = call.float("alpha", 0.2)?;
    let beta = call.float("beta", 0.5)?;
    rounded_once(call.input(0)?, |x| Ok(x.try_mul(alpha)?.try_add(beta)?.clamp(0, 1)?))
}

fn prelu(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    Ok(x.lt(0)?.where_cond(x.try_mul(call.input(1)?)?, x)?)
}

fn shrink(call: &Call<'_>) -> Result<Tensor> {
    let bias = call.float("bias", 0.0)?;
    let lambda = call.float("lambd", 0.5)?;
    rounded_once(call.input(0)?, |x| {
        let above = x.gt(lambda)?.where_cond(x.try_sub(bias)?, 0)?;
        Ok(x.lt(-lambda)?.where_cond(x.try_add(bias)?, above)?)
    })
}

fn thresholded_relu(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    Ok(x.gt(call.float("alpha", 1.0)?)?.where_cond(x, 0)?)
}

pub(super) fn class_axis(call: &Call<'_>, rank: usize) -> Result<usize> {
    axis(call.int("axis", if call.opset() < 13 { 1 } else { -1 })?, rank)
}

/// Before opset 13, `axis` and all the axes after it are treated as one.
pub(super) fn along_classes(
    call: &Call<'_>,
    x: &Tensor,
    function: fn(&Tensor, usize) -> Result<Tensor>,
) -> Result<Tensor> {
    let axis = class_axis(call, x.ndim())?;
    if call.opset() >= 13 || axis + 1 == x.ndim() {
        return function(x, axis);
    }
    let (outer, classes) = x.shape().split_at(axis);
    let matrix = x.reshape([outer.iter().product(), classes.iter().product()])?;
    Ok(function(&matrix, 1)?.reshape(x.shape())?)
}

/// ONNX asks more than PyTorch gives: the result for a nearly certain class must not round to 0. So the 1 that the
/// largest element adds to the sum is left out, and `log1p` puts it back.
pub(super) fn log_softmax(x: &Tensor, axis: usize) -> Result<Tensor> {
    if x.numel() == 0 {
        return Ok(x.clone());
    }
    rounded_once(x, |x| {
        let largest = x.argmax(keep(axis))?;
        let distances = x.try_sub(x.gather(axis, &largest)?)?;
        let terms = positions(&x, axis)?.eq(largest)?.where_cond(0, distances.exp())?;
        // Where the largest is infinite or NaN, its distance from itself is NaN, and so is every result.
        let terms = distances.isnan().where_cond(&distances, terms)?;
        Ok(distances.try_sub(terms.sum(keep(axis))?.log1p())?)
    })
}

fn hardmax(x: &Tensor, axis: usize) -> Result<Tensor> {
    if x.numel() == 0 {
        return Ok(x.clone());
    }
    Ok(positions(x, axis)?.eq(x.argmax(keep(axis))?)?.to_dtype(x.dtype())?)
}
