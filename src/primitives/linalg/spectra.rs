//! Eigenvalues of symmetric matrices, and singular values: a reduction to two bands, and then an iteration on those.
//!
//! The values of a matrix that is not finite, or that did not converge, include NaN.

use super::reflectors::{multiply_out, qr};
use super::sheet::{Sheet, run, stacked, unstacked, where_row};
use crate::Result;
use crate::ops::{Binary, Op, Unary};
use crate::plan::Stage;
use crate::primitives::matmul::product;
use crate::primitives::{Picks, Tensor, apply, first_in_order, gather, unit};

/// Each matrix divided by a power of two that is near its largest element, and those powers, as `[batches, 1, 1]`.
fn normalized(a: &Tensor) -> Result<(Tensor, Tensor)> {
    let unit = unit(a, &[1, 2])?;
    Ok((a.combined(Binary::Div, &unit), unit))
}

/// The columns of each matrix in this order.
fn reordered(vectors: &Tensor, order: &Tensor) -> Result<Tensor> {
    let rows = vectors.turned();
    let [batches, size] = [order.shape()[0], order.shape()[1]];
    let index = order.reshaped(&[batches, size, 1]).broadcast(rows.shape());
    Ok(gather(&rows, &Picks { axis: 1, size, shape: rows.shape().into(), index, slices: false })?.turned())
}

/// The ascending eigenvalues, from the lower half, and if they are wanted the eigenvectors, as columns.
pub(crate) fn eigh(a: &Tensor, wants_vectors: bool) -> Result<(Tensor, Option<Tensor>)> {
    let lower = stacked(a);
    let n = a.shape()[a.ndim() - 1];
    let halves = [where_row(Binary::Ge, [n, n], a).into(), (&lower).into(), lower.turned().into()];
    let (whole, unit) = normalized(&apply(Op::Select, halves, lower.shape(), a.dtype(), a.device()))?;
    let sheet = Sheet::by_rows(&whole)?.turned();
    let bands = sheet.zeros(n, 2)?;
    let reflectors = sheet.zeros(n, n)?;
    run(Stage::Tridiagonalize, &[&sheet, &bands, &reflectors])?;
    drop((whole, sheet));
    let vectors = wants_vectors.then(|| multiply_out(&reflectors, 1)).transpose()?;
    drop(reflectors);
    run(Stage::Diagonalize { is_symmetric: true }, &Vec::from_iter([&bands].into_iter().chain(&vectors)))?;
    let (values, order) = first_in_order(&bands.0.at(2, 0).times(&unit.at(2, 0)), n, 1, false)?;
    let vectors = vectors.map(|vectors| reordered(&vectors.0, &order)).transpose()?;
    Ok((unstacked(&values, a), vectors.map(|vectors| unstacked(&vectors, a))))
}

/// The descending singular values, and if they are wanted the left and right vectors, both as columns.
pub(crate) fn svd(a: &Tensor, wants_vectors: bool) -> Result<(Tensor, Option<[Tensor; 2]>)> {
    let &[.., rows, n] = a.shape() else { unreachable!("it is a matrix") };
    if rows < n {
        return svd(&a.turned(), wants_vectors).map(|(values, sides)| (values, sides.map(|[u, v]| [v, u])));
    }
    let (scaled, unit) = normalized(&stacked(a))?;
    // Most of the work on a tall matrix is then that of QR, which is done in products.
    let (q, core) = if 2 * rows > 3 * n { qr(&scaled, wants_vectors)? } else { (None, scaled) };
    let sheet = Sheet::of(&core)?;
    let bands = sheet.zeros(n, 2)?;
    let left = sheet.zeros(sheet.sizes()[0], n)?;
    let right = sheet.zeros(n, n)?;
    run(Stage::Bidiagonalize, &[&sheet, &bands, &left, &right])?;
    drop((core, sheet));
    let sides = if wants_vectors { vec![multiply_out(&left, 0)?, multiply_out(&right, 1)?] } else { Vec::new() };
    drop((left, right));
    run(Stage::Diagonalize { is_symmetric: false }, &Vec::from_iter([&bands].into_iter().chain(&sides)))?;

    let signed = bands.0.at(2, 0);
    let (values, order) = first_in_order(&signed.unary(Unary::Abs).times(&unit.at(2, 0)), n, 1, true)?;
    let [u, v] = &sides[..] else { return Ok((unstacked(&values, a), None)) };
    let is_negative = signed.with_scalar(Binary::Lt, 0).reshaped(&[signed.shape()[0], n, 1]);
    let signs = Tensor::constant(&[], 1.into(), a.dtype(), a.device()).replaced(&is_negative, -1);
    let u = reordered(&u.0, &order)?;
    let v = reordered(&v.0.turned().times(&signs).turned(), &order)?;
    let u = if let Some(q) = q { product(&q, &u, 1.into())? } else { u };
    Ok((unstacked(&values, a), Some([u, v].map(|side| unstacked(&side, a)))))
}
