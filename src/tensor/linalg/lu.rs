//! LU factorisation with partial pivoting.

use super::check_each_matrix;
use super::triangular::{
    divide_by_transposed_upper, gradients_of_two, solve_triangular_unchecked, solve_with_shared_matrix, split_at,
};
use crate::error::{Result, bail};
use crate::primitives::linalg;
use crate::{Tensor, Triangle};

/// Pivot indices are stored as floats, and f32 holds integers exactly up to here.
const MOST_ROWS: usize = 1 << 24;

/// The LU factors of square matrices, from [`Tensor::lu_factor`]. Use them to solve many systems with the same
/// matrices.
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
    /// Stands for the matrices in checks and on the tapes. It has their shape and dtype, but not their values.
    pub(super) placeholder: Tensor,
    /// L and U in one matrix, and the pivots.
    pub(super) parts: [Tensor; 2],
}

/// # LU factorisation
///
/// These follow the [rules of linear algebra](#linear-algebra).
impl Tensor {
    /// `(p, l, u)` with `p @ l @ u == self`, for matrices of any size and rank. `p` is a permutation matrix, and `l`
    /// has ones on its diagonal.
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
        let [l, u] = (if a.is_tracked() { p.t().matmul(&a)? } else { a }).with_output_vjps([l, u], vjp);
        Ok((p.cast(self.dtype()), l.cast(self.dtype()), u.cast(self.dtype())))
    }

    /// Factors square matrices for [`LuFactors::solve`]. It refuses a singular matrix.
    pub fn lu_factor(&self) -> Result<LuFactors> {
        LuFactors::new("lu_factor", self)?.check_not_singular("lu_factor")
    }
}

impl LuFactors {
    /// Like [`Tensor::solve`], but it does not wait for the device.
    #[doc(alias = "lu_solve")]
    pub fn solve(&self, b: &Tensor) -> Result<Tensor> {
        self.placeholder.with_right_hand_side("solve", b, |b| self.solve_factored(b, false))
    }

    pub(super) fn new(op: &'static str, a: &Tensor) -> Result<LuFactors> {
        let parts = linalg::lu(&a.square_matrices(op)?.0)?;
        let [placeholder] = a.with_output_vjps([a.zeros_like()], |_, gradient, _| Ok(gradient));
        Ok(LuFactors { placeholder, parts })
    }

    pub(super) fn check_not_singular(self, op: &'static str) -> Result<LuFactors> {
        let fault =
            |column| format!("is singular: its pivot in column {column} is zero; lstsq and pinv take such a matrix");
        check_each_matrix(op, &self.parts[0].diagonal(0)?.ne(0)?, fault).map(|()| self)
    }

    /// Solves `a @ x == b`, or `a.t() @ x == b`. `b` is widened matrices.
    pub(super) fn solve_factored(&self, b: &Tensor, is_transposed: bool) -> Result<Tensor> {
        solve_with_shared_matrix(&self.placeholder, b, &|b| self.solve_factored_batch(b, is_transposed))
    }

    fn solve_factored_batch(&self, b: &Tensor, is_transposed: bool) -> Result<Tensor> {
        let x = linalg::solve_lu(&self.parts, b, is_transposed)?;
        Ok(x.with_vjp(&[self.placeholder.track(), b.track()], |x| {
            let factors = self.clone();
            let b = b.spec();
            let x = x.clone();
            move |gradient, inputs| {
                let b_gradient = factors.solve_factored(&gradient, !is_transposed)?;
                let [left, right] = if is_transposed { [&x, &b_gradient] } else { [&b_gradient, &x] };
                inputs.add(0, || (-left.matmul(&right.t())?).sum_to(&factors.placeholder.spec()))?;
                inputs.add(1, || b_gradient.sum_to(&b))
            }
        }))
    }
}

/// The gradient of `l @ u`, from the gradient of the factor with this `number`. For a matrix that is not square, the
/// part beyond the leading square follows by a triangular solve.
fn vjp(number: usize, gradient: Tensor, factors: &[Tensor; 2]) -> Result<Tensor> {
    let [l_gradient, u_gradient] = gradients_of_two(number, gradient, factors);
    let [l, u] = factors;
    let count = l.size(-1)?;
    let [l, l_rest] = split_at(l, -2, count)?;
    let [l_gradient, l_rest_gradient] = split_at(&l_gradient, -2, count)?;
    let [u, u_rest] = split_at(u, -1, count)?;
    let [u_gradient, u_rest_gradient] = split_at(&u_gradient, -1, count)?;
    let lower = (l.t().matmul(&l_gradient)? - u_rest_gradient.matmul(&u_rest.t())?).tril(-1)?;
    let upper = (u_gradient.matmul(&u.t())? - l_rest.t().matmul(&l_rest_gradient)?).triu(0)?;
    let top = Tensor::cat(&[divide_by_transposed_upper(&(lower + upper), &u)?, u_rest_gradient], -1)?;
    let top = solve_triangular_unchecked(&l.t(), &top, Triangle::UnitUpper)?;
    if l_rest.numel() == 0 {
        Ok(top)
    } else {
        Tensor::cat(&[top, divide_by_transposed_upper(&l_rest_gradient, &u)?], -2)
    }
}
