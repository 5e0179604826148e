//! Square linear systems and inverses, by LU factorisation.

use super::lu::LuFactors;
use crate::Tensor;
use crate::error::Result;

/// # Linear algebra
/// The solvers and factorisations take float matrices in the last two axes, and any axes before those are batches,
/// which broadcast. f16 and bf16 are computed in f32. A method that can refuse a matrix for its values waits for the
/// device once, and its [`Error::Numerical`](crate::Error::Numerical) names the batch entry.
///
/// ```
/// # use cltensor::{Device, Tensor};
/// let a = Tensor::from_vec(vec![4.0, 2.0, 2.0, 10.0], [2, 2], &Device::cpu())?;
/// assert_eq!(a.cholesky()?.to_vec::<f64>()?, [2.0, 0.0, 1.0, 3.0]);
/// let b = Tensor::from_vec(vec![8.0, 22.0], [2], a.device())?;
/// assert_eq!((a.solve(&b)?.to_vec::<f64>()?, a.det()?.item::<f64>()?), (vec![1.0, 2.0], 36.0));
/// # Ok::<(), cltensor::Error>(())
/// ```
impl Tensor {
    /// Solves `self @ x == b`. `b` holds vectors if it has one axis, or if it has this shape without the last axis.
    /// Otherwise it holds matrices.
    ///
    /// A matrix is refused as singular if its LU factorisation has a pivot of exactly zero. A nearly singular matrix
    /// gives huge values; [`lstsq`](Self::lstsq) suits it better.
    pub fn solve(&self, b: &Tensor) -> Result<Tensor> {
        self.square_matrices("solve").map(drop)?;
        self.with_right_hand_side("solve", b, |b| {
            LuFactors::new("solve", self)?.check_not_singular("solve")?.solve_factored(b, false)
        })
    }

    /// The inverse. It refuses a singular matrix, as [`solve`](Self::solve) does.
    #[doc(alias = "inverse")]
    pub fn inv(&self) -> Result<Tensor> {
        self.inverse("inv")
    }

    pub(crate) fn inverse(&self, op: &'static str) -> Result<Tensor> {
        let factors = LuFactors::new(op, self)?.check_not_singular(op)?;
        Ok(factors.solve_factored(&factors.parts[0].identities()?, false)?.cast(self.dtype()))
    }
}
