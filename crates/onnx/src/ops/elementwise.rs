//! Arithmetic, comparisons, logic and casts.

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Operand, Tensor};

use super::arguments::{check_element_types, widened};
use super::{Operator, op};
use crate::run::Call;

macro_rules! unary {
    ($name:literal, $method:ident) => {
        op($name, |call| Ok(call.input(0)?.$method()))
    };
}

macro_rules! binary {
    ($name:literal, $method:ident) => {
        op($name, |call| Ok(call.input(0)?.$method(call.operand(1, call.peek(0)?)?)?))
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    unary!("Abs", abs),
    unary!("Acos", acos),
    unary!("Acosh", acosh),
    unary!("Asin", asin),
    unary!("Asinh", asinh),
    unary!("Atan", atan),
    unary!("Atanh", atanh),
    unary!("Ceil", ceil),
    unary!("Cos", cos),
    unary!("Cosh", cosh),
    unary!("Exp", exp),
    unary!("Expm1", expm1),
    unary!("Floor", floor),
    unary!("IsNaN", isnan),
    unary!("Log", log),
    unary!("Log1p", log1p),
    unary!("Not", logical_not),
    unary!("Reciprocal", reciprocal),
    unary!("Round", round),
    unary!("Sin", sin),
    unary!("Sinh", sinh),
    unary!("Sqrt", sqrt),
    unary!("Tan", tan),
    unary!("Tanh", tanh),
    op("BitwiseNot", |call| Ok(call.input(0)?.try_not()?)),
    op("Erf", |call| Ok(call.input(0)?.erf().to_dtype(call.peek(0)?.dtype())?)),
    op("IsInf", is_inf),
    op("Neg", |call| Ok(call.input(0)?.try_neg()?)),
    op("Sign", sign),
    op("Add", |call| commutative(call, |x, y| x.try_add(y))),
    binary!("Sub", try_sub),
    op("Mul", |call| commutative(call, |x, y| x.try_mul(y))),
    binary!("And", try_bitand),
    binary!("Or", try_bitor),
    binary!("Xor", try_bitxor),
    binary!("BitwiseAnd", try_bitand),
    binary!("BitwiseOr", try_bitor),
    binary!("BitwiseXor", try_bitxor),
    binary!("Equal", eq),
    binary!("Greater", gt),
    binary!("GreaterOrEqual", ge),
    binary!("Less", lt),
    binary!("LessOrEqual", le),
    op("BitShift", bit_shift),
    op("Div", |call| divide(call.input(0)?, call.operand(1, call.peek(0)?)?)),
    op("Mod", modulo),
    op("Pow", pow),
    op("Max", |call| fold(call, |x, y| x.maximum(y))),
    op("Min", |call| fold(call, |x, y| x.minimum(y))),
    op("Sum", |call| fold(call, |x, y| x.try_add(y))),
    op("Mean", mean),
    op("Clip", clip),
    op("Where", |call| Ok(call.input(0)?.where_cond(call.input(1)?, call.input(2)?)?)),
    op("Cast", |call| Ok(call.input(0)?.to_dtype(target(call)?)?)).checked_by(check_element_types),
    op("CastLike", |call| Ok(call.input(0)?.to_dtype(call.peek(1)?.dtype())?)).data_inputs(1),
    op("BitCast", bit_cast).checked_by(check_element_types),
];

/// Only the right operand can be a scalar, so a number on the left changes sides.
fn commutative(call: &Call<'_>, apply: fn(&Tensor, Operand) -> cltensor::Result<Tensor>) -> Result<Tensor> {
    let [left, right] = if call.on_host(0).is_some_and(|left| left.numel() == 1) { [1, 0] } else { [0, 1] };
    let x = call.input(left)?;
    Ok(apply(x, call.operand(right, x)?)?)
}

fn is_inf(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    Ok(match (call.flag("detect_negative", true)?, call.flag("detect_positive", true)?) {
        (true, true) => x.isinf(),
        (true, false) => x.eq(f64::NEG_INFINITY)?,
        (false, true) => x.eq(f64::INFINITY)?,
        (false, false) => Tensor::zeros(x.shape(), DType::Bool, x.device())?,
    })
}

/// PyTorch's sign of NaN is 0, and ONNX's is NaN.
fn sign(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    Ok(if x.dtype().is_float() { x.isnan().where_cond(x, x.sign())? } else { x.sign() })
}

/// A quotient of integers is truncated towards zero.
pub(super) fn divide(x: &Tensor, y: impl Into<Operand>) -> Result<Tensor> {
    let y = y.into();
    if x.dtype().is_float() {
        return Ok(x.try_div(y)?);
    }
    let multiple = x.try_sub(x.fmod(y.clone())?)?;
    Ok(multiple.floor_divide(y)?)
}

fn modulo(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let y = call.input(1)?;
    if call.flag("fmod", false)? {
        return Ok(x.fmod(y)?);
    }
    let remainder = x.remainder(y)?;
    // A zero has the divisor's sign too.
    Ok(if x.dtype().is_float() { remainder.eq(0)?.where_cond(remainder.copysign(y)?, &remainder)? } else { remainder })
}

fn bit_shift(call: &Call<'_>) -> Result<Tensor> {
    ensure!(call.get("direction").is_some(), "the attribute direction is missing");
    let x = call.input(0)?;
    let amount = call.input(1)?;
    let is_left = call.choice("direction", &[("LEFT", true), ("RIGHT", false)])?;
    Ok(if is_left { x.bitwise_left_shift(amount)? } else { x.bitwise_right_shift(amount)? })
}

/// The exponent may have any type, and the result has the base's.
fn pow(call: &Call<'_>) -> Result<Tensor> {
    let base = call.input(0)?;
    let known = call.on_host(1).filter(|exponent| exponent.numel() == 1 && exponent.ndim() <= base.ndim());
    if known.is_some() && base.dtype().is_float() {
        // A square is then one multiplication.
        return Ok(base.pow(call.read_float(1)?)?);
    }
    let exponent = call.input(1)?;
    let dtype = match (base.dtype().is_float(), exponent.dtype().is_float()) {
        (true, _) if exponent.dtype() != DType::F64 => widened(base)?.dtype(),
        (false, false) => DType::I64,
        // f32 would lose digits of an integer.
        _ if call.device().supports(DType::F64) => DType::F64,
        _ => DType::F32,
    };
    let mut power = base.to_dtype(dtype)?.pow(exponent.to_dtype(dtype)?)?;
    if !base.dtype().is_float() && dtype.is_float() {
        // OpenCL's `pow` may be a little below a whole result, which would truncate to one less.
        let whole = power.round();
        let tolerance =
            whole.abs().try_mul(16.0 * if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() })?;
        power = power.try_sub(&whole)?.abs().le(tolerance)?.where_cond(whole, &power)?;
    }
    Ok(power.to_dtype(base.dtype())?)
}

fn fold(call: &Call<'_>, combine: fn(&Tensor, &Tensor) -> cltensor::Result<Tensor>) -> Result<Tensor> {
    let inputs = call.inputs()?;
    Ok(inputs[1..].iter().try_fold(inputs[0].clone(), |result, input| combine(&result, input))?)
}

fn mean(call: &Call<'_>) -> Result<Tensor> {
    let inputs = call.inputs()?;
    let sum = inputs[1..].iter().try_fold(widened(inputs[0])?, |sum, input| sum.try_add(*input))?;
    Ok(sum.try_div(inputs.len())?.to_dtype(inputs[0].dtype())?)
}

/// The bounds are attributes before opset 11. If they cross, the upper one wins.
fn clip(call: &Call<'_>) -> Result<Tensor> {
    let mut x = call.input(0)?.clone();
    if call.opset() < 11 {
        return Ok(x.clamp(call.float("min", f32::MIN)?, call.float("max", f32::MAX)?)?);
    }
    // Some exporters give a bound an axis, also for a tensor that has none.
    let bound = |index| match call.peek(index)?.ndim() {
        0 => call.operand(index, call.peek(0)?),
        _ => Ok(call.input(index)?.reshape([])?.into()),
    };
    if call.has(1) {
        x = x.maximum(bound(1)?)?;
    }
    if call.has(2) {
        x = x.minimum(bound(2)?)?;
    }
    Ok(x)
}

fn target(call: &Call<'_>) -> Result<DType> {
    call.dtype("to")?.context("the attribute to is missing")
}

/// The bytes pass through the host, since tensors have no view in another dtype.
fn bit_cast(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let dtype = target(call)?;
    ensure!(dtype.size() == x.dtype().size(), "{} and {dtype} differ in size", x.dtype());
    Ok(Tensor::from_bytes(&x.to_bytes()?, x.shape(), dtype, call.device())?)
}
