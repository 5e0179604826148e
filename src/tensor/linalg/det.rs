//! Determinants, by LU factorisation.

use super::lu::LuFactors;
use crate::error::Result;
use crate::primitives::power_of_two;
use crate::{FloatLimits, Tensor};

/// # Determinants
///
/// These follow the [rules of linear algebra](#linear-algebra).
impl Tensor {
    /// The determinant. At a singular matrix its gradient holds, but not its second derivative.
    pub fn det(&self) -> Result<Tensor> {
        Ok(LuFactors::new("det", self)?.determinant(Vec::new())?.cast(self.dtype()))
    }

    /// The determinant's sign, and the logarithm of its magnitude. A singular matrix gives 0 and `-inf`.
    pub fn slogdet(&self) -> Result<(Tensor, Tensor)> {
        let factors = LuFactors::new("slogdet", self)?;
        let diagonal = factors.signed_diagonal()?;
        let logarithm = diagonal.abs().log().sum(-1)?.with_vjp(&[factors.outline.track()], |_| {
            let factors = factors.clone();
            move |gradient, inputs| inputs.add(0, || factors.times_inverse_transpose(&gradient.ones_like(), &gradient))
        });
        Ok((diagonal.sign().prod(-1)?.cast(self.dtype()), logarithm.cast(self.dtype())))
    }
}

impl LuFactors {
    /// Each matrix has two weights. One is applied before the solution and one after, so their product may be out of range.
    fn times_inverse_transpose(&self, before: &Tensor, after: &Tensor) -> Result<Tensor> {
        let of_matrices = |weights: &Tensor| weights.unsqueeze(-1)?.unsqueeze(-1);
        let solution = self.divide(&(self.parts[0].identities()? * of_matrices(before)?), true)?;
        Ok((solution * of_matrices(after)?).cast(self.outline.dtype()))
    }

    /// U's diagonal, with the sign of each swap.
    fn signed_diagonal(&self) -> Result<Tensor> {
        let diagonal = self.parts[0].diagonal(0)?;
        self.parts[1].select(-1, 0)?.eq(0)?.where_cond(&diagonal, -&diagonal)
    }

    /// The determinants, times constant `scales`, each of which has the shape `[.., 1]`.
    fn determinant(&self, scales: Vec<Tensor>) -> Result<Tensor> {
        Ok(self.terms(&scales)?.prod(-1)?.with_vjp(&[self.outline.track()], |_| {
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

    /// The numbers whose product is that determinant.
    fn terms(&self, scales: &[Tensor]) -> Result<Tensor> {
        let diagonal = self.signed_diagonal()?;
        if scales.is_empty() { Ok(diagonal) } else { Tensor::cat(&[&[diagonal], scales].concat(), -1) }
    }

    /// The factors of matrices that are within rounding of these, and have inverses. The cofactors are smooth, so theirs serve.
    fn without_zero_pivots(&self) -> Result<LuFactors> {
        let [packed, pivots] = &self.parts;
        let FloatLimits { eps: epsilon, smallest_normal, .. } = packed.dtype().finfo().expect("the factors are floats");
        let sizes = packed.diagonal(0)?.abs();
        let least = sizes.masked_fill(&sizes.eq(0)?, f64::INFINITY)?.min(crate::keep(-1))?.unsqueeze(-1)?;
        let is_zero_pivot = packed.identities()?.ne(0)? & packed.eq(0)?;
        let packed = is_zero_pivot
            .where_cond((least.masked_fill(&least.isinf(), 1)? * epsilon).maximum(smallest_normal)?, packed)?;
        Ok(LuFactors { outline: self.outline.clone(), parts: [packed, pivots.clone()] })
    }
}
