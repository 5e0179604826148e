//! The choices that quantiles, searches and grids take.

/// What [`quantile`](crate::Tensor::quantile) gives where its rank falls between two elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Quantile {
    /// The point that far along the line between them.
    #[default]
    Linear,
    /// The smaller one.
    Lower,
    /// The larger one.
    Higher,
    /// Their mean.
    Midpoint,
    /// The nearer one, and half way, the one of even rank.
    Nearest,
}

/// Where [`searchsorted`](crate::Tensor::searchsorted) puts a value among its equals.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Side {
    /// Before them.
    Left,
    /// After them.
    Right,
}

/// Which axis [`meshgrid`](crate::Tensor::meshgrid) gives to each vector.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Indexing {
    /// Vector `i` runs along axis `i`. This is PyTorch's default.
    Ij,
    /// The first two are swapped, so that `x` runs along a row. This is NumPy's default.
    Xy,
}
