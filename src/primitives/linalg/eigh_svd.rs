//! Symmetric eigenvalues and singular values.
//!
//! Householder reflectors reduce the matrix to tridiagonal or bidiagonal form. Its two *bands* are then diagonalised,
//! by the implicit QR iteration or by divide and conquer. The values of a matrix that is not finite, or that did not
//! converge, include NaN.

use super::divide_and_conquer::{divide_and_conquer, pays_to_divide};
use super::qr::{form_q, multiply_by_q, qr};
use super::work_matrix::{WorkMatrix, compare_row_with_column, flatten_batch, run_stage, unflatten_batch};
use crate::Result;
use crate::ops::{Binary, Op};
use crate::plan::Stage;
use crate::primitives::{Indices, Tensor, apply, gather, power_of_two_scale, topk};

/// The ascending eigenvalues, from the lower triangle. If they are wanted, also the eigenvectors, as columns.
pub(crate) fn eigh(a: &Tensor, wants_vectors: bool) -> Result<(Tensor, Option<Tensor>)> {
    let n = a.shape()[a.ndim() - 1];
    let lower = flatten_batch(a);
    let choice = [compare_row_with_column(Binary::Ge, [n, n], a).into(), (&lower).into(), lower.t().into()];
    let (symmetric, scale) = scaled_to_one(&apply(Op::Select, choice, lower.shape(), a.dtype(), a.device()))?;

    // Reduce to tridiagonal form. The matrix is its own transpose, so a row-major copy serves as a column-major one.
    let work = WorkMatrix::row_major(&symmetric)?.t();
    let bands = work.new_zeros(n, 2)?;
    let reflectors = work.new_zeros(n, n)?;
    run_stage(Stage::Tridiagonalize, &[&work, &bands, &reflectors])?;
    drop((symmetric, work));
    let (diagonal, vectors) = diagonalize(&bands, vec![(reflectors, 1)], wants_vectors)?;

    // Undo the scale, and sort.
    let (values, order) = topk(&diagonal.mul_unchecked(&scale.select_unchecked(2, 0)), n, 1, false)?;
    let vectors = vectors.first().map(|vectors| reorder_columns(&vectors.0, &order)).transpose()?;
    Ok((unflatten_batch(&values, a), vectors.map(|vectors| unflatten_batch(&vectors, a))))
}

/// The descending singular values. If they are wanted, also the left and right singular vectors, both as columns.
pub(crate) fn svd(a: &Tensor, wants_vectors: bool) -> Result<(Tensor, Option<[Tensor; 2]>)> {
    let &[.., rows, n] = a.shape() else { unreachable!("it is a matrix") };
    if rows < n {
        let (values, vectors) = svd(&a.t(), wants_vectors)?;
        return Ok((values, vectors.map(|[u, v]| [v, u])));
    }
    let (scaled, scale) = scaled_to_one(&flatten_batch(a))?;

    // A tall matrix is replaced by its R. Most of the work is then that of QR, which is done in GEMMs.
    let is_tall = 2 * rows > 3 * n;
    let (q, core) = if is_tall { qr(&scaled, wants_vectors)? } else { (None, scaled) };

    // Reduce to bidiagonal form.
    let work = WorkMatrix::column_major(&core)?;
    let bands = work.new_zeros(n, 2)?;
    let left = work.new_zeros(work.rows(), n)?;
    let right = work.new_zeros(n, n)?;
    run_stage(Stage::Bidiagonalize, &[&work, &bands, &left, &right])?;
    drop((core, work));
    let (signed, vectors) = diagonalize(&bands, vec![(left, 0), (right, 1)], wants_vectors)?;

    // Undo the scale, and sort. The sign of a negative value moves to its right vector.
    let (values, order) = topk(&signed.abs().mul_unchecked(&scale.select_unchecked(2, 0)), n, 1, true)?;
    let [u, v] = &vectors[..] else { return Ok((unflatten_batch(&values, a), None)) };
    let is_negative = signed.lt_unchecked(0).reshape_unchecked(&[signed.shape()[0], n, 1]);
    let signs = Tensor::full_unchecked(&[], 1.into(), a.dtype(), a.device()).masked_fill_unchecked(&is_negative, -1);
    let u = reorder_columns(&u.0, &order)?;
    let v = reorder_columns(&v.0.t().mul_unchecked(&signs).t(), &order)?;
    let u = if let Some(q) = q { q.matmul_unchecked(&u)? } else { u };
    Ok((unflatten_batch(&values, a), Some([unflatten_batch(&u, a), unflatten_batch(&v, a)])))
}

/// The values of the bands, in no order. If they are wanted, also the vectors of the matrix that was reduced to them.
///
/// A symmetric matrix has one side, and any other has two. A side is its reflectors, and how many rows below the
/// diagonal they start.
fn diagonalize(
    bands: &WorkMatrix,
    sides: Vec<(WorkMatrix, usize)>,
    wants_vectors: bool,
) -> Result<(Tensor, Vec<WorkMatrix>)> {
    let is_symmetric = sides.len() == 1;
    let sides = if wants_vectors { sides } else { Vec::new() };
    if pays_to_divide(bands, wants_vectors) {
        let (values, of_bands) = divide_and_conquer(bands, is_symmetric, wants_vectors)?;
        let vectors = sides.into_iter().zip(of_bands).map(|((q, offset), c)| multiply_by_q(&q, offset, &c));
        return Ok((values, vectors.collect::<Result<_>>()?));
    }
    let vectors = sides.into_iter().map(|(q, offset)| form_q(&q, offset)).collect::<Result<Vec<_>>>()?;
    run_stage(Stage::Diagonalize { is_symmetric }, &Vec::from_iter([bands].into_iter().chain(&vectors)))?;
    Ok((bands.0.select_unchecked(2, 0), vectors))
}

/// Each matrix divided by a power of two that is near its largest element, and those powers, as `[batches, 1, 1]`.
fn scaled_to_one(a: &Tensor) -> Result<(Tensor, Tensor)> {
    let scale = power_of_two_scale(a, &[1, 2])?;
    Ok((a.div_unchecked(&scale), scale))
}

/// The columns of each matrix in `order`, which is `[batches, columns]`.
fn reorder_columns(matrices: &Tensor, order: &Tensor) -> Result<Tensor> {
    let &[batches, size] = order.shape() else { unreachable!("there is one batch axis") };
    let transposed = matrices.t();
    let index = order.reshape_unchecked(&[batches, size, 1]).expand_unchecked(transposed.shape());
    let indices = Indices { axis: 1, size, shape: transposed.shape().into(), index, slices: false };
    Ok(gather(&transposed, &indices)?.t())
}
