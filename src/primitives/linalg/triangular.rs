//! Triangular solves, by recursive forward or back substitution: BLAS's `trsm`.

use super::work_matrix::{WorkMatrix, batch_shape, flatten_batch, run_stage, split_point, unflatten_batch};
use crate::Result;
use crate::layout::{Shape, broadcast_shapes};
use crate::plan::{Factor, Stage};
use crate::primitives::Tensor;

/// Which part of a square matrix a solve reads.
#[derive(Clone, Copy)]
pub(super) struct Triangle {
    pub is_upper: bool,
    /// Whether the diagonal is taken to be ones.
    pub is_unit: bool,
}

impl Triangle {
    pub const LOWER: Triangle = Triangle { is_upper: false, is_unit: false };
    pub const UPPER: Triangle = Triangle { is_upper: true, is_unit: false };
    pub const UNIT_LOWER: Triangle = Triangle { is_upper: false, is_unit: true };
    pub const UNIT_UPPER: Triangle = Triangle { is_upper: true, is_unit: true };
}

pub(crate) fn solve_triangular(a: &Tensor, b: &Tensor, is_upper: bool, is_unit: bool) -> Result<Tensor> {
    let batch = CommonBatch::of(a, b);
    let b = batch.expand(b);
    let x = WorkMatrix::row_major(&flatten_batch(&b))?;
    substitute(&batch.read_only(a)?, Triangle { is_upper, is_unit }, &x)?;
    Ok(unflatten_batch(&x.0, &b))
}

/// Solves `a x = b` with a triangle of `a`, and writes `x` over `b`.
pub(super) fn substitute(a: &WorkMatrix, triangle: Triangle, b: &WorkMatrix) -> Result<()> {
    let n = a.rows();
    if n <= Factor::MOST_SUBSTITUTED {
        let stage = Stage::Substitute { is_unit: triangle.is_unit };
        if !triangle.is_upper {
            return run_stage(stage, &[b, a]);
        }
        // The kernel reads a lower triangle. With its rows and columns flipped, an upper triangle is one.
        let b = WorkMatrix(b.0.flip_unchecked(1));
        let a = WorkMatrix(a.0.flip_unchecked(1).flip_unchecked(2));
        return run_stage(stage, &[&b, &a]);
    }
    let split = split_point(n, Factor::MOST_SUBSTITUTED);
    let (first, second) = if triangle.is_upper { (split..n, 0..split) } else { (0..split, split..n) };
    let solved = b.block(first.clone(), ..);
    let rest = b.block(second.clone(), ..);
    substitute(&a.block(first.clone(), first.clone()), triangle, &solved)?;
    rest.sub_matmul(&a.block(second.clone(), first), &solved)?;
    substitute(&a.block(second.clone(), second), triangle, &rest)
}

/// The batch axes that the two sides of a system broadcast to.
pub(super) struct CommonBatch(Shape);

impl CommonBatch {
    pub fn of(a: &Tensor, b: &Tensor) -> CommonBatch {
        CommonBatch(broadcast_shapes(batch_shape(a), batch_shape(b)).expect("the batches broadcast"))
    }

    /// A view of the matrices with these batch axes, on no tape.
    pub fn expand(&self, matrices: &Tensor) -> Tensor {
        let shape: Shape = self.0.iter().chain(&matrices.shape()[matrices.ndim() - 2..]).copied().collect();
        matrices.detach().expand_unchecked(&shape)
    }

    /// The matrices as an operand that is only read. It may share its buffer with them.
    pub fn read_only(&self, matrices: &Tensor) -> Result<WorkMatrix> {
        matrices.eval()?;
        Ok(WorkMatrix(flatten_batch(&self.expand(matrices))))
    }
}
