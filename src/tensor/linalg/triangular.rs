//! Triangular systems.

use crate::layout::Shape;
use crate::primitives::linalg;
use crate::{Result, Tensor, Triangle};

/// # Triangular systems
impl Tensor {
    /// Solves `self @ x == b`, reading one triangle of each matrix. `b` is matrices, or one vector. A zero on the
    /// diagonal gives infinities or NaN.
    #[doc(alias = "triangular_solve")]
    pub fn solve_triangular(&self, b: &Tensor, triangle: Triangle) -> Result<Tensor> {
        self.with_triangles("solve_triangular", b, |a, b| solve_triangular_unchecked(a, b, triangle))
    }

    pub(super) fn with_triangles(
        &self,
        op: &'static str,
        b: &Tensor,
        solve: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (a, _) = self.square_matrices(op)?;
        let solve = |b: &Tensor| solve(&a, b);
        if b.ndim() == 1 {
            self.with_right_hand_side(op, b, solve)
        } else {
            self.with_right_hand_matrices(op, b, solve)
        }
    }
}

/// `solve_triangular`, for matrices that have been checked.
pub(super) fn solve_triangular_unchecked(a: &Tensor, b: &Tensor, triangle: Triangle) -> Result<Tensor> {
    solve_with_shared_matrix(a, b, &|b| solve_triangular_batch(a, b, triangle))
}

/// Calls `solve(b)`. If one matrix `a` serves a whole batch, the batch becomes the columns of a single system, so that
/// `a` gets one gradient and not one for each batch entry.
pub(super) fn solve_with_shared_matrix(
    a: &Tensor,
    b: &Tensor,
    solve: &dyn Fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let count = b.batch().iter().product::<usize>();
    let rows = b.size(-2)?;
    let columns = b.size(-1)?;
    if a.batch().iter().product::<usize>() != 1 || count <= 1 {
        return solve(b);
    }
    let x = solve(&b.t().reshape_unchecked(&[count * columns, rows]).t())?;
    let mut shape = Shape::from_elem(1, a.ndim().saturating_sub(b.ndim()));
    shape.extend(b.batch().iter().copied().chain([columns, rows]));
    Ok(x.t().reshape_unchecked(&shape).t())
}

fn solve_triangular_batch(a: &Tensor, b: &Tensor, triangle: Triangle) -> Result<Tensor> {
    let x = linalg::solve_triangular(a, b, triangle.is_upper(), triangle.is_unit())?;
    Ok(x.with_vjp(&[a.track(), b.track()], |x| {
        let a = a.clone();
        let b = b.spec();
        let x = x.clone();
        move |gradient, inputs| {
            let b_gradient = solve_triangular_unchecked(&a.t(), &gradient, triangle.transposed())?;
            let offset = isize::from(triangle.is_unit());
            inputs.add(0, || {
                let whole = -b_gradient.matmul(&x.t())?;
                (if triangle.is_upper() { whole.triu(offset) } else { whole.tril(-offset) })?.sum_to(&a.spec())
            })?;
            inputs.add(1, || b_gradient.sum_to(&b))
        }
    }))
}

/// `b @ inv(upper.t())`.
pub(super) fn divide_by_transposed_upper(b: &Tensor, upper: &Tensor) -> Result<Tensor> {
    Ok(solve_triangular_unchecked(upper, &b.t(), Triangle::Upper)?.t())
}

/// The first `count` elements along an axis, and the rest.
pub(super) fn split_at(x: &Tensor, axis: isize, count: usize) -> Result<[Tensor; 2]> {
    Ok([x.narrow(axis, 0, count)?, x.narrow(axis, count, x.size(axis)? - count)?])
}

/// The gradients of two results: `gradient` for the one with this `number`, and zeros for the other.
pub(super) fn gradients_of_two(number: usize, gradient: Tensor, results: &[Tensor; 2]) -> [Tensor; 2] {
    if number == 0 { [gradient, results[1].zeros_like()] } else { [results[0].zeros_like(), gradient] }
}
