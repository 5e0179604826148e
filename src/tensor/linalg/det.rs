//! Determinants, by LU factorisation.

use super::lu::LuFactors;
use crate::error::Result;
use crate::primitives::power_of_two;
use crate::{FloatLimits, Tensor};

/// # Determinants
///
/// These follow the [rules of linear algebra](#linear-algebra).
impl Tensor {
    /// The determinant. At a singular matrix, its gradient is right but its second derivative is not.
    pub fn det(&self) -> Result<Tensor> {
        Ok(LuFactors::new("det", self)?.determinant(Vec::new())?.cast(self.dtype()))
    }

    /// The sign of the determinant, and the logarithm of its magnitude. A singular matrix gives 0 and `-inf`.
    pub fn slogdet(&self) -> Result<(Tensor, Tensor)> {
        let factors = LuFactors::new("slogdet", self)?;
        let diagonal = factors.signed_diagonal()?;
        let logarithm = diagonal.abs().log().sum(-1)?.with_vjp(&[factors.placeholder.track()], |_| {
            let factors = factors.clone();
            move |gradient, inputs| inputs.add(0, || factors.times_inverse_transpose(&gradient.ones_like(), &gradient))
        });
        Ok((diagonal.sign().prod(-1)?.cast(self.dtype()), logarithm.cast(self.dtype())))
    }
}

impl LuFactors {
    /// `before * after` times the transposed inverse, with one of each factor for each matrix. `before` is applied
    /// before the solve and `after` after it, so their product need not be in range.
    fn times_inverse_transpose(&self, before: &Tensor, after: &Tensor) -> Result<Tensor> {
        let of_matrices = |weights: &Tensor| weights.unsqueeze(-1)?.unsqueeze(-1);
        let solution = self.solve_factored(&(self.parts[0].identities()? * of_matrices(before)?), true)?;
        Ok((solution * of_matrices(after)?).cast(self.placeholder.dtype()))
    }

    /// The diagonal of U, negated wherever the pivoting swapped rows.
    fn signed_diagonal(&self) -> Result<Tensor> {
        let diagonal = self.parts[0].diagonal(0)?;
        self.parts[1].select(-1, 0)?.eq(0)?.where_cond(&diagonal, -&diagonal)
    }

    /// The determinants times the constants `scales`, each of which has the shape `[.., 1]`.
    fn determinant(&self, scales: Vec<Tensor>) -> Result<Tensor> {
        Ok(self.terms(&scales)?.prod(-1)?.with_vjp(&[self.placeholder.track()], |_| {
            let factors = self.clone();
            move |gradient, inputs| {
                // The cofactors are the determinant times the inverse. They may be in range where the determinant is
                // not, so each of the two takes half of its exponent.
                let nearby = factors.without_zero_pivots()?;
                let half = power_of_two(&(nearby.terms(&scales)?.abs().log2().sum(crate::keep(-1))? * 0.5));
                let rest = nearby.determinant([&scales[..], &[half.reciprocal()]].concat())?;
                inputs.add(0, || nearby.times_inverse_transpose(&half.select(-1, 0)?, &(gradient * rest)))
            }
        }))
    }

    /// The numbers whose product is `determinant(scales)`.
    fn terms(&self, scales: &[Tensor]) -> Result<Tensor> {
        let diagonal = self.signed_diagonal()?;
        if scales.is_empty() { Ok(diagonal) } else { Tensor::cat(&[&[diagonal], scales].concat(), -1) }
    }

    /// The factors of invertible matrices that are within rounding error of these. The cofactors are continuous, so
    /// those of the nearby matrices serve as the gradient of a singular one.
    fn without_zero_pivots(&self) -> Result<LuFactors> {
        let [packed, pivots] = &self.parts;
        let FloatLimits { eps: epsilon, smallest_normal, .. } = packed.dtype().finfo().expect("the factors are floats");
        let sizes = packed.diagonal(0)?.abs();
        let smallest = sizes.masked_fill(&sizes.eq(0)?, f64::INFINITY)?.min(crate::keep(-1))?.unsqueeze(-1)?;
        let is_zero_pivot = packed.identities()?.ne(0)? & packed.eq(0)?;
        let packed = is_zero_pivot
            .where_cond((smallest.masked_fill(&smallest.isinf(), 1)? * epsilon).maximum(smallest_normal)?, packed)?;
        Ok(LuFactors { placeholder: self.placeholder.clone(), parts: [packed, pivots.clone()] })
    }
}
