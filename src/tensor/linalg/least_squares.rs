//! What follows from singular values above a threshold: ranks, pseudo-inverses and least squares.

use crate::error::{Result, bail};
use crate::primitives::power_of_two_scale;
use crate::{DType, Tensor};

/// # Least squares
///
/// See [linear algebra](#linear-algebra). These take singular values up to `rtol` times the largest for zero. The default
/// is the longer side times the epsilon of f32 or f64. They refuse a matrix that holds NaN or an infinity.
///
/// ```
/// # use cltensor::{Device, Tensor};
/// let a = Tensor::from_vec(vec![1.0, 0.0, 1.0, 1.0, 1.0, 2.0], [3, 2], &Device::cpu())?;
/// let line = a.lstsq(&Tensor::from_vec(vec![1.0, 3.0, 5.0], [3], a.device())?, None)?;
/// assert_eq!(line.round().to_vec::<f64>()?, [1.0, 2.0]);
/// # Ok::<(), cltensor::Error>(())
/// ```
impl Tensor {
    /// The `x` that brings `self @ x` nearest to `b`, and the shortest if there are many. `b` is as for [`solve`](Self::solve).
    pub fn lstsq(&self, b: &Tensor, rtol: Option<f64>) -> Result<Tensor> {
        let (a, _) = self.matrices("lstsq")?;
        self.with_right_side("lstsq", b, |b| {
            let [left, right] = a.inverse_factors("lstsq", rtol)?;
            // A product with the whole inverse would leave a larger residual, so it serves only for the gradient.
            let x = left.matmul(&right.matmul(&b.detach())?)?;
            if !a.is_tracked() && !b.is_tracked() {
                return Ok(x);
            }
            let [x] =
                with_rule(left.matmul(&right)?, &a).matmul(b)?.with_output_vjps([x], |_, gradient, _| Ok(gradient));
            Ok(x)
        })
    }

    /// The pseudo-inverse.
    pub fn pinv(&self, rtol: Option<f64>) -> Result<Tensor> {
        let (a, _) = self.matrices("pinv")?;
        let [left, right] = a.inverse_factors("pinv", rtol)?;
        Ok(with_rule(left.matmul(&right)?, &a).cast(self.dtype()))
    }

    /// The rank, as i64.
    pub fn matrix_rank(&self, rtol: Option<f64>) -> Result<Tensor> {
        let (a, _) = self.detach().matrices("matrix_rank")?;
        let rtol = a.tolerance("matrix_rank", rtol)?;
        significant(&a.singular_values("matrix_rank")?, rtol)?.sum(-1)
    }

    fn tolerance(&self, op: &'static str, rtol: Option<f64>) -> Result<f64> {
        let epsilon = if self.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        match rtol {
            None => Ok(epsilon * self.size(-1)?.max(self.size(-2)?) as f64),
            Some(rtol) if rtol >= 0.0 => Ok(rtol),
            Some(rtol) => bail!(InvalidArgument, op, "the tolerance must be zero or more, not {rtol}"),
        }
    }

    /// Two matrices whose product is the pseudo-inverse, off the tapes.
    fn inverse_factors(&self, op: &'static str, rtol: Option<f64>) -> Result<[Tensor; 2]> {
        let rtol = self.tolerance(op, rtol)?;
        let [u, values, v] = self.detach().singular_triples(op)?;
        let divisors = significant(&values, rtol)?.where_cond(&values, f64::INFINITY)?;
        Ok([v / divisors.unsqueeze(-2)?, u.t()])
    }
}

fn significant(values: &Tensor, rtol: f64) -> Result<Tensor> {
    values.gt(values.narrow(-1, 0, values.size(-1)?.min(1))? * rtol)
}

/// Golub and Pereyra's derivative, which holds while the rank stays the same, even where singular values repeat.
fn with_rule(inverse: Tensor, a: &Tensor) -> Tensor {
    inverse.with_vjp(&[a.track()], |inverse| {
        let a = a.clone();
        let inverse = inverse.clone();
        move |gradient, inputs| {
            // The formula squares the inverse, so it is worked out for a matrix of size 1.
            let unit = power_of_two_scale(&a, &[a.ndim() - 2, a.ndim() - 1])?;
            let [a, inverse, gradient] = [&a / &unit, &inverse * &unit, gradient / &unit];
            inputs.add(0, || match a.size(-2)? >= a.size(-1)? {
                true => Ok(of_tall(&a, &inverse, &gradient)? / &unit),
                false => Ok(of_tall(&a.t(), &inverse.t(), &gradient.t())?.t() / &unit),
            })
        }
    })
}

/// No product here is square in the longer side.
fn of_tall(a: &Tensor, inverse: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    let inner = gradient.matmul(&inverse.t())?;
    let outer = gradient.t().matmul(&inverse.matmul(&inverse.t())?)?;
    let beside_rows = inner.t() - inner.t().matmul(&inverse.matmul(a)?)?;
    Ok(inverse.t().matmul(&(beside_rows - inner))? + &outer - a.matmul(&inverse.matmul(&outer)?)?)
}
