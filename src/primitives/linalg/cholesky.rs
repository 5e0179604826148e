//! The Cholesky factorisation, left-looking: each panel is updated by the finished columns, and then factored.

use super::triangular::{Triangle, substitute};
use super::work_matrix::{WorkMatrix, compare_row_with_column, flatten_batch, run_stage, split_point, unflatten_batch};
use crate::Result;
use crate::ops::Binary;
use crate::plan::Stage;
use crate::primitives::Tensor;

/// The most columns that one kernel factors.
const LEAF: usize = 64;
/// The widest panel. An update also computes the upper half of the panel's top square, which is wasted.
const BLOCK: usize = 256;

/// The lower factor, from the lower triangle. A matrix that is not positive definite gets NaN on its diagonal.
pub(crate) fn cholesky(a: &Tensor) -> Result<Tensor> {
    let work = WorkMatrix::column_major(&flatten_batch(a))?;
    let n = work.rows();
    for start in (0..n).step_by(BLOCK) {
        factor_panel(&work.block(start.., ..n.min(start + BLOCK)), start)?;
    }
    // The transposes keep the result column-major, as the work is.
    let is_below_diagonal = compare_row_with_column(Binary::Gt, [n, n], a);
    Ok(unflatten_batch(&work.0.t().masked_fill_unchecked(&is_below_diagonal, 0).t(), a))
}

/// Factors the columns after the first `finished`. The diagonal of those columns starts in the first row.
fn factor_panel(a: &WorkMatrix, finished: usize) -> Result<()> {
    let panel = a.block(.., finished..);
    let width = panel.columns();
    if finished > 0 {
        panel.sub_matmul(&a.block(.., ..finished), &a.block(..width, ..finished).t())?;
    }
    let leaf = a.leaf_width(LEAF, |width| width);
    if width <= leaf {
        let square = panel.block(..width, ..);
        run_stage(Stage::Cholesky, &[&square])?;
        return substitute(&square, Triangle::LOWER, &panel.block(width.., ..).t());
    }
    let split = split_point(width, leaf);
    factor_panel(&panel.block(.., ..split), 0)?;
    factor_panel(&panel.block(split.., ..), split)
}
