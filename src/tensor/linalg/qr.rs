//! The QR factorisation.

use super::triangular::{divide_by_transposed_upper, gradients_of_two, split_at};
use crate::primitives::linalg;
use crate::{Result, Tensor};

/// # QR factorisation
impl Tensor {
    /// The reduced `(q, r)` with `q @ r == self`: `q` has orthonormal columns, and `r` is upper triangular. See the
    /// [rules of linear algebra](#linear-algebra).
    ///
    /// Below 8,192 rows, the signs on the diagonal of `r` are PyTorch's. The gradient needs the first `min(rows,
    /// columns)` columns to be linearly independent.
    pub fn qr(&self) -> Result<(Tensor, Tensor)> {
        let (a, _) = self.matrices("qr")?;
        let (q, r) = linalg::qr(&a, true)?;
        let [q, r] = a.with_output_vjps([q.expect("it was wanted"), r], vjp);
        Ok((q.cast(self.dtype()), r.cast(self.dtype())))
    }
}

/// The gradient of `q @ r`, from the gradient of the factor with this `number`. In a wide matrix, the columns beyond
/// the leading square are `q @ r_rest`.
fn vjp(number: usize, gradient: Tensor, factors: &[Tensor; 2]) -> Result<Tensor> {
    let [q_gradient, r_gradient] = gradients_of_two(number, gradient, factors);
    let [q, r] = factors;
    let [r, r_rest] = split_at(r, -1, q.size(-1)?)?;
    let [r_gradient, r_rest_gradient] = split_at(&r_gradient, -1, q.size(-1)?)?;
    let q_gradient = q_gradient + q.matmul(&r_rest.matmul(&r_rest_gradient.t())?)?;
    let upper = (r_gradient.matmul(&r.t())? - q.t().matmul(&q_gradient)?).triu(0)?;
    let leading = divide_by_transposed_upper(&(q.matmul(&(&upper + upper.triu(1)?.t()))? + q_gradient), &r)?;
    Tensor::cat(&[leading, q.matmul(&r_rest_gradient)?], -1)
}
