//! Least squares, the pseudo-inverse and the rank, all by a truncated SVD.

use crate::error::{Result, bail};
use crate::primitives::power_of_two_scale;
use crate::{DType, Tensor};

/// # Least squares
///
/// These follow the [rules of linear algebra](#linear-algebra), and refuse a matrix that holds NaN or an infinity.
/// Singular values up to `rtol` times the largest count as zero. The default `rtol` is `max(rows, columns)` times the
/// epsilon of f32 or f64.
///
/// ```
/// # use cltensor::{Device, Tensor};
/// let a = Tensor::from_vec(vec![1.0, 0.0, 1.0, 1.0, 1.0, 2.0], [3, 2], &Device::cpu())?;
/// let line = a.lstsq(&Tensor::from_vec(vec![1.0, 3.0, 5.0], [3], a.device())?, None)?;
/// assert_eq!(line.round().to_vec::<f64>()?, [1.0, 2.0]);
/// # Ok::<(), cltensor::Error>(())
/// ```
impl Tensor {
    /// The `x` that minimises the norm of `self @ x - b`. Among several, it is the one of least norm. `b` is as for
    /// [`solve`](Self::solve).
    pub fn lstsq(&self, b: &Tensor, rtol: Option<f64>) -> Result<Tensor> {
        let (a, _) = self.matrices("lstsq")?;
        self.with_right_hand_side("lstsq", b, |b| {
            let [left, right] = a.inverse_factors("lstsq", rtol)?;
            // A product with the whole inverse would leave a larger residual, so it serves only for the gradient.
            let x = left.matmul(&right.matmul(&b.detach())?)?;
            if !a.is_tracked() && !b.is_tracked() {
                return Ok(x);
            }
            let [x] =
                with_pinv_vjp(left.matmul(&right)?, &a).matmul(b)?.with_output_vjps([x], |_, gradient, _| Ok(gradient));
            Ok(x)
        })
    }

    /// The Moore-Penrose pseudo-inverse.
    #[doc(alias = "pinverse")]
    pub fn pinv(&self, rtol: Option<f64>) -> Result<Tensor> {
        let (a, _) = self.matrices("pinv")?;
        let [left, right] = a.inverse_factors("pinv", rtol)?;
        Ok(with_pinv_vjp(left.matmul(&right)?, &a).cast(self.dtype()))
    }

    /// The rank, as i64.
    pub fn matrix_rank(&self, rtol: Option<f64>) -> Result<Tensor> {
        let (a, _) = self.detach().matrices("matrix_rank")?;
        let rtol = a.tolerance("matrix_rank", rtol)?;
        is_above_tolerance(&a.singular_values("matrix_rank")?, rtol)?.sum(-1)
    }

    fn tolerance(&self, op: &'static str, rtol: Option<f64>) -> Result<f64> {
        let epsilon = if self.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        match rtol {
            None => Ok(epsilon * self.size(-1)?.max(self.size(-2)?) as f64),
            Some(rtol) if rtol >= 0.0 => Ok(rtol),
            Some(rtol) => bail!(InvalidArgument, op, "the tolerance must be zero or more, not {rtol}"),
        }
    }

    /// Two detached matrices whose product is the pseudo-inverse.
    fn inverse_factors(&self, op: &'static str, rtol: Option<f64>) -> Result<[Tensor; 2]> {
        let rtol = self.tolerance(op, rtol)?;
        let [u, values, v] = self.detach().svd_factors(op)?;
        let divisors = is_above_tolerance(&values, rtol)?.where_cond(&values, f64::INFINITY)?;
        Ok([v / divisors.unsqueeze(-2)?, u.t()])
    }
}

fn is_above_tolerance(values: &Tensor, rtol: f64) -> Result<Tensor> {
    values.gt(values.narrow(-1, 0, values.size(-1)?.min(1))? * rtol)
}

/// Golub and Pereyra's derivative, which holds while the rank stays the same, even where singular values repeat.
fn with_pinv_vjp(inverse: Tensor, a: &Tensor) -> Tensor {
    inverse.with_vjp(&[a.track()], |inverse| {
        let a = a.clone();
        let inverse = inverse.clone();
        move |gradient, inputs| {
            // The formula squares the inverse, so the matrix is first scaled to a magnitude near 1.
            let scale = power_of_two_scale(&a, &[a.ndim() - 2, a.ndim() - 1])?;
            let a = &a / &scale;
            let inverse = &inverse * &scale;
            let gradient = gradient / &scale;
            inputs.add(0, || match a.size(-2)? >= a.size(-1)? {
                true => Ok(tall_pinv_vjp(&a, &inverse, &gradient)? / &scale),
                false => Ok(tall_pinv_vjp(&a.t(), &inverse.t(), &gradient.t())?.t() / &scale),
            })
        }
    })
}

/// The VJP for a matrix with at least as many rows as columns. It forms no `[rows, rows]` matrix.
fn tall_pinv_vjp(a: &Tensor, inverse: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    let inner = gradient.matmul(&inverse.t())?;
    let outer = gradient.t().matmul(&inverse.matmul(&inverse.t())?)?;
    let beside_rows = inner.t() - inner.t().matmul(&inverse.matmul(a)?)?;
    Ok(inverse.t().matmul(&(beside_rows - inner))? + &outer - a.matmul(&inverse.matmul(&outer)?)?)
}
