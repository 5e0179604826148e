//! What an expression can call, and how each call becomes tensor methods.

use super::constants;
use crate::args::Value;
use crate::error::bail;
use crate::ops::{Binary, DTypeRule, Unary};
use crate::scalar::Number;
use crate::{DType, Device, Operand, Result, Scalar, Tensor};

/// Names from C and NumPy, with the method that does the same.
const SYNONYMS: [(&str, &str); 8] = [
    ("fabs", "abs"),
    ("max", "maximum"),
    ("fmax", "maximum"),
    ("min", "minimum"),
    ("fmin", "minimum"),
    ("rint", "round"),
    ("clip", "clamp"),
    ("where", "where_cond"),
];

#[derive(Debug, Clone, Copy)]
pub(super) enum Function {
    Unary(Unary),
    Binary(Binary),
    Negate,
    Invert,
    /// A bitwise operation on whether each operand is non-zero.
    Logic(Binary),
    /// `?:` and `where_cond`.
    Choose,
    Clamp,
    MaskedFill,
    /// A method that is composed from rows of the table.
    Composed(fn(&Tensor) -> Tensor),
    /// A composed method whose second argument is a constant.
    WithConstant(fn(&Tensor, f64) -> Tensor),
}

impl Function {
    /// The function of a public elementwise method, or why there is none.
    pub fn named(name: &str) -> Result<Function, String> {
        let unary = Unary::ALL.iter().map(|&op| (op.row(), Function::Unary(op)));
        let binary = Binary::ALL.iter().map(|&op| (op.row(), Function::Binary(op)));
        let rows = unary.chain(binary).filter(|(row, _)| row.is_public()).map(|(row, function)| (row.name(), function));
        let others = [
            ("pow", Function::Binary(Binary::Pow)),
            ("nextafter", Function::Binary(Binary::NextAfter)),
            ("clamp", Function::Clamp),
            ("where_cond", Function::Choose),
            ("masked_fill", Function::MaskedFill),
            ("hardsigmoid", Function::Composed(Tensor::hardsigmoid)),
            ("hardswish", Function::Composed(Tensor::hardswish)),
            ("mish", Function::Composed(Tensor::mish)),
            ("leaky_relu", Function::WithConstant(Tensor::leaky_relu)),
            ("elu", Function::WithConstant(Tensor::elu)),
        ];
        rows.chain(others).find(|known| known.0 == name).map(|known| known.1).ok_or_else(|| {
            let synonym = SYNONYMS.iter().find(|synonym| synonym.0 == name);
            let advice = synonym.map_or("the name of an elementwise method of Tensor", |synonym| synonym.1);
            format!("there is no function `{name}`: use {advice}")
        })
    }

    pub fn arity(self) -> usize {
        match self {
            Function::Unary(_) | Function::Negate | Function::Invert | Function::Composed(_) => 1,
            Function::Binary(_) | Function::Logic(_) | Function::WithConstant(_) => 2,
            Function::Choose | Function::Clamp | Function::MaskedFill => 3,
        }
    }

    /// Takes the arguments off the top of `stack`.
    pub fn apply(self, stack: &mut Vec<Value>, context: ScalarContext<'_>) -> Result<Value> {
        let mut arguments = stack.drain(stack.len() - self.arity()..);
        let mut next = || arguments.next().expect("the parser counts the arguments");
        let tensor = match (self, next()) {
            (Function::Unary(op), value) => return unary(op, value),
            (Function::Binary(op), value) => return binary(op, value, next()),
            (Function::Logic(op), value) => return binary(op, truth(value)?, truth(next())?),
            (Function::Choose, value) => return choose(truth(value)?, next(), next(), context),
            (Function::Negate, Value::Tensor(tensor)) => tensor.try_neg()?,
            (Function::Negate, Value::Scalar(scalar)) => return constants::negate(scalar).map(Value::Scalar),
            (Function::Invert, Value::Tensor(tensor)) => tensor.try_not()?,
            (Function::Invert, value @ Value::Scalar(Scalar(Number::Bool(_)))) => {
                return unary(Unary::LogicalNot, value);
            }
            (Function::Invert, Value::Scalar(scalar)) => {
                DTypeRule::Bits.check("not", scalar.default_dtype())?;
                return Ok(Value::Scalar(Scalar(Number::Integer(!scalar.to_i128()))));
            }
            (Function::Clamp, Value::Tensor(tensor)) => tensor.clamp(Operand(next()), Operand(next()))?,
            (Function::Clamp, value) => {
                return binary(Binary::Minimum, binary(Binary::Maximum, value, next())?, next());
            }
            (Function::Composed(method), value) => method(&context.tensor(value)?),
            (Function::WithConstant(method), value) => match next() {
                Value::Scalar(constant) => method(&context.tensor(value)?, constant.to_f64()),
                Value::Tensor(_) => bail!(InvalidArgument, "activation", "its second argument must be a constant"),
            },
            (Function::MaskedFill, value) => {
                context.tensor(value)?.masked_fill(&context.tensor(truth(next())?)?, Operand(next()))?
            }
        };
        Ok(Value::Tensor(tensor))
    }
}

/// The device and the float dtype that a scalar gets where a tensor is needed.
#[derive(Clone, Copy)]
pub(super) struct ScalarContext<'a> {
    pub device: &'a Device,
    /// f32, or f64 where the text names such an input, whose precision a constant must not spoil.
    pub float: DType,
}

impl ScalarContext<'_> {
    /// A scalar becomes a tensor with no axes: bool, i64 or a float.
    pub fn tensor(self, value: Value) -> Result<Tensor> {
        match value {
            Value::Tensor(tensor) => Ok(tensor),
            Value::Scalar(scalar) => {
                let dtype = if scalar.default_dtype().is_float() { self.float } else { scalar.default_dtype() };
                Tensor::filled("from_expr", &[], scalar, dtype, self.device)
            }
        }
    }
}

/// Whether a value is non-zero, as C's conditions ask.
fn truth(value: Value) -> Result<Value> {
    Ok(match value {
        Value::Tensor(tensor) => Value::Tensor(tensor.to_dtype(DType::Bool)?),
        Value::Scalar(scalar) => Value::Scalar((scalar.to_f64() != 0.0).into()),
    })
}

fn unary(op: Unary, value: Value) -> Result<Value> {
    match value {
        Value::Tensor(tensor) => {
            op.row().rule.check(op.row().name(), tensor.dtype())?;
            Ok(Value::Tensor(tensor.unary(op)))
        }
        Value::Scalar(scalar) => constants::unary(op, scalar).map(Value::Scalar),
    }
}

fn binary(op: Binary, left: Value, right: Value) -> Result<Value> {
    match (op, left, right) {
        (_, Value::Scalar(left), Value::Scalar(right)) => constants::binary(op, left, right).map(Value::Scalar),
        (Binary::Pow, Value::Tensor(base), exponent) => base.pow(Operand(exponent)).map(Value::Tensor),
        (Binary::NextAfter, Value::Tensor(from), to) => from.nextafter(Operand(to)).map(Value::Tensor),
        (Binary::NextAfter, Value::Scalar(from), Value::Tensor(to)) => {
            Tensor::full_unchecked(&[], from, to.dtype().or_f32(), to.device()).nextafter(to).map(Value::Tensor)
        }
        (_, left, right) => Tensor::binary(op, Operand(left), Operand(right)).map(Value::Tensor),
    }
}

fn choose(condition: Value, if_true: Value, if_false: Value, context: ScalarContext<'_>) -> Result<Value> {
    let (if_true, if_false) = match (&condition, if_true, if_false) {
        (Value::Scalar(condition), Value::Scalar(if_true), Value::Scalar(if_false)) => {
            return Ok(Value::Scalar(constants::choose(condition.to_f64() != 0.0, if_true, if_false)));
        }
        (_, float @ Value::Scalar(Scalar(Number::Float(_))), other @ Value::Scalar(_)) => {
            (Value::Tensor(context.tensor(float)?), other)
        }
        (_, other @ Value::Scalar(_), float @ Value::Scalar(Scalar(Number::Float(_)))) => {
            (other, Value::Tensor(context.tensor(float)?))
        }
        (_, if_true, if_false) => (if_true, if_false),
    };
    context.tensor(condition)?.where_cond(Operand(if_true), Operand(if_false)).map(Value::Tensor)
}
