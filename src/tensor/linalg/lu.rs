//! LU with partial pivoting, and what follows from it: solutions, inverses and determinants.

use super::triangular::{halves, one_of_two, over_transposed, sharing_one, substitute};
use super::{Tensor, insist};
use crate::error::{Result, bail};
use crate::primitives::{linalg, power_of_two};
use crate::{FloatLimits, Triangle};

/// Pivots are kept as floats, which count this far.
const MOST_ROWS: usize = 1 << 24;

/// Square matrices that have been factored once, to be solved with many times.
///
/// ```
/// # use cltensor::{Device, Tensor};
/// let factors = Tensor::from_vec(vec![0.0, 2.0, 4.0, 0.0], [2, 2], &Device::cpu())?.lu_factor()?;
/// let b = Tensor::from_vec(vec![6.0, 4.0], [2], &Device::cpu())?;
/// assert_eq!(factors.solve(&b)?.to_vec::<f64>()?, [1.0, 3.0]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct LuFactors {
    /// It stands for the matrices: it has their shape, their dtype and their place on the tapes, but not their values.
    outline: Tensor,
    /// L and U in one matrix, and the pivots.
    parts: [Tensor; 2],
}

/// # LU
///
/// See [linear algebra](#linear-algebra).
impl Tensor {
    /// `(p, l, u)` with `p @ l @ u == self`, for matrices of any size and rank. `p` permutes, and `l` has ones on its diagonal.
    pub fn lu(&self) -> Result<(Tensor, Tensor, Tensor)> {
        let (a, [rows, columns]) = self.matrices("lu")?;
        if rows > MOST_ROWS {
            bail!(Shape, "lu", "the shape {:?} has more than {MOST_ROWS} rows", self.shape());
        }
        let [packed, pivots] = linalg::lu(&a)?;
        let count = rows.min(columns);
        let ones = Tensor::eye(rows, a.dtype(), a.device())?.narrow(1, 0, count)?;
        let l = packed.narrow(-1, 0, count)?.tril(-1)? + ones;
        let u = packed.narrow(-2, 0, count)?.triu(0)?;
        let p = linalg::undo_pivots(&pivots, rows)?;
        let [l, u] = (if a.is_tracked() { p.t().matmul(&a)? } else { a }).gave([l, u], of_factors);
        Ok((p.cast(self.dtype()), l.cast(self.dtype()), u.cast(self.dtype())))
    }

    /// Factors square matrices for [`LuFactors::solve`]. It refuses one that is singular.
    pub fn lu_factor(&self) -> Result<LuFactors> {
        LuFactors::new("lu_factor", self)?.unless_singular("lu_factor")
    }

    /// Solves `self @ x == b`. `b` holds vectors if it has one axis, or this shape without the last, and otherwise matrices.
    ///
    /// It refuses a matrix for which elimination meets a pivot of exactly zero. One that is only nearly singular gives
    /// huge values, and suits [`lstsq`](Self::lstsq) better.
    pub fn solve(&self, b: &Tensor) -> Result<Tensor> {
        self.square_matrices("solve").map(drop)?;
        self.with_right_side("solve", b, |b| LuFactors::new("solve", self)?.unless_singular("solve")?.divide(b, false))
    }

    /// The inverse. It refuses a singular matrix, as [`solve`](Self::solve) does.
    pub fn inv(&self) -> Result<Tensor> {
        self.inverse("inv")
    }

    /// The determinant. At a singular matrix its gradient holds, but not its second derivative.
    pub fn det(&self) -> Result<Tensor> {
        Ok(LuFactors::new("det", self)?.determinant(Vec::new())?.cast(self.dtype()))
    }

    /// The determinant's sign, and the logarithm of its magnitude. A singular matrix gives 0 and `-inf`.
    pub fn slogdet(&self) -> Result<(Tensor, Tensor)> {
        let factors = LuFactors::new("slogdet", self)?;
        let diagonal = factors.signed_diagonal()?;
        let logarithm = diagonal.abs().log().sum(-1)?.recorded(&[factors.outline.track()], |_| {
            let factors = factors.clone();
            move |gradient, inputs| inputs.add(0, || factors.times_inverse_transpose(&gradient.ones_like(), &gradient))
        });
        Ok((diagonal.sign().prod(-1)?.cast(self.dtype()), logarithm.cast(self.dtype())))
    }

    pub(super) fn inverse(&self, op: &'static str) -> Result<Tensor> {
        let factors = LuFactors::new(op, self)?.unless_singular(op)?;
        Ok(factors.divide(&factors.parts[0].identities()?, false)?.cast(self.dtype()))
    }
}

impl LuFactors {
    /// As [`Tensor::solve`]. It does not wait for the device.
    pub fn solve(&self, b: &Tensor) -> Result<Tensor> {
        self.outline.with_right_side("solve", b, |b| self.divide(b, false))
    }

    fn new(op: &'static str, a: &Tensor) -> Result<LuFactors> {
        let parts = linalg::lu(&a.square_matrices(op)?.0)?;
        let [outline] = a.gave([a.zeros_like()], |_, gradient, _| Ok(gradient));
        Ok(LuFactors { outline, parts })
    }

    fn unless_singular(self, op: &'static str) -> Result<LuFactors> {
        let fault =
            |place| format!("is singular: its pivot in column {place} is zero; lstsq and pinv take such a matrix");
        insist(op, &self.parts[0].diagonal(0)?.ne(0)?, fault).map(|()| self)
    }

    /// `b`, which is widened matrices, with the inverse or its transpose on the left.
    fn divide(&self, b: &Tensor, is_transposed: bool) -> Result<Tensor> {
        sharing_one(&self.outline, b, &|b| self.divide_each(b, is_transposed))
    }

    fn divide_each(&self, b: &Tensor, is_transposed: bool) -> Result<Tensor> {
        let x = linalg::solve_lu(&self.parts, b, is_transposed)?;
        Ok(x.recorded(&[self.outline.track(), b.track()], |x| {
            let factors = self.clone();
            let b = b.form();
            let x = x.clone();
            move |gradient, inputs| {
                let of_b = factors.divide(&gradient, !is_transposed)?;
                let [left, right] = if is_transposed { [&x, &of_b] } else { [&of_b, &x] };
                inputs.add(0, || (-left.matmul(&right.t())?).summed_to(&factors.outline.form()))?;
                inputs.add(1, || of_b.summed_to(&b))
            }
        }))
    }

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
        Ok(self.terms(&scales)?.prod(-1)?.recorded(&[self.outline.track()], |_| {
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

/// The gradient of `l @ u` from that of one factor. What lies beyond the leading square follows from that by substitution.
fn of_factors(number: usize, gradient: Tensor, factors: &[Tensor; 2]) -> Result<Tensor> {
    let [of_l, of_u] = one_of_two(number, gradient, factors);
    let [l, u] = factors;
    let count = l.size(-1)?;
    let [l, l_rest] = halves(l, -2, count)?;
    let [of_l, of_l_rest] = halves(&of_l, -2, count)?;
    let [u, u_rest] = halves(u, -1, count)?;
    let [of_u, of_u_rest] = halves(&of_u, -1, count)?;
    let lower = (l.t().matmul(&of_l)? - of_u_rest.matmul(&u_rest.t())?).tril(-1)?;
    let upper = (of_u.matmul(&u.t())? - l_rest.t().matmul(&of_l_rest)?).triu(0)?;
    let top = Tensor::cat(&[over_transposed(&(lower + upper), &u)?, of_u_rest], -1)?;
    let top = substitute(&l.t(), &top, Triangle::UnitUpper)?;
    if l_rest.numel() == 0 { Ok(top) } else { Tensor::cat(&[top, over_transposed(&of_l_rest, &u)?], -2) }
}
