//! Triangular systems.

use crate::layout::Shape;
use crate::primitives::linalg;
use crate::{Result, Tensor, Triangle};

/// # Triangular systems
impl Tensor {
    /// Solves `self @ x == b` with one half of each matrix. `b` is matrices, or one vector. A zero on the diagonal gives
    /// infinities or NaN.
    pub fn solve_triangular(&self, b: &Tensor, triangle: Triangle) -> Result<Tensor> {
        self.with_triangles("solve_triangular", b, |a, b| substitute(a, b, triangle))
    }

    pub(super) fn with_triangles(
        &self,
        op: &'static str,
        b: &Tensor,
        solve: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (a, _) = self.square_matrices(op)?;
        let solve = |b: &Tensor| solve(&a, b);
        if b.ndim() == 1 { self.with_right_side(op, b, solve) } else { self.with_right_matrices(op, b, solve) }
    }
}

/// `solve_triangular`, for operands that suit each other.
pub(super) fn substitute(a: &Tensor, b: &Tensor, triangle: Triangle) -> Result<Tensor> {
    sharing_one(a, b, &|b| substitute_each(a, b, triangle))
}

/// Where a batch shares one matrix, it is solved as the columns of one system, which has one gradient of the matrix's size.
pub(super) fn sharing_one(a: &Tensor, b: &Tensor, solve: &dyn Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let count = b.batch().iter().product::<usize>();
    let [rows, columns] = [b.size(-2)?, b.size(-1)?];
    if a.batch().iter().product::<usize>() != 1 || count <= 1 {
        return solve(b);
    }
    let x = solve(&b.t().reshape_unchecked(&[count * columns, rows]).t())?;
    let mut shape = Shape::from_elem(1, a.ndim().saturating_sub(b.ndim()));
    shape.extend(b.batch().iter().copied().chain([columns, rows]));
    Ok(x.t().reshape_unchecked(&shape).t())
}

fn substitute_each(a: &Tensor, b: &Tensor, triangle: Triangle) -> Result<Tensor> {
    let x = linalg::solve_triangular(a, b, triangle.is_upper(), triangle.is_unit())?;
    Ok(x.with_vjp(&[a.track(), b.track()], |x| {
        let a = a.clone();
        let b = b.spec();
        let x = x.clone();
        move |gradient, inputs| {
            let of_b = substitute(&a.t(), &gradient, triangle.transposed())?;
            let offset = isize::from(triangle.is_unit());
            inputs.add(0, || {
                let whole = -of_b.matmul(&x.t())?;
                (if triangle.is_upper() { whole.triu(offset) } else { whole.tril(-offset) })?.sum_to(&a.spec())
            })?;
            inputs.add(1, || of_b.sum_to(&b))
        }
    }))
}

/// `b` times the inverse of the transpose of an upper triangle.
pub(super) fn over_transposed(b: &Tensor, upper: &Tensor) -> Result<Tensor> {
    Ok(substitute(upper, &b.t(), Triangle::Upper)?.t())
}

/// The first `count` positions of an axis, and the rest.
pub(super) fn halves(x: &Tensor, axis: isize, count: usize) -> Result<[Tensor; 2]> {
    Ok([x.narrow(axis, 0, count)?, x.narrow(axis, count, x.size(axis)? - count)?])
}

/// The gradients of two results, of which only the one with this number has any.
pub(super) fn one_of_two(number: usize, gradient: Tensor, results: &[Tensor; 2]) -> [Tensor; 2] {
    if number == 0 { [gradient, results[1].zeros_like()] } else { [results[0].zeros_like(), gradient] }
}
