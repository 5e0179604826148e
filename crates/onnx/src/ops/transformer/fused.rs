//! Products, biases and activations that ONNX Runtime's optimisers join into one node. Here they fuse by being lazy.

use anyhow::{Result, bail, ensure};
use cltensor::Tensor;

use crate::error::Quoted;
use crate::graph::Node;
use crate::ops::activation::times_sigmoid;
use crate::ops::arguments::rounded_once;
use crate::ops::convolution::{check_rank, convolve};
use crate::ops::matmul::transposed_if;
use crate::ops::matmul::{gemm, matmul};
use crate::ops::{Operator, op};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &[
    // One operand of a `FusedMatMul` that a rewrite has taken apart.
    op("cltensor.Oriented", |call| oriented(call, 0, "transBatch", "trans")),
    op("com.microsoft.BiasAdd", |call| Ok(biased(call)?.try_add(call.input(2)?)?)),
    op("com.microsoft.BiasGelu", |call| Ok(biased(call)?.gelu())),
    op("com.microsoft.BiasSplitGelu", bias_split_gelu),
    op("com.microsoft.FastGelu", |call| Ok(biased(call)?.gelu_tanh())),
    op("com.microsoft.FusedConv", fused_conv)
        .superlinear()
        .checked_by(|node| check_rank(node).and(check_activation(node))),
    op("com.microsoft.FusedGemm", fused_gemm).superlinear().checked_by(check_activation),
    op("com.microsoft.FusedMatMul", fused_matmul).superlinear(),
    op("com.microsoft.Gelu", |call| Ok(call.input(0)?.gelu())),
    op("com.microsoft.NhwcConv", nhwc_conv).superlinear().checked_by(check_rank),
    op("com.microsoft.QuickGelu", quick_gelu),
];

/// The first input, plus the second if there is one.
fn biased(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let Some(bias) = call.optional(1)? else { return Ok(x.clone()) };
    let fits = bias.ndim() == 1 && x.shape().ends_with(bias.shape());
    ensure!(fits, "the bias {:?} does not suit the input {:?}", bias.shape(), x.shape());
    Ok(x.try_add(bias)?)
}

/// GEGLU: the second half of each row gates the first.
fn bias_split_gelu(call: &Call<'_>) -> Result<Tensor> {
    let x = biased(call)?;
    let width = x.size(-1)?;
    ensure!(width.is_multiple_of(2), "rows of {width} have no halves");
    let half = width / 2;
    rounded_once(&x, |x| Ok(x.narrow(-1, 0, half)?.try_mul(x.narrow(-1, half, half)?.gelu())?))
}

fn quick_gelu(call: &Call<'_>) -> Result<Tensor> {
    times_sigmoid(call.input(0)?, call.float("alpha", 1.702)?)
}

fn oriented(call: &Call<'_>, index: usize, moves_batch: &str, transposes: &str) -> Result<Tensor> {
    let mut x = call.input(index)?.clone();
    if call.flag(moves_batch, false)? {
        ensure!(x.ndim() >= 3, "{moves_batch} needs 3 axes or more, but the shape is {:?}", x.shape());
        x = x.movedim(0, -2)?;
    }
    transposed_if(call, &x, transposes)
}

fn fused_matmul(call: &Call<'_>) -> Result<Tensor> {
    let a = oriented(call, 0, "transBatchA", "transA")?;
    let b = oriented(call, 1, "transBatchB", "transB")?;
    match call.float("alpha", 1.0)? {
        1.0 => matmul(&a, &b),
        // The factor is applied before the sums are rounded, where f16 could overflow without it.
        alpha => Ok(Tensor::zeros([], a.dtype(), a.device())?.addmm(&a, &b, 0.0, alpha)?),
    }
}

/// The weight has its channels last too.
fn nhwc_conv(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?.movedim(-1, 1)?;
    let weight = call.input(1)?.movedim(-1, 1)?;
    Ok(convolve(call, &x, &weight, call.optional(2)?)?.movedim(1, -1)?)
}

fn fused_conv(call: &Call<'_>) -> Result<Tensor> {
    let mut y = convolve(call, call.input(0)?, call.input(1)?, call.optional(2)?)?;
    if let Some(residual) = call.optional(3)? {
        y = y.try_add(residual)?;
    }
    activate(call, y, call.floats("activation_params")?.unwrap_or_default())
}

fn fused_gemm(call: &Call<'_>) -> Result<Tensor> {
    let mut parameters = Vec::new();
    for name in ["activation_alpha", "activation_beta", "activation_gamma"] {
        parameters.extend(call.find_float(name)?);
    }
    activate(call, gemm(call)?, &parameters)
}

/// It takes the parameters of the operator with its name, in their order.
type Activation = fn(Tensor, [f64; 2]) -> cltensor::Result<Tensor>;

/// Each has its name and its number of parameters.
const ACTIVATIONS: &[(&str, usize, Activation)] = &[
    ("Clip", 2, |x, [min, max]| x.clamp(min, max)),
    ("Elu", 1, |x, [alpha, _]| Ok(x.elu(alpha))),
    ("HardSigmoid", 2, |x, [alpha, beta]| x.try_mul(alpha)?.try_add(beta)?.clamp(0, 1)),
    ("HardSwish", 0, |x, _| Ok(x.hardswish())),
    ("LeakyRelu", 1, |x, [alpha, _]| Ok(x.leaky_relu(alpha))),
    ("Relu", 0, |x, _| Ok(x.relu())),
    ("Selu", 2, |x, [alpha, gamma]| x.elu(alpha).try_mul(gamma)),
    ("Sigmoid", 0, |x, _| Ok(x.sigmoid())),
    ("Softplus", 0, |x, _| Ok(x.softplus())),
    ("Softsign", 0, |x, _| x.try_div(x.abs().try_add(1)?)),
    ("Tanh", 0, |x, _| Ok(x.tanh())),
    ("ThresholdedRelu", 1, |x, [alpha, _]| x.gt(alpha)?.where_cond(&x, 0)),
];

/// The node's activation if it has one, with its number of parameters.
fn activation_of(node: &Node) -> Result<Option<(usize, Activation)>> {
    let Some(name) = node.attributes.find_string("activation")?.filter(|name| !name.is_empty()) else {
        return Ok(None);
    };
    match ACTIVATIONS.iter().find(|(known, ..)| *known == name) {
        Some(&(_, count, activation)) => Ok(Some((count, activation))),
        None => bail!("the activation {}", Quoted(name)),
    }
}

fn check_activation(node: &Node) -> Result<()> {
    activation_of(node).map(drop)
}

fn activate(call: &Call<'_>, x: Tensor, given: &[f64]) -> Result<Tensor> {
    let Some((count, activation)) = activation_of(call.node)? else { return Ok(x) };
    ensure!(given.len() >= count, "its activation needs {count} parameters, but has {}", given.len());
    let parameters = [0, 1].map(|index| given.get(index).copied().unwrap_or_default());
    rounded_once(&x, |x| Ok(activation(x, parameters)?))
}
