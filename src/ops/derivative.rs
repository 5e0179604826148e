//! The table's column of derivatives: formulas, as data.
//!
//! A formula gives the gradient of one operand, from the gradient [`G`] of the result [`R`] and the operands [`X`] and
//! [`Y`]. It is made of the table's own rows, so it fuses, and has a derivative itself.

use std::f64::consts::PI;
use std::ops::{Add, Div, Mul, Neg, Sub};

use super::special::BERNOULLI;
use super::table::{Binary, Unary, binary_methods, unary_methods};

/// Each is made once, for the life of the process. So a formula can be copied, and a part that is used twice is shared.
#[derive(Clone, Copy)]
pub(crate) struct Derivative(pub &'static Term);

pub(crate) enum Term {
    /// `G`, `R`, `X` or `Y`, by its place in that list.
    Given(usize),
    Number(f64),
    Unary(Unary, Derivative),
    Binary(Binary, [Derivative; 2]),
    Choice([Derivative; 3]),
}

pub(super) const G: Derivative = Derivative(&Term::Given(0));
pub(super) const R: Derivative = Derivative(&Term::Given(1));
pub(super) const X: Derivative = Derivative(&Term::Given(2));
pub(super) const Y: Derivative = Derivative(&Term::Given(3));

impl Derivative {
    #[inline(never)]
    fn new(term: Term) -> Derivative {
        Derivative(Box::leak(Box::new(term)))
    }

    pub fn reads(self, given: usize) -> bool {
        match self.0 {
            Term::Given(place) => *place == given,
            Term::Number(_) => false,
            Term::Unary(_, operand) => operand.reads(given),
            Term::Binary(_, operands) => operands.iter().any(|operand| operand.reads(given)),
            Term::Choice(operands) => operands.iter().any(|operand| operand.reads(given)),
        }
    }

    pub(super) fn choose(self, if_true: impl Into<Derivative>, if_false: impl Into<Derivative>) -> Derivative {
        Derivative::new(Term::Choice([self, if_true.into(), if_false.into()]))
    }
}

impl From<f64> for Derivative {
    fn from(number: f64) -> Derivative {
        Derivative::new(Term::Number(number))
    }
}

macro_rules! of_one {
    ($($(#[$doc:meta])* $variant:ident $visibility:vis $method:ident;)*) => {
        #[allow(dead_code, reason = "a formula may use any row")]
        impl Derivative {$(
            pub(super) fn $method(self) -> Derivative {
                Derivative::new(Term::Unary(Unary::$variant, self))
            }
        )*}
    };
}
unary_methods!(of_one);

macro_rules! of_two {
    ($($(#[$doc:meta])* $variant:ident $visibility:vis $method:ident;)*) => {
        #[allow(dead_code, reason = "a formula may use any row")]
        impl Derivative {$(
            pub(super) fn $method(self, other: impl Into<Derivative>) -> Derivative {
                Derivative::new(Term::Binary(Binary::$variant, [self, other.into()]))
            }
        )*}
    };
}
binary_methods!(of_two);

macro_rules! operators {
    ($($op:ident $method:ident $row:ident),*) => {$(
        impl<S: Into<Derivative>> $op<S> for Derivative {
            type Output = Derivative;

            fn $method(self, other: S) -> Derivative {
                self.$row(other)
            }
        }

        impl $op<Derivative> for f64 {
            type Output = Derivative;

            fn $method(self, other: Derivative) -> Derivative {
                Derivative::from(self).$row(other)
            }
        }
    )*};
}
operators!(Add add try_add, Sub sub try_sub, Mul mul try_mul, Div div try_div);

impl Neg for Derivative {
    type Output = Derivative;

    fn neg(self) -> Derivative {
        self.negate()
    }
}

/// The standard normal density.
pub(super) fn density(x: Derivative) -> Derivative {
    (x.square() * -0.5).exp() * 0.3989422804014327
}

/// The derivative of `X sigmoid(X)`.
pub(super) fn of_silu() -> Derivative {
    let gate = X.sigmoid();
    gate * (1.0 + X * (1.0 - gate))
}

/// The derivative of `X sigmoid(linear X + cubic X^3)`. Far from zero the bell is zero, and the order of the products
/// keeps an overflowed power of `X` away from it.
pub(super) fn of_gelu_tanh(linear: f64, cubic: f64) -> Derivative {
    let gate = (X * (linear + cubic * X.square())).sigmoid();
    let bell = gate * (1.0 - gate) * X;
    gate + bell * linear + bell * X * X * (3.0 * cubic)
}

/// The share of `G` for one term of `log(exp(own) + exp(other))`. Terms of `-inf` have none, and two of `inf` half each.
pub(super) fn share_of_sum(own: Derivative, other: Derivative) -> Derivative {
    let lead = own.eq(other).try_bitand(own.isinf()).choose(own.minimum(0.0), own - other);
    G * lead.sigmoid()
}

/// The share of `G` for one of two operands, which `loses` to the other, or ties with it.
pub(super) fn shared(loses: Derivative) -> Derivative {
    loses.choose(0.0, X.eq(Y).choose(G * 0.5, G))
}

/// `G * side / (X^2 + Y^2)`, or zero at the origin. No square is formed, since it could leave the range.
pub(super) fn over_squared_radius(side: Derivative) -> Derivative {
    let at_origin = X.eq(0.0).try_bitand(Y.eq(0.0));
    let radius = at_origin.choose(1.0, X).hypot(Y);
    at_origin.choose(0.0, G * (side / radius / radius))
}

/// The derivative of digamma: seven steps of its recurrence and then its asymptotic series, reflected below a half.
pub(super) fn trigamma(x: Derivative) -> Derivative {
    let reflects = x.lt(0.5);
    let start = reflects.choose(1.0 - x, x);
    let u = (start + 7.0).reciprocal();
    let square = u.square();
    let series = BERNOULLI[..7].iter().rev().fold(square * BERNOULLI[7], |sum, &number| (sum + number) * square);
    let tail = u * (1.0 + u * 0.5 + series);
    let sum = (0..7).rev().fold(tail, |sum, step| sum + (start + f64::from(step)).reciprocal().square());
    // The side that is not chosen stays off the poles, or its own derivative would be NaN.
    let angle = reflects.choose(x - x.round(), 0.5) * PI;
    reflects.choose((PI / angle.sin()).square() - sum, sum)
}
