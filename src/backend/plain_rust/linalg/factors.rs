//! The factorisations that take a fixed number of operations. Each is right-looking: it applies a column to all later
//! ones at once.

use super::matrix::{Matrix, dot, subtract_multiple};
use crate::Result;
use crate::scratch::scratch;

pub(super) fn cholesky(a: &mut Matrix<'_>) {
    for k in 0..a.columns {
        let root = if a[[k, k]] > 0.0 { a[[k, k]].sqrt() } else { f64::NAN };
        a.column_mut(k)[k..].iter_mut().for_each(|value| *value /= root);
        a[[k, k]] = root;
        for later in k + 1..a.columns {
            let [column, other] = a.pair([k, later]);
            subtract_multiple(&mut other[later..], &column[later..], column[later]);
        }
    }
}

/// Forward substitution with a lower triangle.
pub(super) fn triangular_solve(b: &mut Matrix<'_>, triangle: &Matrix<'_>, is_unit: bool) {
    for x in b.columns_mut(0) {
        for k in 0..x.len() {
            let known = if is_unit { x[k] } else { x[k] / triangle[[k, k]] };
            x[k] = known;
            subtract_multiple(&mut x[k + 1..], &triangle.column(k)[k + 1..], known);
        }
    }
}

/// LU with partial pivoting.
pub(super) fn lu(a: &mut Matrix<'_>, pivots: &mut [f64]) {
    for (k, pivot) in pivots.iter_mut().enumerate() {
        let row = (k..a.rows).fold(k, |best, row| if a[[row, k]].abs() > a[[best, k]].abs() { row } else { best });
        *pivot = (row - k) as f64;
        a.columns_mut(0).for_each(|column| column.swap(k, row));
        let divisor = if a[[k, k]] == 0.0 { 1.0 } else { a[[k, k]] };
        a.column_mut(k)[k + 1..].iter_mut().for_each(|value| *value /= divisor);
        for later in k + 1..a.columns {
            let [column, other] = a.pair([k, later]);
            let factor = other[k];
            subtract_multiple(&mut other[k + 1..], &column[k + 1..], factor);
        }
    }
}

pub(super) fn swap_rows(a: &mut Matrix<'_>, pivots: &[f64], undoes: bool) {
    for column in a.columns_mut(0) {
        for k in (0..pivots.len()).map(|k| if undoes { pivots.len() - 1 - k } else { k }) {
            column.swap(k, k + pivots[k] as usize);
        }
    }
}

/// Makes a Householder reflector: a `v` for which `I - v v'` clears all of `x` but its first element. Gives what that
/// element becomes. If there is nothing to clear, `v` is left as it is, which must be zero.
fn make_reflector(x: &[f64], v: &mut [f64]) -> f64 {
    if x[1..].iter().all(|&value| value == 0.0) {
        return x[0];
    }
    let unit = x.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
    v.iter_mut().zip(x).for_each(|(v, x)| *v = x / unit);
    let norm = dot(v, v).sqrt().copysign(x[0]);
    v[0] += norm;
    let root = (norm * v[0]).sqrt();
    v.iter_mut().for_each(|v| *v /= root);
    -norm * unit
}

/// Reflects the last rows of the columns from `first` on.
fn reflect_columns(a: &mut Matrix<'_>, first: usize, v: &[f64]) {
    let top = a.rows - v.len();
    for column in a.columns_mut(first) {
        let factor = dot(&column[top..], v);
        subtract_multiple(&mut column[top..], v, factor);
    }
}

/// Reflects the last columns of the rows from `top` on.
fn reflect_rows(a: &mut Matrix<'_>, top: usize, v: &[f64], spare: &mut [f64]) {
    let first = a.columns - v.len();
    let product = &mut spare[top..];
    product.fill(0.0);
    a.columns_mut(first).zip(v).for_each(|(column, v)| subtract_multiple(product, &column[top..], -v));
    a.columns_mut(first).zip(v).for_each(|(column, &v)| subtract_multiple(&mut column[top..], product, v));
}

/// Householder QR.
pub(super) fn qr(a: &mut Matrix<'_>, reflectors: &mut Matrix<'_>) {
    for k in 0..a.columns {
        let v = &mut reflectors.column_mut(k)[k..];
        a[[k, k]] = make_reflector(&a.column(k)[k..], v);
        a.column_mut(k)[k + 1..].fill(0.0);
        reflect_columns(a, k + 1, v);
    }
}

pub(super) fn tridiagonalize(a: &mut Matrix<'_>, bands: &mut Matrix<'_>, reflectors: &mut Matrix<'_>) -> Result<()> {
    let mut spare = scratch(a.rows)?;
    for k in 0..a.columns {
        bands[[k, 0]] = a[[k, k]];
        if k + 1 < a.rows {
            let v = &mut reflectors.column_mut(k)[k + 1..];
            bands[[k, 1]] = make_reflector(&a.column(k)[k + 1..], v);
            reflect_columns(a, k + 1, v);
            reflect_rows(a, k + 1, v, &mut spare);
        }
    }
    Ok(())
}

/// Golub-Kahan bidiagonalisation.
pub(super) fn bidiagonalize(
    a: &mut Matrix<'_>,
    bands: &mut Matrix<'_>,
    left: &mut Matrix<'_>,
    right: &mut Matrix<'_>,
) -> Result<()> {
    let mut spare = scratch(a.rows)?;
    for k in 0..a.columns {
        let u = &mut left.column_mut(k)[k..];
        bands[[k, 0]] = make_reflector(&a.column(k)[k..], u);
        reflect_columns(a, k + 1, u);
        if k + 1 < a.columns {
            let v = &mut right.column_mut(k)[k + 1..];
            let row = &mut spare[k + 1..a.columns];
            row.iter_mut().zip(a.columns_mut(k + 1)).for_each(|(value, column)| *value = column[k]);
            bands[[k, 1]] = make_reflector(row, v);
            reflect_rows(a, k + 1, v, &mut spare);
        }
    }
    Ok(())
}
