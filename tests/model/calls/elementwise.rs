//! Elementwise methods. `tests/accuracy` holds each function to its bound; here the question is which elements meet.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::array::{Array, Cell, about, broadcast, exactly, or_f32, round, wrap};
use super::operands::scalar;
use super::{Script, Value};
use cltensor::DType::{self, Bool};
use cltensor::{Operand, Result, Tensor};

type Unary = (&'static str, fn(&Tensor) -> Tensor, fn(f64) -> f64);

macro_rules! unary {
    ($($method:ident $model:expr,)*) => { &[$((stringify!($method), Tensor::$method, $model)),*] };
}

/// They keep the dtype.
const EXACT: &[Unary] = unary! {
    abs f64::abs, floor f64::floor, ceil f64::ceil, round f64::round_ties_even, trunc f64::trunc,
    frac |x| x - x.trunc(), relu |x| if x < 0.0 { 0.0 } else { x }, sign |x| f64::from(x > 0.0) - f64::from(x < 0.0),
};
const TESTS: &[Unary] = unary! {
    isnan |x| x.is_nan().into(), isinf |x| x.is_infinite().into(), isfinite |x| x.is_finite().into(),
    logical_not |x| (x == 0.0).into(),
};
/// No zero's sign and no error in a large argument upsets them, so they may take any result.
const STEADY: &[Unary] = unary! {
    tanh f64::tanh, atan f64::atan, asinh f64::asinh, erf libm::erf, sqrt f64::sqrt, exp f64::exp,
    sigmoid |x| 1.0 / (1.0 + (-x).exp()),
};
const OTHERS: &[Unary] = unary! {
    reciprocal f64::recip, rsqrt |x| x.sqrt().recip(), exp2 f64::exp2, expm1 f64::exp_m1, log f64::ln, log2 f64::log2,
    log10 f64::log10, log1p f64::ln_1p, sin f64::sin, cos f64::cos, tan f64::tan, asin f64::asin, acos f64::acos,
    sinh f64::sinh, cosh f64::cosh, acosh f64::acosh, atanh f64::atanh, erfc libm::erfc,
    lgamma libm::lgamma, ndtr |x| 0.5 * libm::erfc(-x * FRAC_1_SQRT_2), mish |x| x * x.exp().ln_1p().tanh(),
    hardsigmoid |x| ((x + 3.0) / 6.0).clamp(0.0, 1.0), hardswish |x| x * ((x + 3.0) / 6.0).clamp(0.0, 1.0),
    silu |x| x / (1.0 + (-x).exp()), softplus |x| x.exp().ln_1p(), gelu |x| 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
    gelu_tanh |x| x / (1.0 + (-2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).exp()),
};

const WITH_A_CONSTANT: &[Unary] = &[
    ("leaky_relu", |x| x.leaky_relu(0.3), |x| if x > 0.0 { x } else { 0.3 * x }),
    ("elu", |x| x.elu(1.5), |x| if x > 0.0 { x } else { 1.5 * x.exp_m1() }),
];

pub fn exact_function(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(0, |_| true)?;
    let dtype = x.dtype;
    let tensor = &x.tensor;
    match script.random.below(6) {
        0 if dtype != Bool => {
            script.call("square", &[&x], (), x.map(dtype, |x| MUL.of(x, x, dtype)), || Ok(tensor.square()))
        }
        1 if dtype != Bool => {
            let minus = x.map(dtype, |x| MUL.of(x, -1.0, dtype));
            script.call("try_neg", &[&x], (), minus, || tensor.try_neg())
        }
        2 if !dtype.is_float() => {
            let flipped = |x: f64| if dtype == Bool { 1.0 - x } else { wrap(!(x as i128), dtype) };
            script.call("try_not", &[&x], (), x.map(dtype, |x| exactly(flipped(x))), || tensor.try_not())
        }
        3 => {
            let (name, method, model) = script.random.pick(TESTS);
            script.call(name, &[&x], (), x.map(Bool, |x| exactly(model(x))), || Ok(method(tensor)))
        }
        _ => {
            let (name, method, model) = script.random.pick(EXACT);
            let cell =
                |x| exactly(if dtype.is_float() { round(model(x), dtype) } else { wrap(model(x) as i128, dtype) });
            script.call(name, &[&x], (), x.map(dtype, cell), || Ok(method(tensor)))
        }
    }
}

pub fn other_function(script: &mut Script<'_>) -> Result<Value> {
    let (x, (name, method, model)) = if script.random.one_in(2) {
        (script.input(0, |_| true)?, script.random.pick(STEADY))
    } else {
        let shape = script.shape(0);
        let dtype = script.dtype(|_| true);
        let functions = if script.random.one_in(8) { WITH_A_CONSTANT } else { OTHERS };
        (script.fresh(&shape, dtype)?, script.random.pick(functions))
    };
    let dtype = or_f32(x.dtype);
    // Far down its tail, a gelu is judged beside its argument.
    let scale = |x: f64| match name {
        "gelu" | "gelu_tanh" => 32.0 * x,
        "lgamma" => 32.0 * model(x).abs().max(16.0),
        // The model rounds its own argument, which the tail magnifies.
        "ndtr" if dtype == DType::F64 && x.is_finite() => (32.0 + x * x) * model(x),
        _ => 32.0 * model(x),
    };
    let expected = x.cast(dtype).map(dtype, |x| about(model(x), scale(x), dtype));
    script.call(name, &[&x], (), expected, || Ok(method(&x.tensor)))
}

/// An operation whose result is exact, or rounded once.
#[derive(Clone, Copy)]
struct Binary {
    name: &'static str,
    method: fn(&Tensor, Operand) -> Result<Tensor>,
    floats: Option<fn(f64, f64) -> f64>,
    integers: fn(i128, i128) -> i128,
}

impl Binary {
    fn of(&self, x: f64, y: f64, dtype: DType) -> Cell {
        exactly(match self.floats.filter(|_| dtype.is_float()) {
            Some(floats) => round(floats(x, y), dtype),
            None => wrap((self.integers)(x as i128, y as i128), dtype),
        })
    }

    fn takes(&self, dtype: DType) -> bool {
        let is_numeric = matches!(self.name, "try_sub" | "fmod" | "remainder" | "try_rem" | "floor_divide")
            || self.name.ends_with("shift");
        if dtype == Bool { !is_numeric } else { self.floats.is_some() || !dtype.is_float() }
    }
}

macro_rules! binary {
    ($method:ident, $floats:expr, $integers:expr) => {
        Binary { name: stringify!($method), method: Tensor::$method, floats: $floats, integers: $integers }
    };
}

fn larger(x: f64, y: f64) -> f64 {
    if x.is_nan() || y.is_nan() { f64::NAN } else { x.max(y) }
}

fn smaller(x: f64, y: f64) -> f64 {
    -larger(-x, -y)
}

fn floor_divide(x: i128, y: i128) -> i128 {
    (x * y.signum()).checked_div_euclid(y.abs()).unwrap_or(0)
}

const ADD: Binary = binary!(try_add, Some(|x, y| x + y), |x, y| x + y);
const SUB: Binary = binary!(try_sub, Some(|x, y| x - y), |x, y| x - y);
const MUL: Binary = binary!(try_mul, Some(|x, y| x * y), |x, y| x * y);
const AND: Binary = binary!(try_bitand, None, |x, y| x & y);
const OR: Binary = binary!(try_bitor, None, |x, y| x | y);
const XOR: Binary = binary!(try_bitxor, None, |x, y| x ^ y);
const SHL: Binary =
    binary!(bitwise_left_shift, None, |x, y| if (0..64).contains(&y) { x.wrapping_mul(1 << y) } else { 0 });
const SHR: Binary = binary!(bitwise_right_shift, None, |x, y| x >> if (0..64).contains(&y) { y } else { 64 });
const REM: Binary = binary!(try_rem, None, |x, y| if y == 0 { 0 } else { x - y * floor_divide(x, y) });
/// The last four count as expensive, so the graph treats them as it does `exp`.
const RARER: [Binary; 11] = [
    SHL,
    SHR,
    AND,
    OR,
    XOR,
    binary!(maximum, Some(larger), i128::max),
    binary!(minimum, Some(smaller), i128::min),
    binary!(fmod, Some(|x, y| x % y), |x, y| x.checked_rem(y).unwrap_or(0)),
    binary!(floor_divide, None, floor_divide),
    binary!(remainder, None, REM.integers),
    REM,
];

fn zip(x: &Array, y: &Array, dtype: DType, function: impl Fn(f64, f64) -> Cell) -> Option<Array> {
    Some(Array::from_fn(&broadcast(&x.shape, &y.shape)?, dtype, |index| function(x.at(index), y.at(index))))
}

impl Script<'_> {
    /// A shape that broadcasts with this one, and may make it grow.
    pub fn beside(&mut self, shape: &[usize]) -> Vec<usize> {
        let mut other = self.within(shape);
        if self.random.one_in(4) && shape.len() < 4 {
            let grown = shape.iter().map(|&size| if size == 1 { 3 } else { self.random.pick(&[1, size]) });
            other = grown.collect();
            other.splice(..0, self.random.one_in(2).then_some(2));
        }
        other
    }
}

pub fn arithmetic(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(0, |_| true)?;
    let choices = if script.random.one_in(3) { &RARER[..] } else { &[ADD, SUB, MUL] };
    let op = script.random.pick(&choices.iter().filter(|op| op.takes(x.dtype)).collect::<Vec<_>>());
    let shape = if script.random.one_in(20) && !script.scope.large { script.shape(0) } else { script.beside(&x.shape) };
    let promotes = x.dtype.is_float() && script.scope.dtypes.contains(&DType::I8) && script.random.one_in(8);
    let (y, operand) = script.partner_or_scalar(&x, &shape, if promotes { DType::I8 } else { x.dtype })?;
    let Some(expected) = zip(&x, &y, x.dtype, |left, right| op.of(left, right, x.dtype)) else {
        assert!((op.method)(&x.tensor, operand).is_err(), "{} took {:?} and {shape:?}", op.name, x.shape);
        return Ok(x);
    };
    script.call(op.name, &[&x, &y], (), expected, || (op.method)(&x.tensor, operand))
}

type Pair = (&'static str, fn(&Tensor, Operand) -> Result<Tensor>, fn(f64, f64) -> f64);

macro_rules! pairs {
    ($($method:ident $model:expr,)*) => { &[$((stringify!($method), Tensor::$method, $model)),*] };
}

const COMPARISONS: &[Pair] = pairs! {
    eq |x, y| (x == y).into(), ne |x, y| (x != y).into(), lt |x, y| (x < y).into(), le |x, y| (x <= y).into(),
    gt |x, y| (x > y).into(), ge |x, y| (x >= y).into(),
};
const OF_FLOATS: &[Pair] = pairs! {
    try_div |x, y| x / y, atan2 f64::atan2, hypot f64::hypot, pow f64::powf,
    remainder |x, y| if x % y != 0.0 && (x % y < 0.0) != (y < 0.0) { x % y + y } else { x % y },
};

pub fn other_pair(script: &mut Script<'_>) -> Result<Value> {
    if script.random.one_in(2) {
        let x = script.input(0, |_| true)?;
        let (name, method, model) = script.random.pick(COMPARISONS);
        let shape = script.beside(&x.shape);
        let (y, operand) = script.partner_or_scalar(&x, &shape, x.dtype)?;
        let expected = zip(&x, &y, Bool, |x, y| exactly(model(x, y))).unwrap();
        return script.call(name, &[&x, &y], (), expected, || method(&x.tensor, operand));
    }
    // These tell the zeros apart, which the model does only in new operands.
    let shape = script.shape(0);
    let dtype = script.dtype(DType::is_float);
    let other = script.beside(&shape);
    let (name, method, model) = script.random.pick(OF_FLOATS);
    let x = script.fresh(&shape, dtype)?;
    if script.random.one_in(4) {
        let exponent = script.random.pick(&[-3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0, 4.0, 7.0, 1.25]);
        let expected = x.map(dtype, |x| about(x.powf(exponent), 32.0 * x.powf(exponent), dtype));
        return script.call("pow", &[&x], exponent, expected, || x.tensor.pow(exponent));
    }
    let y = script.fresh(&other, dtype)?;
    let expected = zip(&x, &y, dtype, |x, y| about(model(x, y), 32.0 * model(x, y), dtype)).unwrap();
    script.call(name, &[&x, &y], (), expected, || method(&x.tensor, (&y.tensor).into()))
}

pub fn choice(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(0, |_| true)?;
    let first = script.beside(&x.shape);
    let second = script.within(&x.shape);
    let dtype = x.dtype;
    let (y, operand) = script.partner_or_scalar(&x, &first, dtype)?;
    let shape = broadcast(&x.shape, &y.shape).unwrap();
    let tensor = &x.tensor;
    if script.random.one_in(3) {
        let (top, limit) = script.partner_or_scalar(&x, &second, dtype)?;
        let expected = Array::from_fn(&shape, dtype, |at| exactly(smaller(larger(x.at(at), y.at(at)), top.at(at))));
        return script.call("clamp", &[&x, &y, &top], (), expected, || tensor.clamp(operand, limit));
    }
    let mask = script.mask(&second)?;
    let expected = Array::from_fn(&shape, dtype, |at| if mask.at(at) != 0.0 { y.cell(at) } else { x.cell(at) });
    let inputs = [("mask", &mask.tensor), ("y", &y.tensor), ("x", tensor)];
    match script.random.below(5) {
        0 => script.call("from_expr", &[&mask, &y, &x], (), expected, || Tensor::from_expr("mask ? y : x", &inputs)),
        1 | 2 => script.call("where_cond", &[&mask, &y, &x], (), expected, || mask.tensor.where_cond(operand, tensor)),
        _ => script.call("masked_fill", &[&x, &mask, &y], (), expected, || tensor.masked_fill(&mask.tensor, operand)),
    }
}

pub fn conversion(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(0, |_| true)?;
    let dtype = if script.scope.dtypes == [x.dtype] { Bool } else { script.dtype(|_| true) };
    script.call("to_dtype", &[&x], (), x.cast(dtype), || x.tensor.to_dtype(dtype))
}

type Update = (&'static str, fn(&mut Tensor, Operand) -> Result<()>, Binary);

const UPDATES: [Update; 9] = [
    ("try_add_assign", Tensor::try_add_assign, ADD),
    ("try_sub_assign", Tensor::try_sub_assign, SUB),
    ("try_mul_assign", Tensor::try_mul_assign, MUL),
    ("try_rem_assign", Tensor::try_rem_assign, REM),
    ("try_bitand_assign", Tensor::try_bitand_assign, AND),
    ("try_bitor_assign", Tensor::try_bitor_assign, OR),
    ("try_bitxor_assign", Tensor::try_bitxor_assign, XOR),
    ("try_shl_assign", Tensor::try_shl_assign, SHL),
    ("try_shr_assign", Tensor::try_shr_assign, SHR),
];

pub fn update(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(0, |_| true)?;
    let dtype = x.dtype;
    if script.random.one_in(8) {
        let quarters = dtype.is_float().then(|| x.map(dtype, |x| about(x / 4.0, x, dtype)));
        return script.write("try_div_assign", (x, vec![]), 4, quarters, |x| x.try_div_assign(scalar(4.0, dtype)));
    }
    let (name, method, op) =
        script.random.pick(&UPDATES.iter().filter(|update| update.2.takes(dtype)).collect::<Vec<_>>());
    let shape = if script.random.one_in(10) && !script.scope.large { script.shape(0) } else { script.within(&x.shape) };
    let (y, operand) = script.partner_or_scalar(&x, &shape, dtype)?;
    let expected = zip(&x, &y, dtype, |x, y| op.of(x, y, dtype)).filter(|result| result.shape == x.shape);
    script.write(name, (x, vec![y]), (), expected, |x| method(x, operand))
}
