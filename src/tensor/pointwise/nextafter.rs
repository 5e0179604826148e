//! The neighbouring value of a float.

use crate::args::Value;
use crate::{Operand, Result, Tensor};

/// # Neighbouring floats
impl Tensor {
    /// The next value of the dtype after each element, in the direction of `other`. Where the two are equal it is
    /// `other`. Shapes broadcast and dtypes promote, and integers become f32.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor, f16};
    /// let one = Tensor::ones([], DType::F16, &Device::cpu())?;
    /// assert_eq!(one.nextafter(2)?.item::<f16>()?, f16::ONE + f16::EPSILON);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn nextafter(&self, other: impl Into<Operand>) -> Result<Tensor> {
        self.next_after(other.into())
    }

    fn next_after(&self, to: Operand) -> Result<Tensor> {
        let general = self.general_nextafter(to.clone())?;
        let dtype = general.dtype();
        let Some(limits) = dtype.finfo().filter(|_| dtype != dtype.computed_in()) else { return Ok(general) };
        // The table's row steps in f32, so f16 and bf16 need a step of their own.
        let [from, to] = [self.into(), to].map(|operand: Operand| match operand.0 {
            Value::Tensor(tensor) => tensor.detach().cast(dtype).widened(),
            Value::Scalar(scalar) => Tensor::full_unchecked(&[], scalar, dtype, general.device()).widened(),
        });
        // A change by five eighths of `eps` rounds to the neighbour, on either side of a power of two.
        let magnitude = from.abs();
        let change = 0.625 * limits.eps;
        let smallest_step = limits.smallest_subnormal;
        let larger = magnitude.try_mul(1.0 + change)?.maximum(magnitude.try_add(smallest_step)?)?;
        let smaller =
            magnitude.try_mul(1.0 - change)?.minimum(magnitude.try_sub(smallest_step)?)?.minimum(limits.max)?;
        let sign = from.eq(0)?.where_cond(&to, &from)?;
        let moved = from.lt(&to)?.ne(sign.signbit())?.where_cond(larger, smaller)?.copysign(sign)?;
        let result = from.eq(&to)?.try_bitor(to.isnan())?.where_cond(&to, moved)?.cast(dtype);
        Ok(result.with_vjp(&[general.track()], |_| |gradient, inputs| inputs.add(0, || Ok(gradient))))
    }
}
