//! Products of vectors, matrices and tensors. `linear` is in `functional`, and `cross` and `kron` are in `linalg`.

/// `matmul`, `addmm`, `int_mm`.
mod matmul;

/// `dot`, `outer`.
mod dot_outer;

/// `einsum`, `tensordot`.
mod einsum;
