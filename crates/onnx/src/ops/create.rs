//! New tensors. They are lazy, so a large one fuses into the kernel that reads it.

use anyhow::{Result, bail, ensure};
use cltensor::{DType, Tensor};

use super::arguments::{along, axis, check_element_types, size, sizes};
use super::{Operator, op};
use crate::run::Call;
use crate::value::scalar_of;

pub(super) const OPERATORS: &[Operator] = &[
    op("Constant", |_| bail!("the loader makes each an initialiser")),
    op("ConstantOfShape", constant_of_shape),
    op("EyeLike", eye_like).checked_by(check_element_types),
    op("OneHot", one_hot),
    op("Range", range),
];

fn constant_of_shape(call: &Call<'_>) -> Result<Tensor> {
    let shape = sizes(&call.read_ints(0)?)?;
    Ok(match call.tensor("value")? {
        Some(value) => Tensor::full(shape, scalar_of(value)?, value.dtype(), call.device())?,
        None => Tensor::zeros(shape, DType::F32, call.device())?,
    })
}

fn eye_like(call: &Call<'_>) -> Result<Tensor> {
    let like = call.peek(0)?;
    let [rows, columns] = like.dims()?;
    let indices = |count: usize| Tensor::arange(0, count, 1, DType::I64, call.device());
    let diagonals = indices(columns)?.try_sub(indices(rows)?.unsqueeze(1)?)?;
    Ok(diagonals.eq(call.int("k", 0)?)?.to_dtype(call.dtype("dtype")?.unwrap_or(like.dtype()))?)
}

/// An index that is out of range gives a row with nothing on.
fn one_hot(call: &Call<'_>) -> Result<Tensor> {
    let mut indices = call.input(0)?.to_dtype(DType::I64)?;
    let depth = size(call.read_int(1)?)?;
    let values = call.input(2)?;
    ensure!(values.shape() == [2], "the values must be [off, on], but have the shape {:?}", values.shape());
    if call.opset() >= 11 {
        indices = indices.lt(0)?.where_cond(indices.try_add(depth)?, &indices)?;
    }
    let rank = indices.ndim() + 1;
    let axis = axis(call.int("axis", -1)?, rank)?;
    let classes = along(&Tensor::arange(0, depth, 1, DType::I64, call.device())?, axis, rank)?;
    Ok(indices.unsqueeze(axis)?.eq(classes)?.where_cond(values.select(0, 1)?, values.select(0, 0)?)?)
}

fn range(call: &Call<'_>) -> Result<Tensor> {
    let dtype = call.peek(0)?.dtype();
    let (count, start, delta) = if dtype.is_float() {
        let [start, limit, delta] = [call.read_float(0)?, call.read_float(1)?, call.read_float(2)?];
        let count = ((limit - start) / delta).ceil();
        ensure!(count < 1e18 && delta != 0.0, "the range from {start} to {limit} by {delta} does not end");
        (count as usize, start, delta)
    } else {
        let [start, limit, delta] = [call.read_int(0)?, call.read_int(1)?, call.read_int(2)?];
        ensure!(delta != 0, "its step is 0");
        // `arange` refuses a range that leads away from its limit.
        let limit = if delta > 0 { limit.max(start) } else { limit.min(start) };
        return Ok(Tensor::arange(start, limit, delta, dtype, call.device())?);
    };
    let computed_in = if dtype == DType::F64 { dtype } else { DType::F32 };
    let steps = Tensor::arange(0, count, 1, computed_in, call.device())?;
    Ok(steps.try_mul(delta)?.try_add(start)?.to_dtype(dtype)?)
}
