//! The option of `quantile`.

/// How [`quantile`](crate::Tensor::quantile) interpolates where its rank falls between two elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Quantile {
    /// Linear interpolation between the two elements.
    #[default]
    Linear,
    /// The smaller element.
    Lower,
    /// The larger element.
    Higher,
    /// The mean of the two elements.
    Midpoint,
    /// The nearer element. A tie goes to the even rank.
    Nearest,
}
