//! The option of `quantile`.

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
