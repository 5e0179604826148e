//! The operators that ONNX Runtime's quantiser puts in place of float ones. Each dequantises its inputs, computes in
//! f32, and quantises the result. The conversions fuse with the work between them.
//!
//! A quantised input is three: the levels, their scale and their zero point.

use anyhow::{Context, Result, ensure};
use cltensor::{Axes, DType, Tensor, keep};

use super::convert::{LevelType, check_zero_point, dequantize};
use crate::graph::{Attribute, Node};
use crate::ops::arguments::axis;
use crate::ops::{self, OPSETS, Operator, on_values, op};
use crate::run::{Call, Runner};
use crate::value::Value;

pub(super) const OPERATORS: &[Operator] = &[
    op("com.microsoft.QLinearAdd", |call| binary(call, |a, b| a.try_add(b))),
    on_values("com.microsoft.QLinearAveragePool", average_pool).superlinear(),
    op("com.microsoft.QLinearConcat", concat),
    op("com.microsoft.QLinearGlobalAveragePool", global_average_pool),
    op("com.microsoft.QLinearLeakyRelu", leaky_relu),
    op("com.microsoft.QLinearMul", |call| binary(call, |a, b| a.try_mul(b))),
    op("com.microsoft.QLinearSigmoid", |call| quantized_like_input(call, &floats(call, 0)?.sigmoid())),
    on_values("com.microsoft.QLinearSoftmax", softmax),
    op("com.microsoft.QLinearWhere", select),
];

/// An input that must be one number, with no axes.
pub(super) fn single(call: &Call<'_>, input: usize) -> Result<Tensor> {
    let tensor = call.input(input)?;
    ensure!(tensor.numel() == 1, "input {input} must be one number, but has the shape {:?}", tensor.shape());
    Ok(tensor.reshape([])?)
}

fn optional_single(call: &Call<'_>, input: usize) -> Result<Option<Tensor>> {
    call.has(input).then(|| single(call, input)).transpose()
}

/// The quantised input that starts at `first`, as f32.
fn floats(call: &Call<'_>, first: usize) -> Result<Tensor> {
    let levels = call.input(first)?;
    let zero_point = optional_single(call, first + 2)?;
    LevelType::of(levels.dtype())?;
    check_zero_point(levels, zero_point.as_ref())?;
    dequantize(levels, &single(call, first + 1)?, zero_point.as_ref())
}

/// Quantises a result by the input `scale`, and the zero point that follows it.
fn quantized(call: &Call<'_>, result: &Tensor, scale: usize, dtype: DType) -> Result<Tensor> {
    let steps = result.try_div(single(call, scale)?)?;
    LevelType::of(dtype)?.round(&steps, optional_single(call, scale + 1)?.as_ref())
}

/// Quantises the result of an operator with one input.
fn quantized_like_input(call: &Call<'_>, result: &Tensor) -> Result<Tensor> {
    quantized(call, result, 3, call.peek(0)?.dtype())
}

fn binary(call: &Call<'_>, operation: fn(Tensor, Tensor) -> cltensor::Result<Tensor>) -> Result<Tensor> {
    quantized(call, &operation(floats(call, 0)?, floats(call, 3)?)?, 6, call.peek(0)?.dtype())
}

fn leaky_relu(call: &Call<'_>) -> Result<Tensor> {
    quantized_like_input(call, &floats(call, 0)?.leaky_relu(call.float("alpha", 0.01)?))
}

fn select(call: &Call<'_>) -> Result<Tensor> {
    let chosen = call.input(0)?.where_cond(floats(call, 1)?, floats(call, 4)?)?;
    quantized(call, &chosen, 7, call.peek(1)?.dtype())
}

/// The output's scale and zero point come first.
fn concat(call: &Call<'_>) -> Result<Tensor> {
    let dtype = call.peek(2)?.dtype();
    let requantized = |first| quantized(call, &floats(call, first)?, 0, dtype);
    let parts: Vec<Tensor> = (2..call.node.inputs.len()).step_by(3).map(requantized).collect::<Result<_>>()?;
    Ok(Tensor::cat(&parts, axis(call.required_int("axis")?, parts[0].ndim())?)?)
}

/// Applies a pool to the input as NCHW floats, and quantises its result in the input's layout.
fn pooled(call: &Call<'_>, pool: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let x = floats(call, 0)?;
    ensure!(x.ndim() >= 3, "the input needs a batch, channels and a spatial axis, but is {:?}", x.shape());
    let result = match call.flag("channels_last", false)? {
        true => pool(x.movedim(-1, 1)?)?.movedim(1, -1)?,
        false => pool(x)?,
    };
    quantized_like_input(call, &result)
}

fn global_average_pool(call: &Call<'_>) -> Result<Tensor> {
    pooled(call, |x| Ok(x.mean(keep(Axes::from_iter(2..x.ndim())))?))
}

/// The node as the standard operator `name`, with the attributes that it has.
fn as_standard(call: &Call<'_>, name: &str, opset: i64) -> Result<Node> {
    let operator = ops::find("", name).with_context(|| format!("there is no operator {name}"))?;
    let node = Node { operator, opset, outputs: Vec::from_iter(call.node.output(0).map(Some)), ..call.node.clone() };
    (operator.check)(&node)?;
    Ok(node)
}

fn run_on(runner: &mut Runner<'_>, node: &Node, x: Tensor) -> Result<Tensor> {
    let outputs = runner.execute(node, vec![Value::Device(x)])?;
    outputs.into_iter().next().context("it has no output")?.into_tensor(runner.device)
}

fn average_pool(call: Call<'_>, runner: &mut Runner<'_>) -> Result<Vec<Value>> {
    let node = as_standard(&call, "AveragePool", *OPSETS.end())?;
    Ok(vec![Value::Device(pooled(&call, |x| run_on(runner, &node, x))?)])
}

/// It has the meaning of `Softmax` in the opset that an attribute names.
fn softmax(call: Call<'_>, runner: &mut Runner<'_>) -> Result<Vec<Value>> {
    let mut node = as_standard(&call, "Softmax", call.required_int("opset")?)?;
    node.attributes.set("axis", Attribute::Int(call.int("axis", -1)?));
    let probabilities = run_on(runner, &node, floats(&call, 0)?)?;
    Ok(vec![Value::Device(quantized_like_input(&call, &probabilities)?)])
}
