//! Works out the parts of an expression that hold no input, in f64 or i64, with the table's Rust functions.
//!
//! The results stay scalars, so `x * (1 / 3)` keeps the dtype of `x`, and costs the kernel nothing.

use crate::error::{Result, bail};
use crate::ops::math::{FloorDivision, Integer, Libm, VectorMath};
use crate::ops::table::{binary_table, unary_table};
use crate::ops::{Binary, Row, Rule, Unary};
use crate::scalar::Number;
use crate::{DType, Scalar};

/// Returns a row's function of the arguments, if it is the function for `$dtype`.
macro_rules! call {
    ($dtype:ident ($($argument:ident)*) float($function:expr, $text:literal)) => {
        call!($dtype.is_float(), f64, $function, $($argument.to_f64()),*)
    };
    ($dtype:ident ($($argument:ident)*) int($function:expr, $text:literal)) => {
        call!(!$dtype.is_float(), i64, $function, $($argument.to_i128() as i64),*)
    };
    ($applies:expr, $type:ty, $function:expr, $($argument:expr),*) => {
        if $applies {
            type T = $type;
            let function: fn($(call!(@ T $argument)),*) -> _ = $function;
            return Scalar::from(function($($argument),*));
        }
    };
    (@ $type:ident $argument:expr) => { $type };
}

macro_rules! evaluator {
    ($name:ident $op:ident $parameters:tt $arguments:tt;
     $($(#[$doc:meta])* $variant:ident $visibility:vis $method:ident: $rule:ident $cost:literal, $($kind:ident $code:tt)+;)*) => {
        fn $name(op: $op, dtype: DType, $parameters: evaluator!(@ $arguments)) -> Scalar {
            match op {
                $($op::$variant => { $(call!(dtype $arguments $kind $code);)+ })*
            }
            unreachable!("the rule picks a dtype that the row has")
        }
    };
    (@ ($one:ident)) => { [Scalar; 1] };
    (@ ($one:ident $two:ident)) => { [Scalar; 2] };
}
macro_rules! unary_rows { ($($rows:tt)*) => { evaluator!(evaluate_unary Unary [a] (a); $($rows)*); }; }
macro_rules! binary_rows { ($($rows:tt)*) => { evaluator!(evaluate_binary Binary [a, b] (a b); $($rows)*); }; }
unary_table!(unary_rows);
binary_table!(binary_rows);

pub(super) fn unary(op: Unary, value: Scalar) -> Result<Scalar> {
    let (operand, result) = dtypes(op.row(), &[value])?;
    Ok(convert(evaluate_unary(op, operand, [value]), result))
}

pub(super) fn binary(op: Binary, left: Scalar, right: Scalar) -> Result<Scalar> {
    let (operands, result) = dtypes(op.row(), &[left, right])?;
    if op == Binary::Pow && !operands.is_float() && right.to_f64() < 0.0 {
        bail!(InvalidArgument, "pow", "an integer cannot be raised to the power {right}; use a float exponent");
    }
    Ok(convert(evaluate_binary(op, operands, [left, right]), result))
}

/// Exact for every integer, so that the least i64 can be written.
pub(super) fn negate(value: Scalar) -> Result<Scalar> {
    Rule::NoBool.check("neg", value.default_dtype())?;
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
