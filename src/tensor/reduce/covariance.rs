//! Covariance and correlation, as a product of centred rows.

use crate::error::{Result, bail};
use crate::primitives::{ReducedAxes, power_of_two_scale};
use crate::{DType, Tensor, keep};

/// # Covariance and correlation
///
/// Each row of a matrix is a variable, and each column an observation. A vector is one variable, and one variable
/// gives a result with no axes. Integers give f32, and f16 and bf16 are computed in f32. No intermediate
/// overflows unless the result does.
impl Tensor {
    /// The covariance matrix. Its divisor is the number of observations minus `correction`, which is 1 by default in
    /// PyTorch and NumPy.
    ///
    /// `fweights` are integer frequencies of the observations, and `aweights` are float weights of their importance.
    /// Weights must not be negative or all zero. Checking that waits for the device.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![0.0f32, 1.0, 2.0, 4.0, 2.0, 0.0], [2, 3], &Device::cpu())?;
    /// assert_eq!(x.cov(1, None, None)?.to_vec::<f32>()?, [1.0, -2.0, -2.0, 4.0]);
    /// assert_eq!(x.corrcoef()?.to_vec::<f32>()?, [1.0, -1.0, -1.0, 1.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn cov(&self, correction: usize, fweights: Option<&Tensor>, aweights: Option<&Tensor>) -> Result<Tensor> {
        let rows = self.as_variables("cov")?;
        // Scales up to 2^16 leave room for a sum of 2^32 products. Larger ones could take the gradient out of range.
        let scales = power_of_two_scale(&rows, &[1])?.clamp(1, 1 << 16)?;
        let rows = rows.try_div(&scales)?;
        let rescale = |matrix: Tensor| Ok(self.finish_matrix(matrix.try_mul(&scales)?.try_mul(scales.t())?));
        let count = rows.shape()[1];
        let wide = rows.dtype();
        let fweights = fweights.map(|weights| rows.weights("fweights", weights, DType::is_integer, "integers"));
        let aweights = aweights.map(|weights| rows.weights("aweights", weights, DType::is_float, "floats"));
        let fweights = fweights.transpose()?;
        // The scale of `aweights` cancels, so it can be normalised.
        let aweights = aweights.map(|weights| weights.and_then(normalize_scale)).transpose()?;
        let weights = match (fweights, &aweights) {
            (Some(frequencies), Some(importance)) => frequencies.try_mul(importance)?,
            (Some(weights), None) => weights,
            (None, Some(weights)) => weights.clone(),
            (None, None) => {
                return rescale(centred_products(&rows)?.try_div(count.saturating_sub(correction))?);
            }
        };
        let total = weights.sum(..)?;
        if count > 0 && total.eq(0)?.item()? {
            bail!(InvalidArgument, "cov", "the weights add up to zero, so there is no mean");
        }
        let bias = match aweights {
            Some(importance) => weights.try_mul(importance)?.sum(..)?.try_div(&total)?,
            None => Tensor::ones([], wide, self.device())?,
        };
        let subtract_mean = |rows: &Tensor| rows.try_sub(rows.try_mul(&weights)?.sum(keep(1))?.try_div(&total)?);
        // Twice, to remove the rounding error of the first mean.
        let centred = subtract_mean(&subtract_mean(&rows)?)?;
        let divisor = total.try_sub(bias.try_mul(correction)?)?.relu();
        rescale(centred.matmul(&centred.try_mul(weights)?.t())?.try_div(divisor)?)
    }

    /// The matrix of Pearson's correlation coefficients. A variable that never changes gives NaN.
    pub fn corrcoef(&self) -> Result<Tensor> {
        let rows = self.as_variables("corrcoef")?;
        let products = centred_products(&rows.try_div(power_of_two_scale(&rows, &[1])?)?)?;
        let lengths = products.diagonal(0)?.sqrt();
        Ok(self.finish_matrix(products.try_div(lengths.unsqueeze(1)?)?.try_div(lengths)?.clamp(-1, 1)?))
    }

    /// A matrix with a row for each variable, in the dtype to compute in.
    fn as_variables(&self, op: &'static str) -> Result<Tensor> {
        if self.dtype() == DType::Bool {
            bail!(DType, op, "is not defined for bool; convert it with to_dtype");
        }
        match self.ndim() {
            0 | 1 => Ok(self.widened().reshape_unchecked(&[1, self.numel()])),
            2 => Ok(self.widened()),
            _ => bail!(Shape, op, "needs a matrix [variables, observations], but the shape is {:?}", self.shape()),
        }
    }

    /// Converts a covariance or correlation matrix to the result's dtype. That of a single variable loses its axes.
    fn finish_matrix(&self, matrix: Tensor) -> Tensor {
        if matrix.numel() == 1 { matrix.reshape_unchecked(&[]) } else { matrix }.cast(self.dtype().or_f32())
    }

    /// Weights for the columns of this matrix, checked and in its dtype.
    fn weights(&self, name: &str, weights: &Tensor, suits: fn(DType) -> bool, kind: &str) -> Result<Tensor> {
        let op = "cov";
        let count = self.shape()[1];
        self.same_device(op, weights)?;
        if !suits(weights.dtype()) {
            bail!(DType, op, "the {name} must be {kind}, not {}", weights.dtype());
        }
        if weights.ndim() > 1 || weights.numel() != count {
            bail!(
                Shape,
                op,
                "the {name} have the shape {:?}, but {count} observations need [{count}]",
                weights.shape()
            );
        }
        if !weights.ge(0)?.all(..)?.item::<bool>()? {
            bail!(InvalidArgument, op, "the {name} must not be negative or NaN");
        }
        Ok(weights.cast(self.dtype()))
    }
}

fn normalize_scale(weights: Tensor) -> Result<Tensor> {
    weights.try_div(power_of_two_scale(&weights.flatten(), &[0])?)
}

fn centred_products(rows: &Tensor) -> Result<Tensor> {
    let centred = rows.centred(&ReducedAxes::new(rows.shape(), &[1], true))?;
    centred.eval()?;
    centred.matmul(&centred.t())
}
