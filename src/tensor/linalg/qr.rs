//! The QR factorisation.

use super::triangular::{halves, one_of_two, over_transposed};
use crate::primitives::linalg;
use crate::{Result, Tensor};

/// # QR factorisation
impl Tensor {
    /// The reduced `(q, r)` with `q @ r == self`: `q` has orthonormal columns, and `r` is upper triangular. See
    /// [linear algebra](#linear-algebra).
    ///
    /// The signs on `r`'s diagonal are PyTorch's below 8,192 rows. The gradient needs the first columns to be independent.
    pub fn qr(&self) -> Result<(Tensor, Tensor)> {
        let (a, _) = self.matrices("qr")?;
        let (q, r) = linalg::qr(&a, true)?;
        let [q, r] = a.with_output_vjps([q.expect("it was wanted"), r], of_factors);
        Ok((q.cast(self.dtype()), r.cast(self.dtype())))
    }
}

/// The columns of a wide matrix beyond its leading square reach `r` by a product with `q` alone.
fn of_factors(number: usize, gradient: Tensor, factors: &[Tensor; 2]) -> Result<Tensor> {
    let [of_q, of_r] = one_of_two(number, gradient, factors);
    let [q, r] = factors;
    let [r, r_rest] = halves(r, -1, q.size(-1)?)?;
    let [of_r, of_r_rest] = halves(&of_r, -1, q.size(-1)?)?;
    let of_q = of_q + q.matmul(&r_rest.matmul(&of_r_rest.t())?)?;
    let upper = (of_r.matmul(&r.t())? - q.t().matmul(&of_q)?).triu(0)?;
    let leading = over_transposed(&(q.matmul(&(&upper + upper.triu(1)?.t()))? + of_q), &r)?;
    Tensor::cat(&[leading, q.matmul(&of_r_rest)?], -1)
}
