//! Products and convolutions of levels.
//!
//! Those that give i32 are exact. Those that go on to scale their sums add in f32, where a product is faster and fuses
//! the scaling. That is exact too, as long as each partial sum is within 2^24.

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Tensor};

use super::convert::{Dynamic, LevelType, broadcast_factors, centered};
use super::qlinear::single;
use crate::ops::convolution::{check_rank, convolve};
use crate::ops::matmul::{matmul, transposed_if};
use crate::ops::{Operator, all_superlinear, op};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &all_superlinear([
    op("ConvInteger", conv_integer).checked_by(check_rank),
    op("MatMulInteger", matmul_integer),
    op("QLinearConv", qlinear_conv).checked_by(check_rank),
    op("QLinearMatMul", qlinear_matmul),
    op("com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul),
    op("com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float),
    op("com.microsoft.QGemm", qgemm),
]);

/// The axes along which a vector of scales or zero points goes.
const ROWS: i64 = -2;
const COLUMNS: i64 = -1;
const FILTERS: i64 = 0;
const CHANNELS: i64 = 1;

/// f32 holds every sum of this many products of two differences of bytes.
const EXACT_TERMS: usize = (1 << 24) / (255 * 255);

fn matmul_integer(call: &Call<'_>) -> Result<Tensor> {
    if !call.has(2) && !call.has(3) {
        return Ok(call.input(0)?.int_mm(call.input(1)?)?);
    }
    let a = centered(call.input(0)?, call.optional(2)?, ROWS, DType::I32)?;
    let b = centered(call.input(1)?, call.optional(3)?, COLUMNS, DType::I32)?;
    Ok(a.matmul(&b)?)
}

fn conv_integer(call: &Call<'_>) -> Result<Tensor> {
    let terms = call.input(1)?.shape().iter().skip(1).copied().fold(1, usize::saturating_mul);
    // Only floats have a fast depthwise kernel, and its sums are short.
    let dtype = if terms <= EXACT_TERMS { DType::F32 } else { DType::I32 };
    let x = centered(call.input(0)?, call.optional(2)?, CHANNELS, dtype)?;
    let weight = centered(call.input(1)?, call.optional(3)?, FILTERS, dtype)?;
    Ok(convolve(call, &x, &weight, None)?.to_dtype(DType::I32)?)
}

/// In f32, `a` times the input `b` less the input `zero_point`. `a` is levels less their zero point, in i16.
pub(crate) fn sums(call: &Call<'_>, a: &Tensor, [b, zero_point]: [usize; 2]) -> Result<Tensor> {
    if let Some(weight) = call.weight("weight")? {
        return Ok(a.linear(weight, None)?);
    }
    let b = centered(&transposed_if(call, call.input(b)?, "transB")?, call.optional(zero_point)?, COLUMNS, DType::F32)?;
    matmul(&a.to_dtype(DType::F32)?, &b)
}

/// An input of scales, shaped to broadcast to `sums`.
fn scales(call: &Call<'_>, input: usize, vector_axis: i64, sums: &Tensor) -> Result<Tensor> {
    let scales = call.input(input)?;
    ensure!(scales.dtype().is_float(), "input {input} must be floats, not {}", scales.dtype());
    broadcast_factors(scales, vector_axis, sums).with_context(|| format!("input {input}"))
}

/// Sums in steps of `scale`, as levels. Their own scale is the input `y_scale`, and their zero point is the next.
fn requantize(call: &Call<'_>, sums: &Tensor, scale: &Tensor, y_scale: usize) -> Result<Tensor> {
    let multiplier = scale.try_div(single(call, y_scale)?)?.to_dtype(DType::F32)?;
    let zero_point = single(call, y_scale + 1)?;
    LevelType::of(zero_point.dtype())?.round(&sums.try_mul(multiplier)?, Some(&zero_point))
}

/// Adds an optional input that broadcasts to `product`.
fn plus_bias(call: &Call<'_>, product: Tensor, input: usize) -> Result<Tensor> {
    let Some(bias) = call.optional(input)? else { return Ok(product) };
    Ok(product.try_add(bias.to_dtype(DType::F32)?.expand(product.shape())?)?)
}

fn qlinear_matmul(call: &Call<'_>) -> Result<Tensor> {
    let a = centered(call.input(0)?, call.optional(2)?, ROWS, DType::I16)?;
    let sums = sums(call, &a, [3, 5])?;
    let scale = scales(call, 1, ROWS, &sums)?.try_mul(scales(call, 4, COLUMNS, &sums)?)?;
    requantize(call, &sums, &scale, 6)
}

/// C is in the steps of the product. With no scale for the output, that is f32.
fn qgemm(call: &Call<'_>) -> Result<Tensor> {
    let a = centered(&transposed_if(call, call.input(0)?, "transA")?, call.optional(2)?, ROWS, DType::I16)?;
    let sums = plus_bias(call, sums(call, &a, [3, 5])?, 6)?;
    let a_scale = scales(call, 1, ROWS, &sums)?.try_mul(call.float("alpha", 1.0)?)?;
    let scale = a_scale.try_mul(scales(call, 4, COLUMNS, &sums)?)?;
    if call.has(7) { requantize(call, &sums, &scale, 7) } else { Ok(sums.try_mul(scale)?) }
}

/// It stands for a `MatMulInteger`, a `Cast` and a `Mul`, so both scales broadcast in the usual way.
fn matmul_integer_to_float(call: &Call<'_>) -> Result<Tensor> {
    let a = centered(call.input(0)?, call.optional(4)?, ROWS, DType::I16)?;
    let sums = sums(call, &a, [1, 5])?;
    let a_scale = scales(call, 2, COLUMNS, &sums)?;
    let scale = a_scale.to_dtype(DType::F32)?.try_mul(scales(call, 3, COLUMNS, &sums)?)?;
    Ok(plus_bias(call, sums.try_mul(scale)?, 6)?.to_dtype(a_scale.dtype())?)
}

fn dynamic_quantize_matmul(call: &Call<'_>) -> Result<Tensor> {
    let a = Dynamic::quantize(call.input(0)?)?;
    let sums = sums(call, &a.centered()?, [1, 3])?;
    let scale = a.scale.try_mul(scales(call, 2, COLUMNS, &sums)?)?;
    plus_bias(call, sums.try_mul(scale)?, 4)
}

/// The bias is in the steps of the sums.
fn qlinear_conv(call: &Call<'_>) -> Result<Tensor> {
    let x = centered(call.input(0)?, call.optional(2)?, CHANNELS, DType::F32)?;
    let weight = match call.input(3)? {
        // A rewrite has subtracted the zero point once and for all.
        weight if weight.dtype() == DType::F32 && !call.has(5) => weight.clone(),
        bytes => centered(bytes, call.optional(5)?, FILTERS, DType::F32)?,
    };
    let bias = call.optional(8)?.map(|bias| bias.to_dtype(DType::F32)).transpose()?;
    let sums = convolve(call, &x, &weight, bias.as_ref())?;
    let scale = single(call, 1)?.try_mul(scales(call, 4, CHANNELS, &sums)?)?;
    requantize(call, &sums, &scale, 6)
}
