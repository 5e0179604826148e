//! The implicit QR iteration on a symmetric tridiagonal or an upper bidiagonal matrix, whose diagonal is `d` and whose
//! off-diagonal is `e`.

use super::matrix::{Matrix, rotate};
use crate::plan::Factor;

/// The matrix has a norm of about 1. An element below this is negligible beside that, and products of a few numbers
/// above it are still normal.
const FLOOR: f64 = 1e-100;

/// The sides of the matrix, as indices of their vectors.
const LEFT: usize = 0;
const RIGHT: usize = 1;

pub(super) fn diagonalize(bands: &mut Matrix<'_>, sides: &mut [Matrix<'_>], is_symmetric: bool) {
    let mut budget = Factor::most_rotations(bands.rows);
    let mut end = bands.rows - 1;
    let mut last_start = bands.rows;
    let mut is_backwards = false;
    let [d, e] = bands.pair([0, 1]);
    let tolerance = f64::EPSILON * if is_symmetric { 0.5 } else { 2.0 };
    while end > 0 {
        // Deflate, and find the last unreduced block. NaN counts as negligible, so it ends the iteration.
        let couples = |&i: &usize| e[i].abs() > tolerance * (d[i].abs() + d[i + 1].abs()) + FLOOR;
        let start = end - (0..end).rev().take_while(couples).count();
        if start > 0 {
            e[start - 1] = 0.0;
        }
        if start == end {
            end -= 1;
            continue;
        }
        if budget < end - start {
            d[0] = f64::NAN;
            return;
        }
        budget -= end - start;

        // A new block is swept from its larger end, which suits graded matrices.
        if end < last_start {
            last_start = start;
            is_backwards = d[start].abs() < d[end].abs();
        }
        // Read backwards, a bidiagonal matrix is its transpose, so the sides change places.
        let swaps_sides = is_backwards && !is_symmetric;
        let mut rotate_vectors = |side: usize, i: usize, [x, y]: [f64; 2]| {
            let givens = Givens::new(x, y);
            if let Some(vectors) = sides.get_mut(side ^ usize::from(swaps_sides)) {
                let columns = if is_backwards { [end - i, end - i - 1] } else { [start + i, start + i + 1] };
                let [first, second] = vectors.pair(columns);
                rotate(first, second, givens.cosine, givens.sine);
            }
            givens
        };
        let d = &mut d[start..=end];
        let e = &mut e[start..end];
        if is_backwards {
            d.reverse();
            e.reverse();
        }
        if is_symmetric {
            sweep_symmetric(d, e, &mut rotate_vectors);
        } else {
            sweep_bidiagonal(d, e, &mut rotate_vectors);
        }
        if is_backwards {
            d.reverse();
            e.reverse();
        }
    }
}

/// The Givens rotation that turns `(x, y)` into `(length, 0)`.
#[derive(Clone, Copy)]
struct Givens {
    cosine: f64,
    sine: f64,
    length: f64,
}

impl Givens {
    const IDENTITY: Givens = Givens { cosine: 1.0, sine: 0.0, length: 0.0 };

    fn new(x: f64, y: f64) -> Givens {
        // Tiny numbers are scaled up first, since their squares could underflow.
        let lift = if x * x + y * y > FLOOR { 1.0 } else { FLOOR.recip() };
        let x = x * lift;
        let y = y * lift;
        let length = if lift == 1.0 { (x * x + y * y).sqrt() } else { x.hypot(y) };
        if length == 0.0 {
            return Givens::IDENTITY;
        }
        Givens { cosine: x / length, sine: y / length, length: length / lift }
    }
}

/// Given a side, a step `i` and a pair, makes the pair's rotation and applies it to that side's vectors `i` and `i +
/// 1`.
type RotateVectors<'a> = &'a mut dyn FnMut(usize, usize, [f64; 2]) -> Givens;

/// One implicit QR step on a tridiagonal block: takes the Wilkinson shift, and chases the bulge to the end.
fn sweep_symmetric(d: &mut [f64], e: &mut [f64], rotate_vectors: RotateVectors<'_>) {
    let steps = e.len();
    let corner = e[steps - 1];
    let gap = (d[steps - 1] - d[steps]) / 2.0;
    let shift = d[steps] - corner * (corner / (gap + gap.hypot(corner).copysign(gap)));
    let mut pair = [d[0] - shift, e[0]];
    for i in 0..steps {
        let Givens { cosine, sine, length } = rotate_vectors(LEFT, i, pair);
        if i > 0 {
            e[i - 1] = length;
        }
        let change = sine * (d[i + 1] - d[i]) + 2.0 * cosine * e[i];
        d[i] += sine * change;
        d[i + 1] -= sine * change;
        e[i] = cosine * change - e[i];
        if i + 1 < steps {
            pair = [e[i], sine * e[i + 1]];
            e[i + 1] *= cosine;
        }
    }
}

/// One Golub-Kahan SVD step on a bidiagonal block. It chases the bulge with a rotation on each side in turn.
fn sweep_bidiagonal(d: &mut [f64], e: &mut [f64], rotate_vectors: RotateVectors<'_>) {
    let steps = e.len();
    let largest = d.iter().chain(&*e).fold(0.0, |largest: f64, value| largest.max(value.abs()));
    // The Wilkinson shift, unless rounding would lose that. It is the singular value of the last 2 x 2 corner whose
    // square is nearer to that of the last element. Always taking the lesser one can stall.
    let p = d[steps - 1].abs();
    let q = e[steps - 1];
    let r = d[steps].abs();
    let greater = ((p + r).hypot(q) + (p - r).hypot(q)) / 2.0;
    let shift = if r * r > p * p + q * q { greater } else { p * (r / greater) };
    if d.iter().any(|value| value.abs() <= f64::EPSILON * largest) || shift * shift <= f64::EPSILON * d[0] * d[0] {
        return sweep_without_shift(d, e, rotate_vectors);
    }
    let mut pair = [(d[0].abs() - shift) * (d[0].signum() + shift / d[0]), e[0]];
    for i in 0..steps {
        let right = rotate_vectors(RIGHT, i, pair);
        if i > 0 {
            e[i - 1] = right.length;
        }
        let above = right.cosine * e[i] - right.sine * d[i];
        let next = right.cosine * d[i + 1];
        let left = rotate_vectors(LEFT, i, [right.cosine * d[i] + right.sine * e[i], right.sine * d[i + 1]]);
        d[i] = left.length;
        e[i] = left.cosine * above + left.sine * next;
        d[i + 1] = left.cosine * next - left.sine * above;
        if i + 1 < steps {
            pair = [e[i], left.sine * e[i + 1]];
            e[i + 1] *= left.cosine;
        }
    }
}

/// Demmel and Kahan's zero-shift QR step. It subtracts nothing, and moves a zero on the diagonal to the end.
fn sweep_without_shift(d: &mut [f64], e: &mut [f64], rotate_vectors: RotateVectors<'_>) {
    let steps = e.len();
    let mut right = Givens::IDENTITY;
    let mut left = Givens::IDENTITY;
    for i in 0..steps {
        right = rotate_vectors(RIGHT, i, [d[i] * right.cosine, e[i]]);
        if i > 0 {
            e[i - 1] = left.sine * right.length;
        }
        left = rotate_vectors(LEFT, i, [left.cosine * right.length, d[i + 1] * right.sine]);
        d[i] = left.length;
    }
    let rest = d[steps] * right.cosine;
    d[steps] = rest * left.cosine;
    e[steps - 1] = rest * left.sine;
}
