//! Random numbers. They are cltensor's, and so are the same on every device, but are not those of ONNX Runtime.

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Rng, Tensor};

use super::arguments::{check_element_types, size, sizes};
use super::{Folding, Operator, on_values};
use crate::graph::Attribute;
use crate::run::{Call, Runner};
use crate::value::Value;

macro_rules! random {
    ($name:literal, $draw:ident) => {
        on_values($name, |call, runner| Ok(vec![Value::Device($draw(&call, &mut generator(&call, runner))?)]))
            .checked_by(check_element_types)
            .folding(Folding::Never)
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    random!("Bernoulli", bernoulli),
    random!("Multinomial", multinomial),
    random!("RandomNormal", normal),
    random!("RandomNormalLike", normal),
    random!("RandomUniform", uniform),
    random!("RandomUniformLike", uniform),
    on_values("Dropout", dropout).folding(Folding::Never),
];

/// A node with a `seed` starts from that in each run. Any other draws new numbers in each run.
fn generator(call: &Call<'_>, runner: &mut Runner<'_>) -> Rng {
    let seed = match call.get("seed") {
        Some(&Attribute::Float(seed)) => seed.to_bits(),
        Some(&Attribute::Int(seed)) => seed as u64,
        _ => return runner.rng.fork(),
    };
    runner.seeded.entry(call.node.writes().next()).or_insert_with(|| Rng::new(seed)).fork()
}

/// The shape and dtype of the result, from the attributes or else from the input.
fn like(call: &Call<'_>) -> Result<(Vec<usize>, DType)> {
    let dtype = call.dtype("dtype")?;
    if call.has(0) {
        let input = call.peek(0)?;
        return Ok((input.shape().to_vec(), dtype.unwrap_or(input.dtype())));
    }
    Ok((sizes(call.ints("shape")?.context("the attribute shape is missing")?)?, dtype.unwrap_or(DType::F32)))
}

fn normal(call: &Call<'_>, rng: &mut Rng) -> Result<Tensor> {
    let (shape, dtype) = like(call)?;
    Ok(rng
        .normal(shape, dtype, call.device())?
        .try_mul(call.float("scale", 1.0)?)?
        .try_add(call.float("mean", 0.0)?)?)
}

fn uniform(call: &Call<'_>, rng: &mut Rng) -> Result<Tensor> {
    let (shape, dtype) = like(call)?;
    let low = call.float("low", 0.0)?;
    let high = call.float("high", 1.0)?;
    Ok(rng.uniform(shape, dtype, call.device())?.try_mul(high - low)?.try_add(low)?)
}

fn bernoulli(call: &Call<'_>, rng: &mut Rng) -> Result<Tensor> {
    let (shape, dtype) = like(call)?;
    Ok(rng.uniform(shape, DType::F32, call.device())?.lt(call.input(0)?)?.to_dtype(dtype)?)
}

/// The input has logits.
fn multinomial(call: &Call<'_>, rng: &mut Rng) -> Result<Tensor> {
    let samples = rng.multinomial(&call.input(0)?.softmax(-1)?, size(call.int("sample_size", 1)?)?, true)?;
    Ok(samples.to_dtype(call.dtype("dtype")?.unwrap_or(DType::I32))?)
}

/// Outside training it changes nothing, and its mask is all true.
fn dropout(mut call: Call<'_>, runner: &mut Runner<'_>) -> Result<Vec<Value>> {
    let shape = call.peek(0)?.shape().to_vec();
    let is_training = call.has(2) && call.read_int(2)? != 0;
    if !is_training {
        let mask_dtype = if call.opset() < 10 { call.peek(0)?.dtype() } else { DType::Bool };
        return Ok(vec![call.take(0), Value::Device(Tensor::ones(shape, mask_dtype, call.device())?)]);
    }
    let ratio = if call.has(1) { call.read_float(1)? } else { 0.5 };
    ensure!((0.0..1.0).contains(&ratio), "the ratio {ratio} is not in 0..1");
    let is_kept = generator(&call, runner).bernoulli(shape, 1.0 - ratio, call.device())?;
    let output = is_kept.where_cond(call.input(0)?.try_div(1.0 - ratio)?, 0)?;
    Ok(vec![Value::Device(output), Value::Device(is_kept)])
}
