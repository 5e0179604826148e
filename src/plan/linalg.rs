//! The kernels of matrix factorisations: the work on panels that no GEMM does.

use super::Strided;
use crate::DType;

/// Each stage lists its operands. Its size is that of the first. A matrix that is *not wide* has no more columns than
/// rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    /// `[a]`: turns the lower half into its Cholesky factor. A pivot that is not positive becomes NaN.
    Cholesky,
    /// `[b, triangle]`: solves in place with the lower half, of at most [`Factor::MOST_SUBSTITUTED`] rows. Both may
    /// have any strides.
    Substitute { is_unit: bool },
    /// `[a, pivots]`: LU with partial pivoting, in place, of a panel that is not wide. A pivot is the distance down to
    /// the row that its own was swapped with.
    Eliminate,
    /// `[a, pivots]`: makes those swaps in a matrix of any strides, or undoes them.
    Swap { undoes: bool },
    /// `[a, reflectors]`: turns a panel that is not wide into the R of QR. A reflector `v` stands for `I - v v'`,
    /// starts on the diagonal, and is written over zeros.
    Reflect,
    /// `[a, bands, reflectors]`: reduces a symmetric matrix to tridiagonal form, and overwrites it. The two columns of
    /// `bands` get the diagonal and the off-diagonal. The reflectors start below the diagonal.
    Tridiagonalize,
    /// `[a, bands, left, right]`: reduces a matrix that is not wide to upper bidiagonal form, and overwrites it. The
    /// left reflectors start on the diagonal, and the right ones below it.
    Bidiagonalize,
    /// `[bands, left, right]`: the implicit QR iteration. It finds the eigenvalues or the signed singular values of
    /// bands whose largest element is about 1. It applies its Givens rotations to the columns of `left` and `right`, if
    /// those are given. If it does not converge, the first value is NaN.
    Diagonalize { is_symmetric: bool },
    /// `[bands, edges, left, right]`: a merge of divide and conquer, for a block whose two halves are diagonalised. The
    /// first column of `bands` has their values, and gets the block's. At the last row of the upper half, the other two
    /// have the off-diagonal and the diagonal element that join the halves. `edges` may have any strides. Its columns
    /// are the last row of the upper half's right vectors, and the first row of the lower half's. `left` and `right`
    /// get the block's vectors, in the basis of the halves'. A symmetric block has only `left`, and its halves are
    /// joined by the off-diagonal element alone.
    Merge { is_symmetric: bool },
}

/// Changes matrices `[batches, rows, columns]` of f32 or f64 that no tensor has seen yet. Their columns are contiguous.
pub(crate) struct Factor<'a> {
    pub stage: Stage,
    pub operands: &'a [Strided<'a>],
}

impl Factor<'_> {
    pub const MOST_SUBSTITUTED: usize = 64;

    pub fn shape(&self, operand: usize) -> [usize; 3] {
        std::array::from_fn(|axis| self.operands[operand].layout.shape[axis])
    }

    pub fn name(&self) -> &'static str {
        match self.stage {
            Stage::Cholesky => "cholesky",
            Stage::Substitute { .. } => "substitute",
            Stage::Eliminate => "eliminate",
            Stage::Swap { .. } => "swap_rows",
            Stage::Reflect => "reflect",
            Stage::Tridiagonalize => "tridiagonalize",
            Stage::Bidiagonalize => "bidiagonalize",
            Stage::Diagonalize { .. } => "diagonalize",
            Stage::Merge { .. } => "merge",
        }
    }

    pub fn bytes(&self) -> usize {
        self.operands.iter().map(Strided::bytes).sum()
    }

    /// The local memory that a GPU's team takes to factor a panel there, if it can with `local_memory` bytes in all.
    pub fn bytes_in_local_memory([rows, columns]: [usize; 2], dtype: DType, local_memory: usize) -> Option<usize> {
        // Few GPUs have more, and a team that took more would leave no room for a second on its core.
        const MOST_BYTES: usize = 48 << 10;
        // The team's reductions take most of these, and a driver may keep a few.
        const OTHER_ELEMENTS: usize = 320;
        // The pitch is odd, and a spare column holds a reflector.
        let bytes = (rows | 1) * (columns + 1) * dtype.size();
        (bytes + OTHER_ELEMENTS * dtype.size() <= local_memory.min(MOST_BYTES)).then_some(bytes)
    }

    /// An iteration over bands of this length gives up after so many rotations. It needs about a sixth of them.
    pub fn most_rotations(length: usize) -> usize {
        8 * length * length + 16 * length
    }
}
