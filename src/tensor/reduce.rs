//! Reductions. Each launches at once, with its input's pending work fused into the same kernel.

use smallvec::SmallVec;

use super::Tensor;
use super::elementwise::promote;
use crate::error::{Result, bail};
use crate::layout::Shape;
use crate::plan::{Plan, Reduce, Reduction};
use crate::{Axes, DType};

/// Checked axes to reduce over.
#[derive(Clone)]
struct Over {
    op: &'static str,
    reduced: SmallVec<[bool; 8]>,
    keep: bool,
    /// The number of elements behind each result.
    count: usize,
}

impl Over {
    fn new(op: &'static str, tensor: &Tensor, axes: Axes) -> Result<Over> {
        let list = axes.of(op, tensor.shape())?;
        let reduced = (0..tensor.ndim()).map(|axis| list.contains(&axis)).collect();
        Ok(Over { op, reduced, keep: axes.keep, count: list.iter().map(|&axis| tensor.shape()[axis]).product() })
    }

    fn keeping(&self) -> Over {
        Over { keep: true, ..self.clone() }
    }
}

/// # Reductions
///
/// Results stay on the device. Reducing over `..` gives the shape `[]`, and [`keep`](crate::keep) keeps the reduced
/// axes. f16 and bf16 accumulate in f32, and sums have about the error of pairwise summation.
///
/// ```
/// # use cltensor::{Device, Tensor, keep};
/// let x = Tensor::from_vec(vec![1.0f32, 5.0, 3.0, 4.0, 2.0, 6.0], [2, 3], &Device::cpu())?;
/// assert_eq!(x.sum(0)?.to_vec::<f32>()?, [5.0, 7.0, 9.0]);
/// assert_eq!(x.argmax(-1)?.to_vec::<i64>()?, [1, 2]);
/// assert_eq!(x.std(-1, 1)?.to_vec::<f32>()?, [2.0, 2.0]);
/// assert!((&x - x.min(keep(-1))?).ge(0)?.all(..)?.item::<bool>()?);
/// # Ok::<(), cltensor::Error>(())
/// ```
impl Tensor {
    /// The sum. Integers and bools give i64.
    pub fn sum(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.accumulate(&Over::new("sum", self, axes.into())?, Reduction::Sum)
    }

    /// The product. Integers and bools give i64.
    pub fn prod(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.accumulate(&Over::new("prod", self, axes.into())?, Reduction::Prod)
    }

    /// The mean. Integers and bools give f32, and no elements give NaN.
    pub fn mean(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.average(&Over::new("mean", self, axes.into())?)
    }

    /// The largest element, or NaN if there is one. An empty axis is an error.
    pub fn max(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.extreme(&Over::new("max", self, axes.into())?, Reduction::Max, self.dtype())
    }

    /// The smallest element, or NaN if there is one. An empty axis is an error.
    pub fn min(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.extreme(&Over::new("min", self, axes.into())?, Reduction::Min, self.dtype())
    }

    /// Whether no element is zero.
    pub fn all(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.cast(DType::Bool).reduce(&Over::new("all", self, axes.into())?, Reduction::Min, 1.0, DType::Bool, 1.0)
    }

    /// Whether some element is not zero.
    pub fn any(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.cast(DType::Bool).reduce(&Over::new("any", self, axes.into())?, Reduction::Max, 1.0, DType::Bool, 0.0)
    }

    /// `log(sum(exp(x)))`, without overflow.
    pub fn logsumexp(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        let (over, wide) = (Over::new("logsumexp", self, axes.into())?, self.widened());
        let peak = wide.reduce(&over.keeping(), Reduction::Max, 1.0, wide.dtype(), 0.0)?;
        let shift = peak.masked_fill(&peak.isinf(), 0)?;
        let total = wide.try_sub(&shift)?.exp().accumulate(&over, Reduction::Sum)?;
        Ok(total.log().try_add(shift.reshaped(total.shape()))?.cast(self.dtype().or_f32()))
    }

    /// The position of the first largest element or NaN, as i64. Over `..` it counts in row-major order.
    pub fn argmax(&self, one_axis_or_all: impl Into<Axes>) -> Result<Tensor> {
        self.extreme(&Over::new("argmax", self, one_axis_or_all.into())?, Reduction::ArgMax, DType::I64)
    }

    /// The position of the first smallest element or NaN, as i64. Over `..` it counts in row-major order.
    pub fn argmin(&self, one_axis_or_all: impl Into<Axes>) -> Result<Tensor> {
        self.extreme(&Over::new("argmin", self, one_axis_or_all.into())?, Reduction::ArgMin, DType::I64)
    }

    /// The variance, dividing by `n - correction`: PyTorch's default is 1, and NumPy's 0. It is stable for data with a
    /// large mean.
    pub fn var(&self, axes: impl Into<Axes>, correction: usize) -> Result<Tensor> {
        self.variance(&Over::new("var", self, axes.into())?, correction, self.dtype().or_f32())
    }

    /// The square root of [`var`](Self::var).
    pub fn std(&self, axes: impl Into<Axes>, correction: usize) -> Result<Tensor> {
        let dtype = self.dtype().or_f32();
        Ok(self.variance(&Over::new("std", self, axes.into())?, correction, dtype.computed_in())?.sqrt().cast(dtype))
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
        let (over, sizes) = (Over::new("norm", self, axes.into())?, self.widened().abs());
        let sum = |terms: Tensor| terms.accumulate(&over, Reduction::Sum);
        let norm = match p {
            0.0 => sum(sizes.ne(0)?)?,
            1.0 => sum(sizes)?,
            f64::INFINITY => sizes.extreme(&over, Reduction::Max, sizes.dtype())?,
            f64::NEG_INFINITY => sizes.extreme(&over, Reduction::Min, sizes.dtype())?,
            _ if p.is_nan() => bail!(InvalidArgument, "norm", "p is NaN"),
            _ => sum(sizes.pow(p)?)?.pow(1.0 / p)?,
        };
        Ok(norm.cast(self.dtype().or_f32()))
    }

    /// Whether every pair is equal, or finite with `|self - other| <= atol + rtol * |other|`. It waits for the device.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::linspace(1, 2, 9, DType::F32, &Device::cpu())?;
    /// assert!(x.log().exp().allclose(&x, 1e-5, 0.0)?);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn allclose(&self, other: &Tensor, rtol: f64, atol: f64) -> Result<bool> {
        if !(rtol >= 0.0 && atol >= 0.0) {
            bail!(InvalidArgument, "allclose", "the tolerances must be zero or more, not {rtol} and {atol}");
        }
        let dtype = promote("allclose", self.dtype(), other.dtype())?;
        let equal = Tensor::binary_named("allclose", crate::ops::Binary::Eq, self.into(), other.into())?;
        // Integers are subtracted before they become floats, which could not tell large neighbours apart.
        let exact = if dtype.is_float() { dtype.computed_in() } else { DType::U64 };
        let gap = self.maximum(other)?.cast(exact).try_sub(self.minimum(other)?.cast(exact))?.widened();
        let allowed = other.cast(gap.dtype()).abs().try_mul(rtol)?.try_add(atol)?;
        gap.le(allowed)?.try_bitand(gap.isfinite())?.try_bitor(equal)?.all(..)?.item()
    }

    fn accumulate(&self, over: &Over, reduction: Reduction) -> Result<Tensor> {
        let identity = if reduction == Reduction::Prod { 1.0 } else { 0.0 };
        let (terms, result) =
            if self.dtype().is_float() { (self.dtype(), self.dtype()) } else { (DType::U64, DType::I64) };
        self.cast(terms).reduce(over, reduction, 1.0, result, identity)
    }

    fn average(&self, over: &Over) -> Result<Tensor> {
        let dtype = self.dtype().or_f32();
        self.cast(dtype).reduce(over, Reduction::Sum, over.count as f64, dtype, f64::NAN)
    }

    fn variance(&self, over: &Over, correction: usize, dtype: DType) -> Result<Tensor> {
        let wide = self.widened();
        let deviations = wide.try_sub(wide.average(&over.keeping())?)?;
        deviations.reduce(over, Reduction::Variance, over.count.saturating_sub(correction) as f64, dtype, f64::NAN)
    }

    fn extreme(&self, over: &Over, reduction: Reduction, dtype: DType) -> Result<Tensor> {
        let (shape, axes) = (self.shape(), over.reduced.iter().filter(|&&reduced| reduced).count());
        if matches!(reduction, Reduction::ArgMax | Reduction::ArgMin) && axes != 1 && axes != shape.len() {
            bail!(Shape, over.op, "takes one axis or all of them, not {axes} of the shape {shape:?}");
        }
        if over.count == 0 {
            bail!(Shape, over.op, "cannot reduce over an axis of size 0 in the shape {shape:?}: there is no answer");
        }
        self.reduce(over, reduction, 1.0, dtype, 0.0)
    }

    fn reduce(&self, over: &Over, reduction: Reduction, divisor: f64, dtype: DType, if_empty: f64) -> Result<Tensor> {
        let sizes = self.shape().iter().zip(&over.reduced);
        let shape: Shape =
            sizes.filter_map(|(&size, &reduced)| if reduced { over.keep.then_some(1) } else { Some(size) }).collect();
        if over.count == 0 {
            return Tensor::filled(over.op, &shape, if_empty.into(), dtype, self.device());
        }
        Tensor::produce(&shape, dtype, self.device(), |output| {
            self.consume(|fused| {
                self.backend().run(&Plan::Reduce(Reduce {
                    fused,
                    reduction,
                    reduced: &over.reduced,
                    divisor,
                    output,
                    dtype,
                }))
            })
        })
    }
}
