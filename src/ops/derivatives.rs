//! The formulas that are too long for a row of the table.

use std::f64::consts::PI;

use super::formula::{Formula, G, X, Y};
use super::special::BERNOULLI;

/// The density of the standard normal distribution.
pub(super) fn normal_pdf(x: Formula) -> Formula {
    (x.square() * -0.5).exp() * 0.3989422804014327
}

/// The derivative of `X sigmoid(X)`.
pub(super) fn silu_derivative() -> Formula {
    let gate = X.sigmoid();
    gate * (1.0 + X * (1.0 - gate))
}

/// The derivative of `X sigmoid(linear X + cubic X^3)`.
pub(super) fn gelu_tanh_derivative(linear: f64, cubic: f64) -> Formula {
    let gate = (X * (linear + cubic * X.square())).sigmoid();
    // Far from zero, `bell` is zero. It is multiplied by one `X` at a time, since a power of `X` could be infinite.
    let bell = gate * (1.0 - gate) * X;
    gate + bell * linear + bell * X * X * (3.0 * cubic)
}

/// The VJP of `log(exp(own) + exp(other))` for `own`. Two operands of `-inf` get nothing, and two of `inf` half each.
pub(super) fn logaddexp_vjp(own: Formula, other: Formula) -> Formula {
    let are_one_infinity = own.eq(other).try_bitand(own.isinf());
    let lead = are_one_infinity.where_cond(own.minimum(0.0), own - other);
    G * lead.sigmoid()
}

/// The VJP of `maximum` or `minimum` for an operand that `loses` where it is not chosen. A tie gives half to each.
pub(super) fn extremum_vjp(loses: Formula) -> Formula {
    loses.where_cond(0.0, X.eq(Y).where_cond(G * 0.5, G))
}

/// `G * numerator / (X^2 + Y^2)`, or zero at the origin. No square is formed, since it could overflow or underflow.
pub(super) fn atan2_vjp(numerator: Formula) -> Formula {
    let at_origin = X.eq(0.0).try_bitand(Y.eq(0.0));
    let radius = at_origin.where_cond(1.0, X).hypot(Y);
    at_origin.where_cond(0.0, G * (numerator / radius / radius))
}

/// The derivative of digamma: seven steps of its recurrence, and then its asymptotic series. Below a half, it is
/// reflected.
pub(super) fn trigamma(x: Formula) -> Formula {
    let reflects = x.lt(0.5);
    let start = reflects.where_cond(1.0 - x, x);
    let u = (start + 7.0).reciprocal();
    let square = u.square();
    let series = BERNOULLI[..7].iter().rev().fold(square * BERNOULLI[7], |sum, &number| (sum + number) * square);
    let tail = u * (1.0 + u * 0.5 + series);
    let sum = (0..7).rev().fold(tail, |sum, step| sum + (start + f64::from(step)).reciprocal().square());
    // The side that is not chosen stays off the poles, or its own derivative would be NaN.
    let angle = reflects.where_cond(x - x.round(), 0.5) * PI;
    reflects.where_cond((PI / angle.sin()).square() - sum, sum)
}
