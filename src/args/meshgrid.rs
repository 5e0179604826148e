//! The option of `meshgrid`.

/// Which axis [`meshgrid`](crate::Tensor::meshgrid) gives to each vector.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Indexing {
    /// Vector `i` runs along axis `i`. This is PyTorch's default.
    Ij,
    /// The first two axes are swapped, so that the first vector runs along a row. This is NumPy's default.
    Xy,
}
