//! Eigenvalues of symmetric matrices, and singular values: a reduction to two bands, and then an iteration on those.
//!
//! The values of a matrix that is not finite, or that did not converge, include NaN.

use super::qr::{multiply_out, qr};
use super::work_matrix::{WorkMatrix, run, stacked, unstacked, where_row};
use crate::Result;
use crate::ops::{Binary, Op};
use crate::plan::Stage;
use crate::primitives::matmul::product;
use crate::primitives::{Indices, Tensor, apply, gather, power_of_two_scale, topk};

/// Each matrix divided by a power of two that is near its largest element, and those powers, as `[batches, 1, 1]`.
fn normalized(a: &Tensor) -> Result<(Tensor, Tensor)> {
    let unit = power_of_two_scale(a, &[1, 2])?;
    Ok((a.div_unchecked(&unit), unit))
}

/// The columns of each matrix in this order.
fn reordered(vectors: &Tensor, order: &Tensor) -> Result<Tensor> {
    let rows = vectors.t();
    let [batches, size] = [order.shape()[0], order.shape()[1]];
    let index = order.reshape_unchecked(&[batches, size, 1]).expand_unchecked(rows.shape());
    Ok(gather(&rows, &Indices { axis: 1, size, shape: rows.shape().into(), index, slices: false })?.t())
}

/// The ascending eigenvalues, from the lower half, and if they are wanted the eigenvectors, as columns.
pub(crate) fn eigh(a: &Tensor, wants_vectors: bool) -> Result<(Tensor, Option<Tensor>)> {
    let lower = stacked(a);
    let n = a.shape()[a.ndim() - 1];
    let halves = [where_row(Binary::Ge, [n, n], a).into(), (&lower).into(), lower.t().into()];
    let (whole, unit) = normalized(&apply(Op::Select, halves, lower.shape(), a.dtype(), a.device()))?;
    let sheet = WorkMatrix::by_rows(&whole)?.t();
    let bands = sheet.zeros(n, 2)?;
    let reflectors = sheet.zeros(n, n)?;
    run(Stage::Tridiagonalize, &[&sheet, &bands, &reflectors])?;
    drop((whole, sheet));
    let vectors = wants_vectors.then(|| multiply_out(&reflectors, 1)).transpose()?;
    drop(reflectors);
    run(Stage::Diagonalize { is_symmetric: true }, &Vec::from_iter([&bands].into_iter().chain(&vectors)))?;
    let (values, order) =
        topk(&bands.0.select_unchecked(2, 0).mul_unchecked(&unit.select_unchecked(2, 0)), n, 1, false)?;
    let vectors = vectors.map(|vectors| reordered(&vectors.0, &order)).transpose()?;
    Ok((unstacked(&values, a), vectors.map(|vectors| unstacked(&vectors, a))))
}

/// The descending singular values, and if they are wanted the left and right vectors, both as columns.
pub(crate) fn svd(a: &Tensor, wants_vectors: bool) -> Result<(Tensor, Option<[Tensor; 2]>)> {
    let &[.., rows, n] = a.shape() else { unreachable!("it is a matrix") };
    if rows < n {
        return svd(&a.t(), wants_vectors).map(|(values, sides)| (values, sides.map(|[u, v]| [v, u])));
    }
    let (scaled, unit) = normalized(&stacked(a))?;
    // Most of the work on a tall matrix is then that of QR, which is done in products.
    let (q, core) = if 2 * rows > 3 * n { qr(&scaled, wants_vectors)? } else { (None, scaled) };
    let sheet = WorkMatrix::of(&core)?;
    let bands = sheet.zeros(n, 2)?;
    let left = sheet.zeros(sheet.sizes()[0], n)?;
    let right = sheet.zeros(n, n)?;
    run(Stage::Bidiagonalize, &[&sheet, &bands, &left, &right])?;
    drop((core, sheet));
    let sides = if wants_vectors { vec![multiply_out(&left, 0)?, multiply_out(&right, 1)?] } else { Vec::new() };
    drop((left, right));
    run(Stage::Diagonalize { is_symmetric: false }, &Vec::from_iter([&bands].into_iter().chain(&sides)))?;

    let signed = bands.0.select_unchecked(2, 0);
    let (values, order) = topk(&signed.abs().mul_unchecked(&unit.select_unchecked(2, 0)), n, 1, true)?;
    let [u, v] = &sides[..] else { return Ok((unstacked(&values, a), None)) };
    let is_negative = signed.lt_unchecked(0).reshape_unchecked(&[signed.shape()[0], n, 1]);
    let signs = Tensor::full_unchecked(&[], 1.into(), a.dtype(), a.device()).masked_fill_unchecked(&is_negative, -1);
    let u = reordered(&u.0, &order)?;
    let v = reordered(&v.0.t().mul_unchecked(&signs).t(), &order)?;
    let u = if let Some(q) = q { product(&q, &u, 1.into())? } else { u };
    Ok((unstacked(&values, a), Some([u, v].map(|side| unstacked(&side, a)))))
}
