//! The options of linear algebra.

/// The half of a matrix that is read. The other is taken for zeros.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Triangle {
    /// The diagonal, and what is below it.
    Lower,
    /// The diagonal, and what is above it.
    Upper,
    /// What is below the diagonal, which is taken for ones.
    UnitLower,
    /// What is above the diagonal, which is taken for ones.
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

/// A measure of a matrix's size, for [`matrix_norm`](crate::Tensor::matrix_norm).
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum MatrixNorm {
    /// The root of the sum of squares.
    Frobenius,
    /// The sum of the singular values.
    Nuclear,
    /// With 1, the largest sum of a column's magnitudes; with infinity, of a row's; with 2, the largest singular value.
    /// Their negatives give the least.
    P(f64),
}
