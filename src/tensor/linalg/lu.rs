//! LU factorisation with partial pivoting.

use super::insist;
use super::triangular::{halves, one_of_two, over_transposed, sharing_one, substitute};
use crate::error::{Result, bail};
use crate::primitives::linalg;
use crate::{Tensor, Triangle};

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
    pub(super) outline: Tensor,
    /// L and U in one matrix, and the pivots.
    pub(super) parts: [Tensor; 2],
}

/// # LU factorisation
///
/// These follow the [rules of linear algebra](#linear-algebra).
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
        let [l, u] = (if a.is_tracked() { p.t().matmul(&a)? } else { a }).with_output_vjps([l, u], of_factors);
        Ok((p.cast(self.dtype()), l.cast(self.dtype()), u.cast(self.dtype())))
    }

    /// Factors square matrices for [`LuFactors::solve`]. It refuses one that is singular.
    pub fn lu_factor(&self) -> Result<LuFactors> {
        LuFactors::new("lu_factor", self)?.unless_singular("lu_factor")
    }
}

impl LuFactors {
    /// As [`Tensor::solve`]. It does not wait for the device.
    pub fn solve(&self, b: &Tensor) -> Result<Tensor> {
        self.outline.with_right_side("solve", b, |b| self.divide(b, false))
    }

    pub(super) fn new(op: &'static str, a: &Tensor) -> Result<LuFactors> {
        let parts = linalg::lu(&a.square_matrices(op)?.0)?;
        let [outline] = a.with_output_vjps([a.zeros_like()], |_, gradient, _| Ok(gradient));
        Ok(LuFactors { outline, parts })
    }

    pub(super) fn unless_singular(self, op: &'static str) -> Result<LuFactors> {
        let fault =
            |place| format!("is singular: its pivot in column {place} is zero; lstsq and pinv take such a matrix");
        insist(op, &self.parts[0].diagonal(0)?.ne(0)?, fault).map(|()| self)
    }

    /// `b`, which is widened matrices, with the inverse or its transpose on the left.
    pub(super) fn divide(&self, b: &Tensor, is_transposed: bool) -> Result<Tensor> {
        sharing_one(&self.outline, b, &|b| self.divide_each(b, is_transposed))
    }

    fn divide_each(&self, b: &Tensor, is_transposed: bool) -> Result<Tensor> {
        let x = linalg::solve_lu(&self.parts, b, is_transposed)?;
        Ok(x.with_vjp(&[self.outline.track(), b.track()], |x| {
            let factors = self.clone();
            let b = b.spec();
            let x = x.clone();
            move |gradient, inputs| {
                let of_b = factors.divide(&gradient, !is_transposed)?;
                let [left, right] = if is_transposed { [&x, &of_b] } else { [&of_b, &x] };
                inputs.add(0, || (-left.matmul(&right.t())?).sum_to(&factors.outline.spec()))?;
                inputs.add(1, || of_b.sum_to(&b))
            }
        }))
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
