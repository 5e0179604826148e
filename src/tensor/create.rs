//! Constants and ramps. All are lazy, and fuse into the kernel that reads them.

use super::Tensor;
use super::check::check_new;
use crate::error::{Result, bail};
use crate::{DType, Device, Scalar};

impl Tensor {
    /// A tensor of zeros.
    pub fn zeros(shape: impl AsRef<[usize]>, dtype: DType, device: &Device) -> Result<Tensor> {
        Tensor::filled("zeros", shape.as_ref(), 0.into(), dtype, device)
    }

    /// A tensor of ones.
    pub fn ones(shape: impl AsRef<[usize]>, dtype: DType, device: &Device) -> Result<Tensor> {
        Tensor::filled("ones", shape.as_ref(), 1.into(), dtype, device)
    }

    /// A tensor with `value` everywhere. An integer dtype truncates it, and refuses it if it does not fit. A float
    /// dtype rounds it: past 65504 f16 has only infinity, so there -1e9 becomes `-inf`.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::full([2], 1.5, DType::F32, &Device::cpu())?;
    /// assert_eq!((x.ones_like() + x.zeros_like() + x).to_vec::<f32>()?, [2.5, 2.5]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn full(shape: impl AsRef<[usize]>, value: impl Into<Scalar>, dtype: DType, device: &Device) -> Result<Tensor> {
        Tensor::filled("full", shape.as_ref(), value.into(), dtype, device)
    }

    /// Zeros of this tensor's shape and dtype, on its device.
    pub fn zeros_like(&self) -> Tensor {
        Tensor::constant(self.shape(), 0.into(), self.dtype(), self.device())
    }

    /// Ones of this tensor's shape and dtype, on its device.
    pub fn ones_like(&self) -> Tensor {
        Tensor::constant(self.shape(), 1.into(), self.dtype(), self.device())
    }

    /// [`full`](Self::full), in this tensor's shape and dtype, on its device.
    pub fn full_like(&self, value: impl Into<Scalar>) -> Result<Tensor> {
        Tensor::filled("full_like", self.shape(), value.into(), self.dtype(), self.device())
    }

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
        let steps = match (whole(start), whole(end), whole(step)) {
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
        if let (Some(first), Some(step)) = (whole(start), whole(step)) {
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
        Ok(positions.ramp(start.to_f64(), step.to_f64(), dtype)?.cast(dtype))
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
            return Ok(Tensor::constant(&[count], start, dtype, device));
        }
        // Two values are the ends themselves, and need no step, which might not be finite.
        let step = if count == 2 { 0.0 } else { quotient_of_span(start.to_f64(), end.to_f64(), (count - 1) as f64) };
        let precision = if dtype.is_float() || !device.supports(DType::F64) { dtype.or_f32() } else { DType::F64 };
        // Each half counts from its own end, so that both ends are exact.
        let positions = Tensor::positions(&[count], device);
        let rising = positions.ramp(start.to_f64(), step, precision)?;
        let falling = positions.flip(0)?.ramp(end.to_f64(), -step, precision)?;
        Ok(positions.lt(count / 2)?.where_cond(rising, falling)?.cast(dtype))
    }

    /// The identity matrix.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// assert_eq!(Tensor::eye(2, DType::U8, &Device::cpu())?.to_vec::<u8>()?, [1, 0, 0, 1]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn eye(size: usize, dtype: DType, device: &Device) -> Result<Tensor> {
        check_new("eye", &[size, size], dtype, device)?;
        let columns = Tensor::positions(&[size], device);
        let rows = columns.reshaped(&[size, 1]);
        Ok(rows.eq(columns)?.cast(dtype))
    }

    pub(crate) fn filled(
        op: &'static str,
        shape: &[usize],
        value: Scalar,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        check_new(op, shape, dtype, device)?;
        value.check_fits(op, dtype)?;
        Ok(Tensor::constant(shape, value, dtype, device))
    }

    /// `start + step * self`, in the type that the float `dtype` is computed in.
    fn ramp(&self, start: f64, step: f64, dtype: DType) -> Result<Tensor> {
        let counts = self.cast(dtype.computed_in());
        // From far below zero to far above, the values fit the dtype where the distance between them does not.
        let largest = if dtype == DType::F64 { f64::MAX } else { f32::MAX.into() };
        let reach = step.abs() * self.numel() as f64;
        let scale = if reach > largest { 4.0 } else { 1.0 };
        let start = start / scale;
        let step = (step / scale).clamp(-largest, largest);
        let unscaled = |ramp: Tensor| if reach > largest { ramp.try_mul(scale) } else { Ok(ramp) };
        if dtype == DType::F64 {
            return unscaled(counts.try_mul(step)?.try_add(start)?);
        }
        // Without f64, split both numbers: the leading 12 bits of the step multiply exactly, and the rest is small.
        let start_high = start as f32;
        let step_high = f32::from_bits((step as f32).to_bits() & !0xFFF);
        let low = counts.try_mul(step - f64::from(step_high))?.try_add(start - f64::from(start_high))?;
        unscaled(counts.try_mul(step_high)?.try_add(start_high)?.try_add(low)?)
    }
}

/// The scalar as an integer, if it is one and 64 bits can hold it.
fn whole(scalar: Scalar) -> Option<i128> {
    (scalar.to_f64().fract() == 0.0 && (scalar.fits(DType::I64) || scalar.fits(DType::U64))).then(|| scalar.to_i128())
}

/// `(end - start) / divisor`, also where the difference overflows.
fn quotient_of_span(start: f64, end: f64, divisor: f64) -> f64 {
    if (end - start).is_finite() { (end - start) / divisor } else { (end / 2.0 - start / 2.0) / divisor * 2.0 }
}
