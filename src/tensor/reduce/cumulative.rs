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
    /// The running sum along an axis.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1u8, 2, 3, 4], [2, 2], &Device::cpu())?;
    /// assert_eq!(x.cumsum(1)?.to_vec::<i64>()?, [1, 3, 3, 7]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn cumsum(&self, axis: impl Into<Axis>) -> Result<Tensor> {
        cumsum(self, axis.into().among("cumsum", self.shape(), self.ndim().max(1))?)
    }

    /// The running product along an axis. It overflows or underflows only where a running product does.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![2.0f32, 0.5, 3.0], [3], &Device::cpu())?;
    /// assert_eq!(x.cumprod(0)?.to_vec::<f32>()?, [2.0, 1.0, 3.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn cumprod(&self, axis: impl Into<Axis>) -> Result<Tensor> {
        cumprod(self, axis.into().among("cumprod", self.shape(), self.ndim().max(1))?)
    }

    /// The running maximum along an axis, and its positions there as i64. The latest of equal elements counts, and from
    /// a NaN on, the latest NaN.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let (peaks, days) = Tensor::from_vec(vec![3, 1, 4, 4, 2], [5], &Device::cpu())?.cummax(0)?;
    /// assert_eq!((peaks.to_vec::<i32>()?, days.to_vec::<i64>()?), (vec![3, 3, 4, 4, 4], vec![0, 0, 2, 3, 3]));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn cummax(&self, axis: impl Into<Axis>) -> Result<(Tensor, Tensor)> {
        self.running_extreme("cummax", axis.into(), false)
    }

    /// Like [`cummax`](Self::cummax), for the minimum.
    pub fn cummin(&self, axis: impl Into<Axis>) -> Result<(Tensor, Tensor)> {
        self.running_extreme("cummin", axis.into(), true)
    }

    /// One scan finds the elements that set a record, and a second carries their positions forward.
    fn running_extreme(&self, op: &'static str, axis: Axis, least: bool) -> Result<(Tensor, Tensor)> {
        let axis = axis.among(op, self.shape(), self.ndim().max(1))?;
        let Some(&size) = self.shape().get(axis) else {
            return Ok((self.unchanged(), Tensor::zeros([], DType::I64, self.device())?));
        };
        let flip = if least { -1 } else { 0 };
        let keys = match self.dtype().kind() {
            Kind::Float if least => self.detach().negate(),
            Kind::Float => self.detach(),
            Kind::Signed => self.cast(DType::I64).try_bitxor(flip ^ i64::MIN)?,
            _ => self.cast(DType::I64).try_bitxor(flip)?,
        };
        let mut along = vec![1; self.ndim() - axis];
        along[0] = size;
        let positions = Tensor::positions(&along, self.device());
        let records = keys.eq(cummax(&keys, axis)?)?.where_cond(&positions, 0)?;
        // The position of a NaN is marked with a high bit, so that only a later NaN passes it.
        const MARK: i64 = 1 << 62;
        let records = keys.isnan().where_cond(positions.try_bitor(MARK)?, records)?;
        let indices = cummax(&records, axis)?.try_bitand(MARK - 1)?;
        Ok((self.elements_at(axis, &indices)?, indices))
    }
}
