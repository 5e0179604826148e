//! Triangular systems, and the factorisations that lead to them.

use super::work_matrix::{WorkMatrix, half, run, stacked, unstacked, where_row};
use crate::Result;
use crate::layout::{Shape, broadcast_shapes};
use crate::ops::Binary;
use crate::plan::{Factor, Stage};
use crate::primitives::Tensor;

/// The most columns that one kernel factors. A tall panel of LU should stay in a core's cache.
const CHOLESKY_LEAF: usize = 64;
const LU_LEAF: usize = 32;
/// Cholesky's updates also compute the upper half of their top square, so none is wider than this.
const CHOLESKY_BLOCK: usize = 256;

/// Solves in place.
pub(super) fn substitute(triangle: &WorkMatrix, b: &WorkMatrix, is_upper: bool, is_unit: bool) -> Result<()> {
    let [n, _] = triangle.sizes();
    if n <= Factor::MOST_SUBSTITUTED {
        // Read from its far corner, an upper triangle is a lower one.
        let [b, triangle] = match is_upper {
            true => [WorkMatrix(b.0.flip_unchecked(1)), WorkMatrix(triangle.0.flip_unchecked(1).flip_unchecked(2))],
            false => [b.clone(), triangle.clone()],
        };
        return run(Stage::Substitute { is_unit }, &[&b, &triangle]);
    }
    let cut = half(n, Factor::MOST_SUBSTITUTED);
    let (first, second) = if is_upper { (cut..n, 0..cut) } else { (0..cut, cut..n) };
    let known = b.block(first.clone(), ..);
    let rest = b.block(second.clone(), ..);
    substitute(&triangle.block(first.clone(), first.clone()), &known, is_upper, is_unit)?;
    rest.subtract_product(&triangle.block(second.clone(), first), &known)?;
    substitute(&triangle.block(second.clone(), second), &rest, is_upper, is_unit)
}

/// `b` with the batches of both, and a way to give those to an operand that is only read.
fn joined(a: &Tensor, b: &Tensor) -> (Tensor, impl Fn(&Tensor) -> Result<WorkMatrix>) {
    let batch =
        broadcast_shapes(&a.shape()[..a.ndim() - 2], &b.shape()[..b.ndim() - 2]).expect("the batches broadcast");
    let spread = move |x: &Tensor| {
        x.detach().expand_unchecked(&batch.iter().chain(&x.shape()[x.ndim() - 2..]).copied().collect::<Shape>())
    };
    (spread(b), move |x: &Tensor| x.eval().map(|()| WorkMatrix(stacked(&spread(x)))))
}

pub(crate) fn solve_triangular(triangle: &Tensor, b: &Tensor, is_upper: bool, is_unit: bool) -> Result<Tensor> {
    let (b, spread) = joined(triangle, b);
    let x = WorkMatrix::by_rows(&stacked(&b))?;
    substitute(&spread(triangle)?, &x, is_upper, is_unit)?;
    Ok(unstacked(&x.0, &b))
}

/// The lower factor, from the lower half. A matrix that is not positive definite gets NaN on its diagonal.
pub(crate) fn cholesky(a: &Tensor) -> Result<Tensor> {
    let sheet = WorkMatrix::of(&stacked(a))?;
    let [n, _] = sheet.sizes();
    for start in (0..n).step_by(CHOLESKY_BLOCK) {
        continue_cholesky(&sheet.block(start.., ..n.min(start + CHOLESKY_BLOCK)), start)?;
    }
    let is_above = where_row(Binary::Gt, [n, n], a);
    Ok(unstacked(&sheet.0.t().masked_fill_unchecked(&is_above, 0).t(), a))
}

/// Factors the columns from `done` on, whose diagonal starts in the first row.
fn continue_cholesky(a: &WorkMatrix, done: usize) -> Result<()> {
    let panel = a.block(.., done..);
    let width = a.sizes()[1] - done;
    if done > 0 {
        panel.subtract_product(&a.block(.., ..done), &a.block(..width, ..done).t())?;
    }
    if width <= CHOLESKY_LEAF {
        let square = panel.block(..width, ..);
        run(Stage::Cholesky, &[&square])?;
        return substitute(&square, &panel.block(width.., ..).t(), false, false);
    }
    let cut = half(width, CHOLESKY_LEAF);
    continue_cholesky(&panel.block(.., ..cut), 0)?;
    continue_cholesky(&panel.block(cut.., ..), cut)
}

/// L and U in one matrix, and a column of pivots as [`Stage::Eliminate`] has them.
pub(crate) fn lu(a: &Tensor) -> Result<[Tensor; 2]> {
    let sheet = WorkMatrix::of(&stacked(a))?;
    let [rows, columns] = sheet.sizes();
    let pivots = sheet.zeros(rows.min(columns), 1)?;
    eliminate(&sheet, &pivots)?;
    Ok([unstacked(&sheet.0, a), unstacked(&pivots.0, a)])
}

fn eliminate(a: &WorkMatrix, pivots: &WorkMatrix) -> Result<()> {
    let [rows, columns] = a.sizes();
    let [count, _] = pivots.sizes();
    if count == 0 || columns <= LU_LEAF.min(rows) {
        return run(Stage::Eliminate, &[a, pivots]);
    }
    let cut = if count <= LU_LEAF { count } else { half(count, LU_LEAF) };
    let first = pivots.block(..cut, ..);
    let second = pivots.block(cut.., ..);
    let beside = a.block(..cut, cut..);
    let below = a.block(cut.., ..cut);
    let rest = a.block(cut.., cut..);
    eliminate(&a.block(.., ..cut), &first)?;
    run(Stage::Swap { undoes: false }, &[&a.block(.., cut..), &first])?;
    substitute(&a.block(..cut, ..cut), &beside, false, true)?;
    rest.subtract_product(&below, &beside)?;
    eliminate(&rest, &second)?;
    run(Stage::Swap { undoes: false }, &[&below, &second])
}

/// Solves with a square matrix that `lu` has factored, or with its transpose.
pub(crate) fn solve_lu([packed, pivots]: &[Tensor; 2], b: &Tensor, is_transposed: bool) -> Result<Tensor> {
    let (b, spread) = joined(packed, b);
    let x = WorkMatrix::by_rows(&stacked(&b))?;
    let packed = spread(packed)?;
    let pivots = spread(pivots)?;
    if is_transposed {
        substitute(&packed.t(), &x, false, false)?;
        substitute(&packed.t(), &x, true, true)?;
        run(Stage::Swap { undoes: true }, &[&x, &pivots])?;
    } else {
        run(Stage::Swap { undoes: false }, &[&x, &pivots])?;
        substitute(&packed, &x, false, true)?;
        substitute(&packed, &x, true, false)?;
    }
    Ok(unstacked(&x.0, &b))
}

/// The permutation matrix P, of this size, for which the factored matrix is P L U.
pub(crate) fn undo_pivots(pivots: &Tensor, size: usize) -> Result<Tensor> {
    let swaps = WorkMatrix(stacked(pivots));
    let permutation = swaps.identity(size, size)?;
    run(Stage::Swap { undoes: true }, &[&permutation, &swaps])?;
    Ok(unstacked(&permutation.0, pivots))
}
