//! The implicit QR iteration on a symmetric tridiagonal or an upper bidiagonal matrix.

use super::matrix::{Matrix, rotate};
use crate::plan::Factor;

/// Beside a matrix whose size is about 1, products of a few numbers above this are still normal.
const FLOOR: f64 = 1e-100;

pub(super) fn diagonalize(bands: &mut Matrix<'_>, sides: &mut [Matrix<'_>], is_symmetric: bool) {
    let mut budget = Factor::most_rotations(bands.rows);
    let mut end = bands.rows - 1;
    let mut last_start = bands.rows;
    let mut is_backwards = false;
    let [d, e] = bands.pair([0, 1]);
    let tolerance = f64::EPSILON * if is_symmetric { 0.5 } else { 2.0 };
    while end > 0 {
        // NaN counts as negligible, so it ends the iteration.
        let couples = |&i: &usize| e[i].abs() > tolerance * (d[i].abs() + d[i + 1].abs()) + FLOOR;
        let start = end - (0..end).rev().take_while(couples).count();
        if start > 0 {
            e[start - 1] = 0.0;
        }
        if start == end {
            end -= 1;
            continue;
        }
        let Some(left) = budget.checked_sub(end - start) else { return d[0] = f64::NAN };
        budget = left;
        // A new block is swept from its larger end, which suits graded matrices.
        if end < last_start {
            (last_start, is_backwards) = (start, d[start].abs() < d[end].abs());
        }
        // Read backwards, a bidiagonal matrix is its transpose.
        let mut turn = |side: usize, i: usize, [x, y]: [f64; 2]| {
            let (cosine, sine, length) = rotation(x, y);
            if let Some(vectors) = sides.get_mut(side ^ usize::from(is_backwards && !is_symmetric)) {
                let [x, y] =
                    vectors.pair(if is_backwards { [end - i, end - i - 1] } else { [start + i, start + i + 1] });
                rotate(x, y, cosine, sine);
            }
            (cosine, sine, length)
        };
        let mut block = [&mut d[start..=end], &mut e[start..end]];
        block.iter_mut().filter(|_| is_backwards).for_each(|band| band.reverse());
        let [own, beside] = &mut block;
        if is_symmetric {
            sweep_symmetric(own, beside, &mut turn)
        } else {
            sweep_bidiagonal(own, beside, &mut turn)
        }
        block.iter_mut().filter(|_| is_backwards).for_each(|band| band.reverse());
    }
}

/// Makes the rotation that turns a pair onto its first axis, applies it to two neighbouring columns of the left side (0)
/// or the right (1), and gives its cosine and sine, and the pair's length.
type Turn<'a> = &'a mut dyn FnMut(usize, usize, [f64; 2]) -> (f64, f64, f64);

fn rotation(x: f64, y: f64) -> (f64, f64, f64) {
    let lift = if x * x + y * y > FLOOR { 1.0 } else { FLOOR.recip() };
    let x = x * lift;
    let y = y * lift;
    let length = if lift == 1.0 { (x * x + y * y).sqrt() } else { x.hypot(y) };
    if length == 0.0 { (1.0, 0.0, 0.0) } else { (x / length, y / length, length / lift) }
}

fn sweep_symmetric(d: &mut [f64], e: &mut [f64], turn: Turn<'_>) {
    let steps = e.len();
    let gap = (d[e.len() - 1] - d[e.len()]) / 2.0;
    let shift = d[steps] - e[steps - 1] * (e[steps - 1] / (gap + gap.hypot(e[steps - 1]).copysign(gap)));
    let mut pair = [d[0] - shift, e[0]];
    for i in 0..steps {
        let (cosine, sine, length) = turn(0, i, pair);
        if i > 0 {
            e[i - 1] = length;
        }
        let change = sine * (d[i + 1] - d[i]) + 2.0 * cosine * e[i];
        (d[i], d[i + 1], e[i]) = (d[i] + sine * change, d[i + 1] - sine * change, cosine * change - e[i]);
        if i + 1 < steps {
            pair = [e[i], sine * e[i + 1]];
            e[i + 1] *= cosine;
        }
    }
}

fn sweep_bidiagonal(d: &mut [f64], e: &mut [f64], turn: Turn<'_>) {
    let steps = e.len();
    let largest = d.iter().chain(&*e).fold(0.0, |largest: f64, value| largest.max(value.abs()));
    let p = d[steps - 1].abs();
    let q = e[steps - 1];
    let r = d[steps].abs();
    let shift = p * (2.0 * r / ((p + r).hypot(q) + (p - r).hypot(q)));
    if d.iter().any(|value| value.abs() <= f64::EPSILON * largest) || shift * shift <= f64::EPSILON * d[0] * d[0] {
        return sweep_without_shift(d, e, turn);
    }
    let mut pair = [(d[0].abs() - shift) * (d[0].signum() + shift / d[0]), e[0]];
    for i in 0..steps {
        let (cosine, sine, length) = turn(1, i, pair);
        if i > 0 {
            e[i - 1] = length;
        }
        let above = cosine * e[i] - sine * d[i];
        let next = cosine * d[i + 1];
        let (cosine, sine, length) = turn(0, i, [cosine * d[i] + sine * e[i], sine * d[i + 1]]);
        (d[i], e[i], d[i + 1]) = (length, cosine * above + sine * next, cosine * next - sine * above);
        if i + 1 < steps {
            pair = [e[i], sine * e[i + 1]];
            e[i + 1] *= cosine;
        }
    }
}

/// Demmel and Kahan's form, which subtracts nothing, and so moves a zero on the diagonal to the end.
fn sweep_without_shift(d: &mut [f64], e: &mut [f64], turn: Turn<'_>) {
    let steps = e.len();
    let mut right = (1.0, 0.0, 0.0);
    let mut left = (1.0, 0.0, 0.0);
    for i in 0..steps {
        right = turn(1, i, [d[i] * right.0, e[i]]);
        if i > 0 {
            e[i - 1] = left.1 * right.2;
        }
        left = turn(0, i, [left.0 * right.2, d[i + 1] * right.1]);
        d[i] = left.2;
    }
    (d[steps], e[steps - 1]) = (d[steps] * right.0 * left.0, d[steps] * right.0 * left.1);
}
