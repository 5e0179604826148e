//! Recursive, blocked factorisations. Each halves its matrix until a kernel takes the piece, and leaves the rest to
//! GEMMs.
//!
//! They take f32 or f64 with any batch axes. They are on no tape: `tensor/linalg` has their VJPs.
//!
//! | File | Job |
//! |---|---|
//! | `work_matrix` | The matrices that are worked on in place. |
//! | `triangular` | Triangular solves. |
//! | `cholesky`, `lu`, `qr` | Those factorisations. |
//! | `eigh_svd` | Symmetric eigenvalues and singular values. |
//! | `divide_and_conquer` | Those of large tridiagonal and bidiagonal matrices. |

mod cholesky;
mod divide_and_conquer;
mod eigh_svd;
mod lu;
mod qr;
mod triangular;
mod work_matrix;

pub(crate) use cholesky::cholesky;
pub(crate) use eigh_svd::{eigh, svd};
pub(crate) use lu::{lu, solve_lu, undo_pivots};
pub(crate) use qr::qr;
pub(crate) use triangular::solve_triangular;
