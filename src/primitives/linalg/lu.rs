//! The recursive LU factorisation with partial pivoting, and solves with its result.

use super::triangular::{CommonBatch, Triangle, substitute};
use super::work_matrix::{WorkMatrix, flatten_batch, run_stage, split_point, unflatten_batch};
use crate::Result;
use crate::plan::Stage;
use crate::primitives::Tensor;

/// The most columns that one kernel factors. A tall panel of that width should stay in a core's cache.
const LEAF: usize = 32;

/// L and U packed in one matrix, and a column of pivots as [`Stage::Eliminate`] writes them.
pub(crate) fn lu(a: &Tensor) -> Result<[Tensor; 2]> {
    let work = WorkMatrix::column_major(&flatten_batch(a))?;
    let pivots = work.new_zeros(work.rows().min(work.columns()), 1)?;
    factor(&work, &pivots)?;
    Ok([unflatten_batch(&work.0, a), unflatten_batch(&pivots.0, a)])
}

fn factor(a: &WorkMatrix, pivots: &WorkMatrix) -> Result<()> {
    let count = pivots.rows();
    let leaf = a.leaf_width(LEAF, |_| a.rows());
    if count == 0 || a.columns() <= leaf.min(a.rows()) {
        return run_stage(Stage::Eliminate, &[a, pivots]);
    }
    let split = if count <= leaf { count } else { split_point(count, leaf) };
    let left_pivots = pivots.block(..split, ..);
    let right_pivots = pivots.block(split.., ..);
    let a12 = a.block(..split, split..);
    let a21 = a.block(split.., ..split);
    let a22 = a.block(split.., split..);

    // Factor the left columns, and swap the same rows on the right.
    factor(&a.block(.., ..split), &left_pivots)?;
    run_stage(Stage::Swap { undoes: false }, &[&a.block(.., split..), &left_pivots])?;

    // Find the top right of U, and the Schur complement.
    substitute(&a.block(..split, ..split), Triangle::UNIT_LOWER, &a12)?;
    a22.sub_matmul(&a21, &a12)?;

    // Factor that, and swap the same rows on the left.
    factor(&a22, &right_pivots)?;
    run_stage(Stage::Swap { undoes: false }, &[&a21, &right_pivots])
}

/// Solves with a square matrix that [`lu`] has factored, or with its transpose.
pub(crate) fn solve_lu([packed, pivots]: &[Tensor; 2], b: &Tensor, is_transposed: bool) -> Result<Tensor> {
    let batch = CommonBatch::of(packed, b);
    let b = batch.expand(b);
    let x = WorkMatrix::row_major(&flatten_batch(&b))?;
    let packed = batch.read_only(packed)?;
    let pivots = batch.read_only(pivots)?;
    if is_transposed {
        substitute(&packed.t(), Triangle::LOWER, &x)?;
        substitute(&packed.t(), Triangle::UNIT_UPPER, &x)?;
        run_stage(Stage::Swap { undoes: true }, &[&x, &pivots])?;
    } else {
        run_stage(Stage::Swap { undoes: false }, &[&x, &pivots])?;
        substitute(&packed, Triangle::UNIT_LOWER, &x)?;
        substitute(&packed, Triangle::UPPER, &x)?;
    }
    Ok(unflatten_batch(&x.0, &b))
}

/// The permutation matrix P, with `size` rows, for which the factored matrix is P L U.
pub(crate) fn undo_pivots(pivots: &Tensor, size: usize) -> Result<Tensor> {
    let swaps = WorkMatrix(flatten_batch(pivots));
    let permutation = swaps.new_eye(size, size)?;
    run_stage(Stage::Swap { undoes: true }, &[&permutation, &swaps])?;
    Ok(unflatten_batch(&permutation.0, pivots))
}
