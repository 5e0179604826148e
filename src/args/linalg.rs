//! The options of linear algebra.

/// The triangle of a matrix that is read. The other elements count as zeros.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Triangle {
    /// The diagonal, and what is below it.
    Lower,
    /// The diagonal, and what is above it.
    Upper,
    /// What is below the diagonal. The diagonal counts as ones.
    UnitLower,
    /// What is above the diagonal. The diagonal counts as ones.
    UnitUpper,
}

impl Triangle {
    pub(crate) fn is_upper(self) -> bool {
        matches!(self, Triangle::Upper | Triangle::UnitUpper)
    }

    pub(crate) fn is_unit(self) -> bool {
        matches!(self, Triangle::UnitLower | Triangle::UnitUpper)
    }

    pub(crate) fn transposed(self) -> Triangle {
        match self {
            Triangle::Lower => Triangle::Upper,
            Triangle::Upper => Triangle::Lower,
            Triangle::UnitLower => Triangle::UnitUpper,
            Triangle::UnitUpper => Triangle::UnitLower,
        }
    }
}

/// The norms that [`matrix_norm`](crate::Tensor::matrix_norm) computes.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum MatrixNorm {
    /// The square root of the sum of squares.
    Frobenius,
    /// The sum of the singular values.
    Nuclear,
    /// An operator norm. 1 is the largest sum of magnitudes in a column, infinity the largest in a row, and 2 the
    /// largest singular value. -1, -infinity and -2 give the smallest in place of the largest.
    P(f64),
}
