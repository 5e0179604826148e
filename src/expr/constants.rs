//! Constant folding. A subexpression with no input is computed in f64 or i64, with the Rust functions of the table.
//!
//! The results stay scalars, so `x * (1 / 3)` keeps the dtype of `x`, and costs the kernel nothing.

use bytemuck::{Pod, bytes_of, bytes_of_mut, pod_read_unaligned};

use crate::error::{Result, bail};
use crate::ops::{Binary, DTypeRule, Outcome, Row, Runner, Unary};
use crate::scalar::Number;
use crate::{DType, Scalar};

/// One call of a row's function, on the bits of f64 or i64.
struct Call<'a> {
    operands: [u64; 2],
    result: &'a mut u64,
}

impl Runner for Call<'_> {
    fn map<const VECTORISES: bool, T: Pod, R: Outcome>(self, function: impl Fn(T) -> R) {
        self.zip::<false, T, R>(|x, _| function(x));
    }

    fn zip<const VECTORISES: bool, T: Pod, R: Outcome>(self, function: impl Fn(T, T) -> R) {
        let [x, y] = self.operands.map(|word| pod_read_unaligned(&bytes_of(&word)[..size_of::<T>()]));
        let lane: R::Lane = function(x, y).into();
        bytes_of_mut(self.result)[..size_of::<R::Lane>()].copy_from_slice(bytes_of(&lane));
    }
}

fn evaluate(operands: [Scalar; 2], (from, to): (DType, DType), run: impl FnOnce(DType, Call<'_>)) -> Scalar {
    let wide = if from.is_float() { DType::F64 } else { DType::I64 };
    let mut word = 0;
    run(wide, Call { operands: operands.map(|operand| operand.to_word(wide)), result: &mut word });
    convert(if to.is_float() { f64::from_bits(word).into() } else { (word as i64).into() }, to)
}

pub(super) fn unary(op: Unary, value: Scalar) -> Result<Scalar> {
    Ok(evaluate([value; 2], dtypes(op.row(), &[value])?, |dtype, call| op.run(dtype, call)))
}

pub(super) fn binary(op: Binary, left: Scalar, right: Scalar) -> Result<Scalar> {
    let (operands, result) = dtypes(op.row(), &[left, right])?;
    if op == Binary::Pow && !operands.is_float() && right.to_f64() < 0.0 {
        bail!(InvalidArgument, "pow", "an integer cannot be raised to the power {right}; use a float exponent");
    }
    Ok(evaluate([left, right], (operands, result), |dtype, call| op.run(dtype, call)))
}

/// Exact for every integer, so that the least i64 can be written.
pub(super) fn negate(value: Scalar) -> Result<Scalar> {
    DTypeRule::NoBool.check("neg", value.default_dtype())?;
    Ok(if let Number::Integer(whole) = value.0 { Scalar(Number::Integer(-whole)) } else { (-value.to_f64()).into() })
}

pub(super) fn choose(condition: bool, if_true: Scalar, if_false: Scalar) -> Scalar {
    convert(if condition { if_true } else { if_false }, if_true.promote(if_false.default_dtype()))
}

/// The dtypes of an operation's operands and result. Only their kinds matter.
fn dtypes(row: &Row, operands: &[Scalar]) -> Result<(DType, DType)> {
    let dtypes = row.rule.dtypes(operands.iter().fold(DType::Bool, |dtype, operand| operand.promote(dtype)));
    for operand in operands {
        row.rule.check(row.name(), operand.default_dtype())?;
        operand.check_fits(row.name(), dtypes.0)?;
    }
    Ok(dtypes)
}

/// The value as a scalar of the kind of `dtype`.
fn convert(value: Scalar, dtype: DType) -> Scalar {
    Scalar(match dtype {
        DType::Bool => Number::Bool(value.to_f64() != 0.0),
        _ if dtype.is_float() => Number::Float(value.to_f64()),
        _ => Number::Integer(value.to_i128()),
    })
}
