//! Solvers and factorisations, with their checks and their VJPs. Matrix products are in `blas`.

/// `solve`, `inv`.
mod solve;

/// `det`, `slogdet`.
mod det;

/// `lu`, `lu_factor`, `LuFactors`.
mod lu;

/// `cholesky`, `cholesky_solve`.
mod cholesky;

/// `solve_triangular`.
mod triangular;

/// `qr`.
mod qr;

/// `eigh`, `eigvalsh`, `svd`, `svdvals`.
mod eigh_svd;

/// `lstsq`, `pinv`, `matrix_rank`.
mod least_squares;

/// `matrix_norm`. The norms of vectors are in `reduce`.
mod matrix_norm;

/// `matrix_power`.
mod matrix_power;

/// `trace`.
mod trace;

/// `cross`.
mod cross;

/// `kron`.
mod kron;

/// `cdist`.
mod cdist;

pub use lu::LuFactors;

use crate::Tensor;
use crate::error::{Result, bail};
use crate::layout::{Layout, Shape, broadcast_shapes, check_shape};

impl Tensor {
    /// Checks that these are float matrices. Returns them in the dtype that they are computed in, and their `[rows,
    /// columns]`.
    fn matrices(&self, op: &'static str) -> Result<(Tensor, [usize; 2])> {
        let &[.., rows, columns] = self.shape() else {
            bail!(Shape, op, "needs matrices, in two axes or more, but the shape is {:?}", self.shape());
        };
        self.check_float(op, "matrix", self)?;
        Ok((self.widened(), [rows, columns]))
    }

    fn square_matrices(&self, op: &'static str) -> Result<(Tensor, usize)> {
        let (wide, [rows, columns]) = self.matrices(op)?;
        if rows != columns {
            bail!(Shape, op, "needs square matrices, but the shape is {:?}", self.shape());
        }
        Ok((wide, rows))
    }

    fn batch(&self) -> &[usize] {
        &self.shape()[..self.ndim() - 2]
    }

    /// Identity matrices like these square ones.
    fn identities(&self) -> Result<Tensor> {
        Ok(Tensor::eye(self.shape()[self.ndim() - 1], self.dtype(), self.device())?.expand_unchecked(self.shape()))
    }

    /// Checks the right-hand side `b` of a system with these matrices, and calls `solve` with it as widened matrices.
    ///
    /// As in PyTorch, `b` holds vectors if it has one axis, or if it has this shape without the last axis.
    fn with_right_hand_side(
        &self,
        op: &'static str,
        b: &Tensor,
        solve: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let is_vector = b.ndim() == 1 || b.shape() == &self.shape()[..self.ndim() - 1];
        if is_vector {
            self.with_right_hand_matrices(op, &b.unsqueeze(-1)?, solve)?.select(-1, 0)
        } else {
            self.with_right_hand_matrices(op, b, solve)
        }
    }

    fn with_right_hand_matrices(
        &self,
        op: &'static str,
        b: &Tensor,
        solve: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        self.same_device(op, b)?;
        if b.dtype() != self.dtype() {
            bail!(DType, op, "the dtypes {} and {} differ; convert one with to_dtype", self.dtype(), b.dtype());
        }
        let (wide, [given, count]) = b.matrices(op)?;
        let &[.., rows, unknowns] = self.shape() else { unreachable!("the matrices were checked") };
        let own = self.shape();
        let other = b.shape();
        if given != rows {
            bail!(Shape, op, "the matrices {own:?} have {rows} rows, but the right-hand sides {other:?} have {given}");
        }
        let Some(mut shape) = broadcast_shapes(self.batch(), b.batch()) else {
            bail!(Shape, op, "the batches of the matrices {own:?} and the right-hand sides {other:?} do not broadcast");
        };
        shape.extend([rows.max(unknowns), count.max(unknowns)]);
        check_shape(op, &shape)?;
        Ok(solve(&wide)?.cast(b.dtype()))
    }
}

/// `is_fine` has a vector of bools for each matrix. Refuses the first matrix with a false element, whose index `fault`
/// turns into a message. It waits for the device.
fn check_each_matrix(op: &'static str, is_fine: &Tensor, fault: impl FnOnce(usize) -> String) -> Result<()> {
    if is_fine.numel() == 0 || is_fine.all(..)?.item()? {
        return Ok(());
    }
    let first = is_fine.argmin(..)?.item::<i64>()? as usize;
    let mut index: Shape =
        Layout::contiguous(is_fine.shape()).axes().map(|(size, stride)| first / stride as usize % size).collect();
    let fault = fault(index.pop().expect("each matrix has a vector"));
    if index.is_empty() {
        bail!(Numerical, op, "the matrix {fault}");
    }
    bail!(Numerical, op, "the matrix of batch entry {index:?} {fault}")
}
