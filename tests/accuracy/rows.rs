//! The rows of the table of elementwise operations, each with its stated bound and what it should give.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use cltensor::{DType, Result, Tensor};

use crate::accuracy::special::{digamma, erfinv, logaddexp, next_after};

/// No method calls it. `draws.rs` checks it through `Rng`, which is its only user.
const BEHIND_RNG: [&str; 1] = ["mul_high"];

/// Ignores its second operand if the row has one only. It is precise enough to judge f32, and gives IEEE 754's special
/// values. The answers from mpmath judge it in turn.
pub type OfFloats = fn(f64, f64) -> f64;
/// The true result, at least in its low 64 bits.
pub type OfIntegers = fn(i128, i128) -> i128;

pub struct Row {
    pub name: &'static str,
    pub is_binary: bool,
    /// In units in the last place. Zero means correctly rounded.
    pub ulps: f64,
    /// Whether `ulps` applies only to f32 on a device without exact division, and the row is otherwise exact.
    pub is_division: bool,
    /// Whether its terms may cancel where every operand is negative.
    pub cancels: bool,
    pub floats: Option<OfFloats>,
    pub integers: Option<OfIntegers>,
}

impl Row {
    /// A result below this size is judged by the last place of this size.
    pub fn least_size(&self, (x, y): (f64, f64)) -> f64 {
        let nearest = if self.is_binary { x.max(y) } else { x };
        if self.cancels && nearest < 0.0 { (-nearest).clamp(1.0, 16.0) } else { 0.0 }
    }

    pub fn call(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        match self.name {
            "negate" => x.try_neg(),
            "invert_bits" => x.try_not(),
            name if self.is_binary => Tensor::from_expr(&format!("{name}(x, y)"), &[("x", x), ("y", y)]),
            name => Tensor::from_expr(&format!("{name}(x)"), &[("x", x)]),
        }
    }
}

/// Every function that the manual gives a bound. A test in `src/ops` makes sure that none is missing there.
pub fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for line in include_str!("../../docs/accuracy.md").lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let division = cells[2].strip_prefix("exact, or ");
        let cancelling = cells[2].strip_suffix(", cancelling");
        let is_division = division.is_some();
        let cancels = cancelling.is_some();
        let ulps = if cells[2] == "exact" { 0.0 } else { division.or(cancelling).unwrap_or(cells[2]).parse().unwrap() };
        for name in cells[1].split('`').skip(1).step_by(2).filter(|name| !BEHIND_RNG.contains(name)) {
            let (is_binary, (floats, integers)) = match (of_one(name), of_two(name)) {
                (Some(functions), _) => (false, functions),
                (_, Some(functions)) => (true, functions),
                _ => panic!("{name} has no reference: add one to tests/accuracy/rows.rs"),
            };
            rows.push(Row { name, is_binary, ulps, is_division, cancels, floats, integers });
        }
    }
    assert!(!rows.is_empty(), "docs/accuracy.md has no table");
    rows
}

type References = Option<(Option<OfFloats>, Option<OfIntegers>)>;

fn floats(function: OfFloats) -> References {
    Some((Some(function), None))
}

fn integers(function: OfIntegers) -> References {
    Some((None, Some(function)))
}

fn both(of_floats: OfFloats, of_integers: OfIntegers) -> References {
    Some((Some(of_floats), Some(of_integers)))
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn of_one(name: &str) -> References {
    match name {
        "abs" => both(|x, _| x.copysign(1.0), |x, _| x.abs()),
        "sign" => both(|x, _| if x == 0.0 || x.is_nan() { 0.0 } else { x.signum() }, |x, _| x.signum()),
        "square" => both(|x, _| x * x, |x, _| x.wrapping_mul(x)),
        "reciprocal" => floats(|x, _| x.recip()),
        "sqrt" => floats(|x, _| x.sqrt()),
        "rsqrt" => floats(|x, _| x.sqrt().recip()),
        "exp" => floats(|x, _| x.exp()),
        "exp2" => floats(|x, _| x.exp2()),
        "expm1" => floats(|x, _| x.exp_m1()),
        "log" => floats(|x, _| x.ln()),
        "log2" => floats(|x, _| x.log2()),
        "log10" => floats(|x, _| x.log10()),
        "log1p" => floats(|x, _| x.ln_1p()),
        "sin" => floats(|x, _| x.sin()),
        "cos" => floats(|x, _| x.cos()),
        "tan" => floats(|x, _| x.tan()),
        "asin" => floats(|x, _| x.asin()),
        "acos" => floats(|x, _| x.acos()),
        "atan" => floats(|x, _| x.atan()),
        "sinh" => floats(|x, _| x.sinh()),
        "cosh" => floats(|x, _| x.cosh()),
        "tanh" => floats(|x, _| x.tanh()),
        "asinh" => floats(|x, _| libm::asinh(x)),
        "acosh" => floats(|x, _| if x >= 1.0 { libm::acosh(x) } else { f64::NAN }),
        "atanh" => floats(|x, _| (x.ln_1p() - (-x).ln_1p()) / 2.0),
        "erf" => floats(|x, _| libm::erf(x)),
        "erfc" => floats(|x, _| libm::erfc(x)),
        "erfinv" => floats(|x, _| erfinv(x)),
        "lgamma" => floats(|x, _| libm::lgamma(x)),
        "digamma" => floats(|x, _| digamma(x)),
        "signbit" => both(|x, _| (x.to_bits() >> 63) as f64, |x, _| (x < 0).into()),
        "floor" => both(|x, _| libm::floor(x), |x, _| x),
        "ceil" => both(|x, _| libm::ceil(x), |x, _| x),
        "round" => both(|x, _| libm::rint(x), |x, _| x),
        "trunc" => both(|x, _| libm::trunc(x), |x, _| x),
        "frac" => both(|x, _| x % 1.0 + 0.0, |_, _| 0),
        "sigmoid" => floats(|x, _| sigmoid(x)),
        "relu" => both(|x, _| if x.is_nan() || x >= 0.0 { x } else { 0.0 }, |x, _| x.max(0)),
        "ndtr" => floats(|x, _| libm::erfc(-x * FRAC_1_SQRT_2) / 2.0),
        "gelu" => floats(|x, _| x * (libm::erfc(-x * FRAC_1_SQRT_2) / 2.0)),
        "gelu_tanh" => floats(|x, _| x * sigmoid((8.0 / PI).sqrt() * (x + 0.044715 * x.powi(3)))),
        "silu" => floats(|x, _| x * sigmoid(x)),
        "softplus" => floats(|x, _| x.max(0.0) + (-x.abs()).exp().ln_1p()),
        "isnan" => both(|x, _| x.is_nan().into(), |_, _| 0),
        "isinf" => both(|x, _| x.is_infinite().into(), |_, _| 0),
        "isfinite" => both(|x, _| x.is_finite().into(), |_, _| 1),
        "logical_not" => both(|x, _| (x == 0.0).into(), |x, _| (x == 0).into()),
        "negate" => both(|x, _| -x, |x, _| -x),
        "invert_bits" => integers(|x, _| -1 - x),
        _ => None,
    }
}

fn of_two(name: &str) -> References {
    match name {
        "add" => both(|x, y| x + y, |x, y| x + y),
        "sub" => both(|x, y| x - y, |x, y| x - y),
        "mul" => both(|x, y| x * y, i128::wrapping_mul),
        "div" => floats(|x, y| x / y),
        "bitand" => integers(|x, y| x & y),
        "bitor" => integers(|x, y| x | y),
        "bitxor" => integers(|x, y| x ^ y),
        "bitwise_left_shift" => integers(|x, y| if (0..64).contains(&y) { x.wrapping_mul(1 << y) } else { 0 }),
        "bitwise_right_shift" => integers(|x, y| x.div_euclid(1 << if (0..64).contains(&y) { y } else { 64 })),
        "logaddexp" => floats(logaddexp),
        "copysign" => floats(|x, y| if y.is_sign_negative() { -x.abs() } else { x.abs() }),
        "nextafter" => floats(|x, y| next_after(x, y, DType::F64)),
        "pow" => both(f64::powf, integer_power),
        "remainder" => both(float_remainder, |x, y| if y == 0 { 0 } else { x - y * integer_quotient(x, y) }),
        "fmod" => both(libm::fmod, |x, y| if y == 0 { 0 } else { x - y * (x / y) }),
        "floor_divide" => both(float_quotient, integer_quotient),
        "atan2" => floats(f64::atan2),
        "hypot" => floats(f64::hypot),
        // Of two zeros, the first is kept.
        "maximum" => both(|x, y| if y > x || y.is_nan() { y } else { x }, i128::max),
        "minimum" => both(|x, y| if y < x || y.is_nan() { y } else { x }, i128::min),
        "eq" => both(|x, y| (x == y).into(), |x, y| (x == y).into()),
        "ne" => both(|x, y| (x != y).into(), |x, y| (x != y).into()),
        "lt" => both(|x, y| (x < y).into(), |x, y| (x < y).into()),
        "le" => both(|x, y| (x <= y).into(), |x, y| (x <= y).into()),
        "gt" => both(|x, y| (x > y).into(), |x, y| (x > y).into()),
        "ge" => both(|x, y| (x >= y).into(), |x, y| (x >= y).into()),
        _ => None,
    }
}

fn float_remainder(x: f64, y: f64) -> f64 {
    let rest = libm::fmod(x, y);
    if rest == 0.0 || rest.signum() == y.signum() { rest } else { rest + y }
}

/// A quotient that has rounded up to a whole number is caught by the sign of what it leaves.
fn float_quotient(x: f64, y: f64) -> f64 {
    let floor = (x / y).floor();
    let left = if floor == 0.0 { x } else { (-floor).mul_add(y, x) };
    match () {
        () if x.is_infinite() && y != 0.0 => f64::NAN,
        () if floor.is_finite() && left != 0.0 && left.signum() != y.signum() => floor - 1.0,
        () => floor,
    }
}

fn integer_quotient(x: i128, y: i128) -> i128 {
    if y == 0 { 0 } else { (x * y.signum()).div_euclid(y.abs()) }
}

fn integer_power(x: i128, y: i128) -> i128 {
    match y {
        ..0 if x.abs() == 1 => x.pow(u32::from(y % 2 != 0)),
        ..0 => 0,
        0 => 1,
        _ => integer_power(x.wrapping_mul(x), y / 2).wrapping_mul(if y % 2 == 1 { x } else { 1 }),
    }
}
