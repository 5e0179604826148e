//! Replacing values that are not finite.

use crate::Tensor;

/// # Replacing NaN and infinities
impl Tensor {
    /// Replaces NaN and the two infinities. For an infinity, `None` stands for the dtype's largest or most negative
    /// finite value. Integers and bools are returned unchanged.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 2.0], [4], &Device::cpu())?;
    /// assert_eq!(x.nan_to_num(0.0, None, Some(-9.0)).to_vec::<f32>()?, [0.0, f32::MAX, -9.0, 2.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn nan_to_num(&self, nan: f64, posinf: Option<f64>, neginf: Option<f64>) -> Tensor {
        let Some(limits) = self.dtype().finfo() else { return self.unchanged() };
        self.masked_fill_unchecked(&self.isnan(), nan)
            .masked_fill_unchecked(&self.eq_unchecked(f64::INFINITY), posinf.unwrap_or(limits.max))
            .masked_fill_unchecked(&self.eq_unchecked(f64::NEG_INFINITY), neginf.unwrap_or(limits.min))
    }
}
