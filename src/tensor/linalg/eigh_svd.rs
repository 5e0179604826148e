//! The symmetric eigendecomposition, and the singular value decomposition.

use super::check_each_matrix;
use crate::primitives::linalg;
use crate::{Result, Tensor};

/// # Eigenvalues and singular values
///
/// These follow the [rules of linear algebra](#linear-algebra), and refuse a matrix that holds NaN or an infinity. The
/// sign of each vector is arbitrary. As in PyTorch, the gradient of the vectors is finite only if the values are
/// distinct.
///
/// ```
/// # use cltensor::{Device, Tensor};
/// let a = Tensor::from_vec(vec![2.0, 1.0, 1.0, 2.0], [2, 2], &Device::cpu())?;
/// let (values, vectors) = a.eigh()?;
/// assert!((&vectors * values).matmul(&vectors.t())?.allclose(&a, 1e-14, 0.0)?);
/// # Ok::<(), cltensor::Error>(())
/// ```
impl Tensor {
    /// The eigenvalues of symmetric matrices in ascending order, and their eigenvectors as columns. It reads only the
    /// lower triangle.
    pub fn eigh(&self) -> Result<(Tensor, Tensor)> {
        let (values, vectors) = self.eigenpairs("eigh", true)?;
        Ok((values.cast(self.dtype()), vectors.expect("they were wanted").cast(self.dtype())))
    }

    /// The eigenvalues of [`eigh`](Self::eigh), at less cost.
    pub fn eigvalsh(&self) -> Result<Tensor> {
        Ok(self.eigenpairs("eigvalsh", self.is_tracked())?.0.cast(self.dtype()))
    }

    /// The reduced `(u, s, vh)` with `(u * s) @ vh == self`. The singular values `s` descend.
    pub fn svd(&self) -> Result<(Tensor, Tensor, Tensor)> {
        let [u, s, v] = self.svd_factors("svd")?.map(|part| part.cast(self.dtype()));
        Ok((u, s, v.t()))
    }

    /// The singular values of [`svd`](Self::svd), at less cost.
    pub fn svdvals(&self) -> Result<Tensor> {
        Ok(self.singular_values("svdvals")?.cast(self.dtype()))
    }

    fn eigenpairs(&self, op: &'static str, wants_vectors: bool) -> Result<(Tensor, Option<Tensor>)> {
        let (a, _) = self.square_matrices(op)?;
        let (values, vectors) = linalg::eigh(&a, wants_vectors)?;
        check_converged(op, &a.detach().tril(0)?, &values)?;
        let Some(vectors) = vectors else { return Ok((values, None)) };
        let [values, vectors] = a.with_output_vjps([values, vectors], |number, gradient, [values, vectors]| {
            let left = match number {
                0 => vectors * gradient.unsqueeze(-2)?,
                _ => vectors.matmul(&(rotation_gradient(vectors, &gradient, values)? * 0.5))?,
            };
            left.matmul(&vectors.t())
        });
        Ok((values, Some(vectors)))
    }

    /// U, the singular values and V, in the dtype that they are computed in.
    pub(super) fn svd_factors(&self, op: &'static str) -> Result<[Tensor; 3]> {
        let (a, _) = self.matrices(op)?;
        let (values, sides) = linalg::svd(&a, true)?;
        check_converged(op, &a, &values)?;
        let [u, v] = sides.expect("they were wanted");
        Ok(a.with_output_vjps([u, values, v], |number, gradient, [u, values, v]| match number {
            0 => singular_vectors_vjp(u, &gradient, values)?.matmul(&v.t()),
            1 => (u * gradient.unsqueeze(-2)?).matmul(&v.t()),
            _ => u.matmul(&singular_vectors_vjp(v, &gradient, values)?.t()),
        }))
    }

    /// The singular values, in the dtype that they are computed in.
    pub(super) fn singular_values(&self, op: &'static str) -> Result<Tensor> {
        if self.is_tracked() {
            return self.svd_factors(op).map(|[_, values, _]| values);
        }
        let (values, _) = linalg::svd(&self.matrices(op)?.0, false)?;
        check_converged(op, self, &values).map(|()| values)
    }
}

/// Refuses NaN among the values, and says whether the matrix or the iteration is to blame.
fn check_converged(op: &'static str, a: &Tensor, values: &Tensor) -> Result<()> {
    check_each_matrix(op, &!values.isnan(), |_| "has values for which the iteration did not converge".into()).or_else(
        |error| {
            check_each_matrix(op, &a.isfinite().all(-1)?, |row| format!("holds NaN or an infinity in row {row}"))?;
            Err(error)
        },
    )
}

/// The antisymmetric part of `vectors.t() @ gradient`, divided by the gaps between the values. It says how the gradient
/// would rotate each vector towards each other one.
fn rotation_gradient(vectors: &Tensor, gradient: &Tensor, values: &Tensor) -> Result<Tensor> {
    let overlaps = vectors.t().matmul(gradient)?;
    let gaps = values.unsqueeze(-2)? - values.unsqueeze(-1)? + overlaps.identities()?;
    Ok((&overlaps - overlaps.t()) / gaps)
}

/// The VJP of U or of V, before its product with the other.
fn singular_vectors_vjp(vectors: &Tensor, gradient: &Tensor, values: &Tensor) -> Result<Tensor> {
    let own = values.unsqueeze(-2)?;
    let rotation = rotation_gradient(vectors, gradient, values)?;
    let in_span = vectors.matmul(&(&own / (&own + values.unsqueeze(-1)? + rotation.identities()?) * rotation))?;
    if vectors.size(-2)? == vectors.size(-1)? {
        return Ok(in_span);
    }
    Ok(in_span + (gradient - vectors.matmul(&vectors.t().matmul(gradient)?)?) / own)
}
