//! Variances and norms: reductions of powers, which can leave a dtype's range where their result does not.

use super::Tensor;
use crate::error::{Result, bail};
use crate::plan::{Reduction, SquaringRange};
use crate::primitives::{Over, reduce};
use crate::{Axes, DType};

/// # Variances and norms
///
/// These overflow or underflow only where their result does: the squares and powers on the way are kept in range.
impl Tensor {
    /// The variance, dividing by `n - correction`: PyTorch's default is 1, and NumPy's 0. It is stable for data with a
    /// large mean.
    pub fn var(&self, axes: impl Into<Axes>, correction: usize) -> Result<Tensor> {
        let over = self.over("var", axes)?;
        let squarable = Squarable::new(self, &over)?;
        let variance = squarable.undo(squarable.variance(&over, correction)?)?;
        self.finished(squarable.undo(variance)?)
    }

    /// The square root of [`var`](Self::var).
    pub fn std(&self, axes: impl Into<Axes>, correction: usize) -> Result<Tensor> {
        let over = self.over("std", axes)?;
        let squarable = Squarable::new(self, &over)?;
        self.finished(squarable.undo(squarable.variance(&over, correction)?.sqrt())?)
    }

    /// The vector `p`-norm. 0 counts the elements that are not zero, and the infinities give the extreme magnitudes.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![3.0f32, -4.0], [2], &Device::cpu())?;
    /// assert_eq!((x.norm(.., 2.0)?.item::<f32>()?, x.norm(.., f64::INFINITY)?.item::<f32>()?), (5.0, 4.0));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn norm(&self, axes: impl Into<Axes>, p: f64) -> Result<Tensor> {
        let (over, sizes) = (self.over("norm", axes)?, self.widened().abs());
        let sum = |terms: Tensor| terms.accumulate(&over, Reduction::Sum);
        let dtype = self.dtype().or_f32();
        let dominant = if p > 0.0 { Reduction::Max } else { Reduction::Min };
        self.finished(match p {
            0.0 => sum(sizes.ne(0)?)?,
            1.0 => sum(sizes)?,
            2.0 => reduce(&self.cast(dtype), &over, Reduction::Norm, 1.0, dtype)?,
            _ if p.is_nan() => bail!(InvalidArgument, "norm", "p is NaN"),
            _ if p.is_infinite() => sizes.extreme("norm", &over, dominant, sizes.dtype())?,
            // Such a power only narrows the range.
            _ if p.abs() < 1.0 || over.count == 0 => sum(sizes.pow(p)?)?.pow(1.0 / p)?,
            _ => {
                // The largest term becomes 1. Where it is zero, infinite or NaN, it decides the result unscaled.
                let unit = reduce(&sizes, &over.keeping(), dominant, 1.0, sizes.dtype())?;
                let unit = unit.isfinite().try_bitand(unit.gt(0)?)?.where_cond(&unit, 1)?;
                let norm = sum(sizes.try_div(&unit)?.pow(p)?)?.pow(1.0 / p)?;
                norm.try_mul(unit.reshaped(norm.shape()))?
            }
        })
    }

    fn finished(&self, result: Tensor) -> Result<Tensor> {
        Ok(result.cast(self.dtype().or_f32()))
    }
}

/// Floats whose squares, and the squares of whose differences, can be summed without leaving their dtype's range.
struct Squarable {
    values: Tensor,
    /// The powers of two that the values were multiplied by, one for each result.
    scale: Option<Tensor>,
}

impl Squarable {
    /// A wider dtype costs next to nothing in a kernel that waits for memory. Without one, a pass finds the scale.
    fn new(tensor: &Tensor, over: &Over) -> Result<Squarable> {
        let (values, dtype) = (tensor.widened(), tensor.dtype());
        if !dtype.is_float() && dtype.size() < 8 || dtype == DType::F16 || over.count == 0 {
            return Ok(Squarable { values, scale: None });
        }
        if dtype != DType::F64 && tensor.device().supports(DType::F64) {
            return Ok(Squarable { values: tensor.cast(DType::F64), scale: None });
        }
        let SquaringRange { small, large, scale } = SquaringRange::of(values.dtype());
        let largest = reduce(&values.abs(), &over.keeping(), Reduction::Max, 1.0, values.dtype())?;
        let raised = largest.lt(small)?.where_cond(scale, largest.ones_like())?;
        let scale = largest.gt(large)?.where_cond(1.0 / scale, raised)?;
        Ok(Squarable { values: values.try_mul(&scale)?, scale: Some(scale) })
    }

    fn variance(&self, over: &Over, correction: usize) -> Result<Tensor> {
        let deviations = self.values.try_sub(self.values.average(&over.keeping())?)?;
        let divisor = over.count.saturating_sub(correction) as f64;
        reduce(&deviations, over, Reduction::Variance, divisor, deviations.dtype())
    }

    /// Divides a result by the scale.
    fn undo(&self, result: Tensor) -> Result<Tensor> {
        match &self.scale {
            Some(scale) => result.try_div(scale.reshaped(result.shape())),
            None => Ok(result),
        }
    }
}
