//! Matrix products. One with a plain matrix on the right is a `linear`, which is lazy and fuses what follows it.

use anyhow::{Context, Result, ensure};
use cltensor::Tensor;

use super::arguments::rounded_once;
use super::{Operator, all_superlinear, op};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &all_superlinear([
    op("Det", |call| rounded_once(call.input(0)?, |x| Ok(x.det()?))),
    op("Einsum", einsum),
    op("Gemm", gemm),
    op("MatMul", |call| matmul(call.input(0)?, call.input(1)?)),
]);

pub(super) fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let is_linear =
        a.dtype().is_float() && a.dtype() == b.dtype() && b.ndim() == 2 && a.shape().last() == b.shape().first();
    Ok(if is_linear { a.linear(b.t(), None)? } else { a.matmul(b)? })
}

/// `x` with its last two axes swapped, if the attribute `flag` is set and `x` is no vector.
pub(super) fn transposed_if(call: &Call<'_>, x: &Tensor, flag: &str) -> Result<Tensor> {
    Ok(if call.flag(flag, false)? && x.ndim() > 1 { x.transpose(-1, -2)? } else { x.clone() })
}

pub(super) fn gemm(call: &Call<'_>) -> Result<Tensor> {
    let a = transposed_if(call, call.input(0)?, "transA")?;
    let b = transposed_if(call, call.input(1)?, "transB")?;
    ensure!(b.ndim() == 2, "B must be a matrix, but has the shape {:?}", b.shape());
    let alpha = call.float("alpha", 1.0)?;
    let beta = call.float("beta", 1.0)?;
    let c = call.optional(2)?.filter(|_| beta != 0.0);

    let is_bias = |c: &Tensor| beta == 1.0 && c.shape() == &b.shape()[1..];
    if a.dtype().is_float() && alpha == 1.0 && c.is_none_or(is_bias) {
        return Ok(a.linear(b.t(), c)?);
    }
    if a.dtype().is_float() || (alpha.fract() == 0.0 && beta.fract() == 0.0) {
        let zero = Tensor::zeros([], a.dtype(), a.device())?;
        return Ok(c.unwrap_or(&zero).addmm(&a, &b, if c.is_some() { beta } else { 0.0 }, alpha)?);
    }
    // Integers with fractional factors.
    let mut result = a.matmul(&b)?.try_mul(alpha)?;
    if let Some(c) = c {
        result = result.try_add(c.expand(result.shape())?.try_mul(beta)?)?;
    }
    Ok(result.to_dtype(a.dtype())?)
}

fn einsum(call: &Call<'_>) -> Result<Tensor> {
    let equation = call.find_string("equation")?.context("the attribute equation is missing")?;
    Ok(Tensor::einsum(equation, &call.inputs()?)?.to_dtype(call.peek(0)?.dtype())?)
}
