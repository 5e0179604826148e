//! Evenly spaced values, and grids of coordinates.

use std::borrow::Borrow;

use crate::error::{Result, bail};
use crate::layout::{Shape, check_shape};
use crate::tensor::check::check_new;
use crate::{DType, Device, Indexing, Scalar, Tensor};

/// # Ranges and grids
///
/// Ranges are lazy, and fuse into the kernel that reads them.
impl Tensor {
    /// `start`, `start + step` and so on, stopping before `end`.
    ///
    /// An integer dtype needs a whole `start` and `step`, and room for every value.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::arange(1, 0, -0.25, DType::F32, &Device::cpu())?;
    /// assert_eq!(x.to_vec::<f32>()?, [1.0, 0.75, 0.5, 0.25]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "range")]
    pub fn arange(
        start: impl Into<Scalar>,
        end: impl Into<Scalar>,
        step: impl Into<Scalar>,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let start = start.into();
        let end = end.into();
        let step = step.into();
        let steps = match (as_integer(start), as_integer(end), as_integer(step)) {
            (Some(start), Some(end), Some(step)) if step != 0 => {
                let count = (end - start).unsigned_abs().div_ceil(step.unsigned_abs()) as f64;
                count * ((end - start).signum() * step.signum()) as f64
            }
            _ => quotient_of_span(start.to_f64(), end.to_f64(), step.to_f64()),
        };
        if !(steps.is_finite() && steps >= 0.0 && step.to_f64().is_finite()) {
            bail!(InvalidArgument, "arange", "steps of {step} do not lead from {start} to {end}");
        }
        let count = check_new("arange", &[steps.ceil() as usize], dtype, device)?;
        let positions = Tensor::positions(&[count], device);
        if let (Some(first), Some(step)) = (as_integer(start), as_integer(step)) {
            let last = first + step * (count.max(1) - 1) as i128;
            let holds = |dtype: DType| [first, last].iter().all(|value| dtype.integer_range().contains(value));
            if holds(if dtype.is_float() { DType::I64 } else { dtype }) || count == 0 {
                return Ok(positions.try_mul(step as i64)?.try_add(first as i64)?.cast(dtype));
            } else if !dtype.is_float() {
                bail!(DType, "arange", "{dtype} cannot hold the values from {first} to {last}");
            }
        } else if !dtype.is_float() {
            bail!(DType, "arange", "{dtype} needs a whole start and step, not {start} and {step}");
        }
        Ok(positions.affine(start.to_f64(), step.to_f64(), dtype)?.cast(dtype))
    }

    /// `count` evenly spaced values from `start` to `end`, both included. An integer dtype truncates them.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::linspace(-1, 1, 5, DType::F32, &Device::cpu())?;
    /// assert_eq!(x.to_vec::<f32>()?, [-1.0, -0.5, 0.0, 0.5, 1.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn linspace(
        start: impl Into<Scalar>,
        end: impl Into<Scalar>,
        count: usize,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let start = start.into();
        let end = end.into();
        check_new("linspace", &[count], dtype, device)?;
        start.check_fits("linspace", dtype)?;
        end.check_fits("linspace", dtype)?;
        if count < 2 {
            return Ok(Tensor::full_unchecked(&[count], start, dtype, device));
        }
        // Two values are the ends themselves, and need no step, which might not be finite.
        let step = if count == 2 { 0.0 } else { quotient_of_span(start.to_f64(), end.to_f64(), (count - 1) as f64) };
        let precision = if dtype.is_float() || !device.supports(DType::F64) { dtype.or_f32() } else { DType::F64 };
        // Each half counts from its own end, so that both ends are exact.
        let positions = Tensor::positions(&[count], device);
        let rising = positions.affine(start.to_f64(), step, precision)?;
        let falling = positions.flip(0)?.affine(end.to_f64(), -step, precision)?;
        Ok(positions.lt(count / 2)?.where_cond(rising, falling)?.cast(dtype))
    }

    /// Coordinate grids from coordinate vectors. Each grid is a view of one vector, broadcast along the axes of the
    /// others.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Indexing, Tensor};
    /// let ramp = |count: i32| Tensor::arange(0, count, 1, DType::I32, &Device::cpu());
    /// let grid = Tensor::meshgrid(&[ramp(3)?, ramp(2)?], Indexing::Xy)?;
    /// assert_eq!((&grid[0] + &grid[1] * 10).to_string(), "[[ 0  1  2]\n [10 11 12]]");
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn meshgrid(vectors: &[impl Borrow<Tensor>], indexing: Indexing) -> Result<Vec<Tensor>> {
        let op = "meshgrid";
        let vectors = Vec::from_iter(vectors.iter().map(Borrow::borrow));
        let Some(&first): Option<&&Tensor> = vectors.first() else {
            bail!(InvalidArgument, op, "the list of vectors is empty, and needs at least one");
        };
        for (index, vector) in vectors.iter().enumerate() {
            first.same_device(op, vector)?;
            if vector.ndim() > 1 {
                bail!(Shape, op, "input {index} must be a vector, but its shape is {:?}", vector.shape());
            }
            if vector.dtype() != first.dtype() {
                let own = vector.dtype();
                let others = first.dtype();
                bail!(DType, op, "input {index} is {own} and input 0 is {others}; convert one with to_dtype");
            }
        }
        let swaps = indexing == Indexing::Xy && vectors.len() > 1;
        let axis_of = |index: usize| if swaps && index < 2 { 1 - index } else { index };
        let shape: Shape = (0..vectors.len()).map(|axis| vectors[axis_of(axis)].numel()).collect();
        check_shape(op, &shape)?;
        let broadcast_vector = |(index, vector): (usize, &&Tensor)| {
            let mut along = vec![1; shape.len() - axis_of(index)];
            along[0] = vector.numel();
            vector.reshape_unchecked(&along).expand_unchecked(&shape)
        };
        Ok(vectors.iter().enumerate().map(broadcast_vector).collect())
    }

    /// `start + step * self`, in the type that the float `dtype` is computed in.
    fn affine(&self, start: f64, step: f64, dtype: DType) -> Result<Tensor> {
        let counts = self.cast(dtype.computed_in());
        // The two ends may fit the dtype although their distance overflows it. The sum is then computed at a quarter
        // scale.
        let largest = if dtype == DType::F64 { f64::MAX } else { f32::MAX.into() };
        let span = step.abs() * self.numel() as f64;
        let scale = if span > largest { 4.0 } else { 1.0 };
        let start = start / scale;
        let step = (step / scale).clamp(-largest, largest);
        let unscaled = |affine: Tensor| if span > largest { affine.try_mul(scale) } else { Ok(affine) };
        if dtype == DType::F64 {
            return unscaled(counts.try_mul(step)?.try_add(start)?);
        }
        // In f32, each number is split into a high and a low part. The step's leading 12 bits multiply exactly.
        let start_high = start as f32;
        let step_high = f32::from_bits((step as f32).to_bits() & !0xFFF);
        let low = counts.try_mul(step - f64::from(step_high))?.try_add(start - f64::from(start_high))?;
        unscaled(counts.try_mul(step_high)?.try_add(start_high)?.try_add(low)?)
    }
}

/// The scalar as an integer, if it is one and 64 bits can hold it.
fn as_integer(scalar: Scalar) -> Option<i128> {
    (scalar.to_f64().fract() == 0.0 && (scalar.fits(DType::I64) || scalar.fits(DType::U64))).then(|| scalar.to_i128())
}

/// `(end - start) / divisor`, also where the difference overflows.
fn quotient_of_span(start: f64, end: f64, divisor: f64) -> f64 {
    if (end - start).is_finite() { (end - start) / divisor } else { (end / 2.0 - start / 2.0) / divisor * 2.0 }
}
