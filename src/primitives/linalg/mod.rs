//! Blocked factorisations. Each halves its matrix until a kernel takes the piece, and leaves the rest to matrix products.
//!
//! They take f32 or f64 with any batch axes, and record nothing: `tensor/linalg` has their gradients.

mod qr;
mod spectra;
mod triangular;
mod work_matrix;

pub(crate) use qr::qr;
pub(crate) use spectra::{eigh, svd};
pub(crate) use triangular::{cholesky, lu, solve_lu, solve_triangular, undo_pivots};
