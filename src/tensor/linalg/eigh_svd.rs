//! The symmetric eigendecomposition, and the singular value decomposition.

use super::insist;
use crate::primitives::linalg;
use crate::{Result, Tensor};

/// # Eigenvalues and singular values
///
/// See [linear algebra](#linear-algebra). These refuse a matrix that holds NaN or an infinity. A vector's sign is
/// arbitrary, and as in PyTorch its gradient is finite only where the values differ.
///
/// ```
/// # use cltensor::{Device, Tensor};
/// let a = Tensor::from_vec(vec![2.0, 1.0, 1.0, 2.0], [2, 2], &Device::cpu())?;
/// let (values, vectors) = a.eigh()?;
/// assert!((&vectors * values).matmul(&vectors.t())?.allclose(&a, 1e-14, 0.0)?);
/// # Ok::<(), cltensor::Error>(())
/// ```
impl Tensor {
    /// The ascending eigenvalues of symmetric matrices, and their eigenvectors as columns. It reads the lower half.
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
        let [u, s, v] = self.singular_triples("svd")?.map(|part| part.cast(self.dtype()));
        Ok((u, s, v.t()))
    }

    /// The singular values of [`svd`](Self::svd), at less cost.
    pub fn svdvals(&self) -> Result<Tensor> {
        Ok(self.singular_values("svdvals")?.cast(self.dtype()))
    }

    fn eigenpairs(&self, op: &'static str, wants_vectors: bool) -> Result<(Tensor, Option<Tensor>)> {
        let (a, _) = self.square_matrices(op)?;
        let (values, vectors) = linalg::eigh(&a, wants_vectors)?;
        check_values(op, &a.detach().tril(0)?, &values)?;
        let Some(vectors) = vectors else { return Ok((values, None)) };
        let [values, vectors] = a.with_output_vjps([values, vectors], |number, gradient, [values, vectors]| {
            let left = match number {
                0 => vectors * gradient.unsqueeze(-2)?,
                _ => vectors.matmul(&(turning(vectors, &gradient, values)? * 0.5))?,
            };
            left.matmul(&vectors.t())
        });
        Ok((values, Some(vectors)))
    }

    /// U, the values and V, widened.
    pub(super) fn singular_triples(&self, op: &'static str) -> Result<[Tensor; 3]> {
        let (a, _) = self.matrices(op)?;
        let (values, sides) = linalg::svd(&a, true)?;
        check_values(op, &a, &values)?;
        let [u, v] = sides.expect("they were wanted");
        Ok(a.with_output_vjps([u, values, v], |number, gradient, [u, values, v]| match number {
            0 => of_side(u, &gradient, values)?.matmul(&v.t()),
            1 => (u * gradient.unsqueeze(-2)?).matmul(&v.t()),
            _ => u.matmul(&of_side(v, &gradient, values)?.t()),
        }))
    }

    /// Widened.
    pub(super) fn singular_values(&self, op: &'static str) -> Result<Tensor> {
        if self.is_tracked() {
            return self.singular_triples(op).map(|[_, values, _]| values);
        }
        let (values, _) = linalg::svd(&self.matrices(op)?.0, false)?;
        check_values(op, self, &values).map(|()| values)
    }
}

fn check_values(op: &'static str, a: &Tensor, values: &Tensor) -> Result<()> {
    insist(op, &!values.isnan(), |_| "has values for which the iteration did not converge".into()).or_else(|error| {
        insist(op, &a.isfinite().all(-1)?, |row| format!("holds NaN or an infinity in row {row}"))?;
        Err(error)
    })
}

/// How a gradient of orthonormal vectors would turn each towards each other, divided by the gap between their values.
fn turning(vectors: &Tensor, gradient: &Tensor, values: &Tensor) -> Result<Tensor> {
    let overlaps = vectors.t().matmul(gradient)?;
    let gaps = values.unsqueeze(-2)? - values.unsqueeze(-1)? + overlaps.identities()?;
    Ok((&overlaps - overlaps.t()) / gaps)
}

/// What the gradient of one side's singular vectors gives, before its product with the other side.
fn of_side(vectors: &Tensor, gradient: &Tensor, values: &Tensor) -> Result<Tensor> {
    let own = values.unsqueeze(-2)?;
    let turning = turning(vectors, gradient, values)?;
    let within = vectors.matmul(&(&own / (&own + values.unsqueeze(-1)? + turning.identities()?) * turning))?;
    if vectors.size(-2)? == vectors.size(-1)? {
        return Ok(within);
    }
    Ok(within + (gradient - vectors.matmul(&vectors.t().matmul(gradient)?)?) / own)
}
