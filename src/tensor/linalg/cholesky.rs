//! The Cholesky factorisation.

use super::check_each_matrix;
use super::triangular::solve_triangular_unchecked;
use crate::primitives::linalg;
use crate::{Result, Tensor, Triangle};

/// # Cholesky factorisation
///
/// These follow the [rules of linear algebra](#linear-algebra).
impl Tensor {
    /// The lower triangular `l` with `l @ l.t() == self`. It reads only the lower triangle, and refuses a matrix that
    /// is not positive definite.
    pub fn cholesky(&self) -> Result<Tensor> {
        let (a, _) = self.square_matrices("cholesky")?;
        let l = linalg::cholesky(&a)?;
        l.eval()?;
        check_each_matrix("cholesky", &l.diagonal(0)?.gt(0)?, |index| {
            format!("is not positive definite: its leading minor of order {} is not", index + 1)
        })?;
        let [l] = a.with_output_vjps([l], |_, gradient, [l]| {
            let lower = l.t().matmul(&gradient)?.tril(0)?;
            let symmetric = (&lower + lower.tril(-1)?.t()) * 0.5;
            solve_triangular_unchecked(
                &l.t(),
                &solve_triangular_unchecked(&l.t(), &symmetric, Triangle::Upper)?.t(),
                Triangle::Upper,
            )
        });
        Ok(l.cast(self.dtype()))
    }

    /// Solves `a @ x == b`, where `self` is the [`cholesky`](Self::cholesky) factor of `a`. `b` is matrices, or one
    /// vector. The factor's upper triangle is not read, and gets no gradient.
    #[doc(alias = "cho_solve")]
    pub fn cholesky_solve(&self, b: &Tensor) -> Result<Tensor> {
        self.with_triangles("cholesky_solve", b, |l, b| {
            solve_triangular_unchecked(&l.t(), &solve_triangular_unchecked(l, b, Triangle::Lower)?, Triangle::Upper)
        })
    }
}
