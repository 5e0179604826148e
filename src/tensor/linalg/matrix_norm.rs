//! Norms of matrices.

use crate::error::{Result, bail};
use crate::{MatrixNorm, Tensor};

/// # Matrix norms
impl Tensor {
    /// A norm of the matrices in the last two axes. The norms that need singular values refuse NaN and infinities.
    ///
    /// ```
    /// # use cltensor::{Device, MatrixNorm, Tensor};
    /// let a = Tensor::from_vec(vec![1.0, -2.0, 3.0, 4.0], [2, 2], &Device::cpu())?;
    /// assert_eq!(a.matrix_norm(MatrixNorm::P(1.0))?.item::<f64>()?, 6.0);
    /// assert_eq!(a.matrix_power(2)?.to_vec::<f64>()?, [-5.0, -10.0, 15.0, 10.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn matrix_norm(&self, norm: MatrixNorm) -> Result<Tensor> {
        let op = "matrix_norm";
        let (a, _) = self.matrices("matrix_norm")?;
        let result = match norm {
            MatrixNorm::Frobenius => a.norm([-2, -1], 2.0)?,
            MatrixNorm::Nuclear => a.singular_values(op)?.sum(-1)?,
            MatrixNorm::P(p) => {
                let sizes = match p.abs() {
                    1.0 => a.norm(-2, 1.0)?,
                    2.0 => a.singular_values(op)?,
                    f64::INFINITY => a.norm(-1, 1.0)?,
                    _ => bail!(InvalidArgument, op, "p is {p}, and must be 1, 2 or infinity, or the negative of one"),
                };
                match (sizes.size(-1)?, p > 0.0) {
                    (0, true) => sizes.sum(-1)?,
                    (0, false) => bail!(Shape, op, "the shape {:?} is empty, and has no least size", self.shape()),
                    (_, true) => sizes.max(-1)?,
                    (_, false) => sizes.min(-1)?,
                }
            }
        };
        Ok(result.cast(self.dtype()))
    }
}
