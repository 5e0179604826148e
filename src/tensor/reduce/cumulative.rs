//! Scans: cumulative sums, products, minima and maxima.

use crate::dtype::Kind;
use crate::error::Result;
use crate::primitives::{cummax, cumprod, cumsum};
use crate::{Axis, DType, Tensor};

/// # Cumulative operations
///
/// Cumulative sums and products of integers and bools give i64, and f16 and bf16 accumulate in f32. The scan is
/// parallel, so floats are grouped as in pairwise summation, and not strictly from left to right.
impl Tensor {
    /// The cumulative sum along an axis.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1u8, 2, 3, 4], [2, 2], &Device::cpu())?;
    /// assert_eq!(x.cumsum(1)?.to_vec::<i64>()?, [1, 3, 3, 7]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "cumulative_sum")]
    pub fn cumsum(&self, axis: impl Into<Axis>) -> Result<Tensor> {
        cumsum(self, axis.into().resolve_allowing_scalar("cumsum", self.shape())?)
    }

    /// The cumulative product along an axis. An element overflows or underflows only if its own product is out of
    /// range.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![2.0f32, 0.5, 3.0], [3], &Device::cpu())?;
    /// assert_eq!(x.cumprod(0)?.to_vec::<f32>()?, [2.0, 1.0, 3.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "cumulative_prod")]
    pub fn cumprod(&self, axis: impl Into<Axis>) -> Result<Tensor> {
        cumprod(self, axis.into().resolve_allowing_scalar("cumprod", self.shape())?)
    }

    /// The cumulative maximum along an axis, and the index of each maximum as i64. Among equal elements the last
    /// counts. From the first NaN on, the result is NaN, with the index of the latest NaN.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let (peaks, days) = Tensor::from_vec(vec![3, 1, 4, 4, 2], [5], &Device::cpu())?.cummax(0)?;
    /// assert_eq!((peaks.to_vec::<i32>()?, days.to_vec::<i64>()?), (vec![3, 3, 4, 4, 4], vec![0, 0, 2, 3, 3]));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "accumulate")]
    pub fn cummax(&self, axis: impl Into<Axis>) -> Result<(Tensor, Tensor)> {
        self.cumulative_extreme("cummax", axis.into(), false)
    }

    /// Like [`cummax`](Self::cummax), for the minimum.
    pub fn cummin(&self, axis: impl Into<Axis>) -> Result<(Tensor, Tensor)> {
        self.cumulative_extreme("cummin", axis.into(), true)
    }

    /// One scan finds the elements that are a new extreme, and a second carries their indices forward.
    fn cumulative_extreme(&self, op: &'static str, axis: Axis, is_minimum: bool) -> Result<(Tensor, Tensor)> {
        let axis = axis.resolve_allowing_scalar(op, self.shape())?;
        let Some(&size) = self.shape().get(axis) else {
            return Ok((self.unchanged(), Tensor::zeros([], DType::I64, self.device())?));
        };
        // The keys are floats, or integers that the scan compares as unsigned. Flipping their bits reverses their
        // order.
        let flip = if is_minimum { -1 } else { 0 };
        let keys = match self.dtype().kind() {
            Kind::Float if is_minimum => self.detach().negate(),
            Kind::Float => self.detach(),
            Kind::Signed => self.cast(DType::I64).try_bitxor(flip ^ i64::MIN)?,
            _ => self.cast(DType::I64).try_bitxor(flip)?,
        };
        let mut shape = vec![1; self.ndim() - axis];
        shape[0] = size;
        let positions = Tensor::positions(&shape, self.device());
        let records = keys.eq(cummax(&keys, axis)?)?.where_cond(&positions, 0)?;
        // The position of a NaN is marked with a high bit, so that only a later NaN passes it.
        const NAN_MARK: i64 = 1 << 62;
        let records = keys.isnan().where_cond(positions.try_bitor(NAN_MARK)?, records)?;
        let indices = cummax(&records, axis)?.try_bitand(NAN_MARK - 1)?;
        Ok((self.gather_unchecked(axis, &indices)?, indices))
    }
}
