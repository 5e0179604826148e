//! Counting into bins, as sums by index.

use crate::error::{Result, bail};
use crate::primitives::{Indices, scatter};
use crate::tensor::index::check::find_out_of_range;
use crate::{DType, Tensor};

/// # Histograms
impl Tensor {
    /// How many elements lie in each of `bins` equal parts of the range from `min` to `max`. A bin includes its lower
    /// edge, and the last also `max`. Elements outside the range, and NaN, are not counted.
    ///
    /// If `min` equals `max`, the range is that of the elements, and the call waits for the device. If those are all
    /// equal, they fall in the middle bin. As in PyTorch, the counts of floats have their dtype. Those of integers
    /// and bools are i64.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![0.5f32, 1.0, 2.5, 3.0, 7.0], [5], &Device::cpu())?;
    /// assert_eq!(x.histc(3, 0.0, 3.0)?.to_vec::<f32>()?, [1.0, 1.0, 2.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "histogram")]
    pub fn histc(&self, bins: usize, mut min: f64, mut max: f64) -> Result<Tensor> {
        let op = "histc";
        let is_float = self.dtype().is_float();
        if bins == 0 {
            bail!(InvalidArgument, op, "the number of bins is 0, and must be at least 1");
        }
        let values = self.detach().cast(if is_float { self.dtype().computed_in() } else { self.widest_float() });

        if min == max && self.numel() > 0 {
            let ends = Tensor::stack(&[values.min(..)?, values.max(..)?], 0)?.to_scalars()?;
            min = ends[0].to_f64();
            max = ends[1].to_f64();
        }
        let rounded = |end: f64| if values.dtype() == DType::F32 { f64::from(end as f32) } else { end };
        if !(rounded(min).is_finite() && rounded(max).is_finite() && min <= max) {
            bail!(InvalidArgument, op, "the range from {min:?} to {max:?} must be finite, and must not descend");
        }
        // If both ends round to one float, this is its position within the range. In an empty range it is the middle.
        let fraction = if min == max { 0.5 } else { (rounded(min) - min) / (max - min) };
        let min = rounded(min);
        let max = rounded(max);
        let bin = if min == max {
            Tensor::filled(op, &[], ((fraction * bins as f64) as i64).max(0).into(), DType::I64, self.device())?
        } else {
            // Scaling by a power of two is exact, and keeps the widest ranges from overflowing.
            let scale = if rounded((max - min) * bins as f64).is_finite() { 1.0 } else { 0.5f64.powi(66) };
            let distance = values.try_mul(scale)?.try_sub(min * scale)?;
            distance.try_mul(bins)?.try_div(max * scale - min * scale)?.cast(DType::I64)
        };
        // One more bin takes the elements that are not counted.
        let counts = Tensor::filled(op, &[bins.saturating_add(1)], 0.into(), DType::I64, self.device())?;
        let index = values.ge(min)?.try_bitand(values.le(max)?)?.where_cond(bin.minimum(bins - 1)?, bins)?;
        let counts = counts.add_at(index.flatten(), None)?.narrow(0, 0, bins)?;
        Ok(if is_float { counts.cast(self.dtype()) } else { counts })
    }

    /// How often each of 0, 1, 2 and so on occurs in this vector of integers, as i64. The result ends at the
    /// largest element, but has at least `min_length` elements. The call waits for the device.
    ///
    /// With `weights`, one for each element, it gives their sums instead: in f32 if they are f32 or the device has no
    /// f64, and otherwise in f64.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let rolls = Tensor::from_vec(vec![1, 3, 1], [3], &Device::cpu())?;
    /// assert_eq!(rolls.bincount(None, 5)?.to_vec::<i64>()?, [0, 2, 0, 1, 0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn bincount(&self, weights: Option<&Tensor>, min_length: usize) -> Result<Tensor> {
        let op = "bincount";
        let shape = self.shape();
        if !self.dtype().is_integer() {
            bail!(DType, op, "needs integers, not {}; convert them with to_dtype, or use histc", self.dtype());
        }
        if shape.len() != 1 {
            bail!(Shape, op, "needs a vector, but the shape is {shape:?}; flatten it first");
        }
        if let Some(weights) = weights {
            self.same_device(op, weights)?;
            if weights.shape() != shape {
                bail!(Shape, op, "the weights have the shape {:?}, but need {shape:?}", weights.shape());
            }
        }
        // Every element is out of an empty range, so this finds a negative element, or else the largest.
        let length = match find_out_of_range(self, 0)? {
            None => return Tensor::filled(op, &[min_length], 0.into(), DType::I64, self.device()),
            Some(wrong @ ..0) => bail!(InvalidArgument, op, "the element {wrong} is negative, and has no bin"),
            Some(largest) => usize::try_from(largest + 1).unwrap_or(usize::MAX).max(min_length),
        };
        let weights = weights.map(|weights| match weights.dtype() {
            DType::F32 => weights.clone(),
            _ => weights.cast(self.widest_float()),
        });
        let dtype = weights.as_ref().map_or(DType::I64, Tensor::dtype);
        Tensor::filled(op, &[length], 0.into(), dtype, self.device())?.add_at(self.clone(), weights)
    }

    /// This vector with `weights`, or ones, added at `positions`, which are known to be in range.
    pub(crate) fn add_at(mut self, positions: Tensor, weights: Option<Tensor>) -> Result<Tensor> {
        let weights = weights.unwrap_or_else(|| Tensor::full_unchecked(&[], 1.into(), self.dtype(), self.device()));
        let indices = Indices::of_positions(&self, positions);
        scatter(&mut self, indices, weights, true).map(|()| self)
    }

    fn widest_float(&self) -> DType {
        if self.device().supports(DType::F64) { DType::F64 } else { DType::F32 }
    }
}
