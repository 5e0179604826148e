//! Powers. The common exponents avoid the general function, which is many times slower.

use crate::args::Value;
use crate::error::{Result, bail};
use crate::ops::DTypeRule;
use crate::{Operand, Tensor};

/// The error that OpenCL allows its `pow`, in units in the last place. Each rounding on the way can cost one.
const ALLOWED_ERROR: u32 = 16;

/// # Powers
impl Tensor {
    /// `self` to the power `other`.
    ///
    /// For integers, a negative scalar exponent is an error, and a negative element in a tensor of exponents gives the
    /// truncated result. A small integer or half-integer scalar exponent costs only a few multiplications.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![4, 9], [2], &Device::cpu())?;
    /// assert_eq!(x.pow(2)?.to_vec::<i32>()?, [16, 81]);
    /// assert_eq!(x.pow(0.5)?.to_vec::<f32>()?, [2.0, 3.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("power", "cpow"))]
    pub fn pow(&self, other: impl Into<Operand>) -> Result<Tensor> {
        let other = other.into();
        let Value::Scalar(exponent) = other.0 else { return self.general_pow(other) };
        let (dtype, _) = DTypeRule::Numeric.dtypes(exponent.promote(self.dtype()));
        let exponent_value = exponent.to_f64();
        if exponent_value < 0.0 && !dtype.is_float() {
            bail!(InvalidArgument, "pow", "{dtype} cannot be raised to the power {exponent}; use a float exponent");
        }
        match exponent_value {
            // As in PyTorch, these are the roots themselves, also at -0 and -inf.
            0.5 => Ok(self.sqrt()),
            -0.5 => Ok(self.rsqrt()),
            2.0 => Ok(self.cast(dtype).square()),
            0.0 => self.detach().general_pow(other),
            // Differentiating the repeated products would give `0 * inf` at zero, so the power has a VJP of its own.
            _ if self.is_tracked() => Ok(self.detach().pow(other)?.with_vjp(&[self.track()], |_| {
                let base = self.clone();
                move |gradient, inputs| {
                    let derivative = base.widened().pow(exponent_value - 1.0)?.try_mul(exponent_value)?;
                    inputs.add(0, || Ok(gradient.widened().try_mul(derivative)?.cast(dtype)))
                }
            })),
            _ if suits_squaring(exponent_value, self.device().info().exact_division) => {
                Ok(self.cast(dtype).cast(dtype.computed_in()).pow_by_squaring(exponent_value)?.cast(dtype))
            }
            _ => self.general_pow(other),
        }
    }

    /// Exponentiation by squaring, times a square root for a half-integer. The exponent's magnitude is at least 1.
    fn pow_by_squaring(&self, exponent: f64) -> Result<Tensor> {
        let factors = exponent.abs() as u32;
        let has_root = exponent.fract() != 0.0;
        // As in C's `pow`, a fractional power treats -inf and -0 as positive. Adding zero turns -0 into +0.
        let base = if has_root {
            self.eq(f64::NEG_INFINITY)?.where_cond(f64::INFINITY, self.try_add(0)?)?
        } else {
            self.unchanged()
        };
        // Dividing first keeps the products in range wherever the result is.
        let factor = if exponent < 0.0 { base.reciprocal() } else { base };
        let mut power = factor.clone();
        for bit in (0..factors.ilog2()).rev() {
            power = if factors >> bit & 1 == 1 { power.square().try_mul(&factor)? } else { power.square() };
        }
        if has_root { power.try_mul(factor.sqrt()) } else { Ok(power) }
    }
}

/// Whether `pow_by_squaring` takes this exponent, and stays within the error of the general function.
fn suits_squaring(exponent: f64, exact_division: bool) -> bool {
    // Each error is counted in roundings.
    let division = if exact_division { 1.0 } else { 5.0 };
    let root = if exact_division { 1.0 } else { 6.0 };
    let products = exponent.abs().ceil() - 1.0 + if exponent.fract() == 0.0 { 0.0 } else { root };
    let error = products + if exponent < 0.0 { division * exponent.abs() } else { 0.0 };
    exponent.abs() >= 1.0 && (2.0 * exponent).fract() == 0.0 && error <= f64::from(ALLOWED_ERROR)
}
