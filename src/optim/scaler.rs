//! Loss scaling, which keeps small gradients within the range of f16.

use std::collections::BTreeMap;

use super::clip::{measure_each, used_gradients};
use super::saved::{WITH_OPTIONS, check_same, check_used_up, take_version, take_word, versioned, word};
use crate::error::{Result, bail};
use crate::parameters::listed_mut;
use crate::{Parameters, Tensor};

const INTERVAL: &str = "options.growth_interval";

/// Dynamic loss scaling, for training in f16. It multiplies the loss by a scale, and divides the gradients by it again.
///
/// The scale halves when the gradients overflow, and doubles after a run of steps without overflow. bf16 has the range
/// of f32, and needs no scaling.
///
/// ```
/// use cltensor::optim::{GradScaler, Optimizer, Sgd};
/// use cltensor::{DType, Device, Tensor, value_and_grad};
///
/// let mut x = Tensor::ones([4], DType::F16, &Device::cpu())?;
/// let mut optimizer = Sgd::new(0.1);
/// let mut scaler = GradScaler::default();
/// for _ in 0..100 {
///     let (_, scaled) = value_and_grad(&x, |x| Ok(scaler.scale(&x.square().sum(..)?)))?;
///     if let Some(gradient) = scaler.unscale(scaled)? {
///         optimizer.step(&mut x, &gradient)?;
///     }
/// }
/// assert!(x.abs().max(..)?.item::<f32>()? < 1e-6);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct GradScaler {
    scale: f64,
    good_steps: u64,
    growth_interval: u64,
}

/// PyTorch's: the scale starts at 65536, and doubles after 2000 good steps.
impl Default for GradScaler {
    fn default() -> GradScaler {
        GradScaler { scale: 65536.0, good_steps: 0, growth_interval: 2000 }
    }
}

impl GradScaler {
    /// The initial scale.
    pub fn init_scale(self, scale: f64) -> GradScaler {
        GradScaler { scale, ..self }
    }

    /// How many steps in a row must not overflow, for the scale to double.
    pub fn growth_interval(self, steps: u64) -> GradScaler {
        GradScaler { growth_interval: steps, ..self }
    }

    /// The scale of the next step.
    pub fn get_scale(&self) -> f64 {
        self.scale
    }

    /// The scaled loss, in f32 or f64. Differentiate this in place of the loss.
    pub fn scale(&self, loss: &Tensor) -> Tensor {
        loss.widened() * self.scale
    }

    /// The unscaled gradients, pending in f32 or f64. `None` if any is not finite, in which case the step must be
    /// skipped.
    ///
    /// This also adjusts the scale, so call it once for each step, before clipping. It waits for the device.
    #[doc(alias = "unscale_")]
    pub fn unscale<P: Parameters>(&mut self, mut gradients: P) -> Result<Option<P>> {
        let are_finite = self.unscale_all(used_gradients(listed_mut(&mut gradients)))?;
        Ok(are_finite.then_some(gradients))
    }

    fn unscale_all(&mut self, gradients: Vec<&mut Tensor>) -> Result<bool> {
        if !(self.scale.is_finite() && self.scale > 0.0) {
            bail!(InvalidArgument, "unscale", "the scale must be finite and above zero, not {}", self.scale);
        }
        let each_is_finite = measure_each(&gradients, |gradient| gradient.isfinite().all(..))?;
        let all_are_finite = each_is_finite.into_iter().reduce(|a, b| a & b);
        if !all_are_finite.map_or(Ok(true), |all| all.item())? {
            self.scale = (self.scale / 2.0).max(f32::MIN_POSITIVE.into());
            self.good_steps = 0;
            return Ok(false);
        }
        gradients.into_iter().for_each(|gradient| gradient.set_values(gradient.widened() * self.scale.recip()));
        self.good_steps = self.good_steps.saturating_add(1);
        if self.good_steps >= self.growth_interval {
            self.good_steps = 0;
            if self.scale * 2.0 <= f32::MAX.into() {
                self.scale *= 2.0;
            }
        }
        Ok(true)
    }

    /// The scale, the count of good steps and the growth interval, to save beside an optimiser's state.
    #[doc(alias = "state_dict")]
    pub fn state(&self) -> BTreeMap<String, Tensor> {
        let mut state = versioned();
        state.extend([("scale_bits".into(), word(self.scale.to_bits())), ("good_steps".into(), word(self.good_steps))]);
        state.insert(INTERVAL.into(), word(self.growth_interval));
        state
    }

    /// Restores a [`state`](Self::state). It must come from a scaler with the same growth interval.
    #[doc(alias = "load_state_dict")]
    pub fn load_state(&mut self, mut state: BTreeMap<String, Tensor>) -> Result<()> {
        let version = take_version(&mut state)?;
        let scale = take_word(&mut state, "scale_bits")?;
        let good_steps = take_word(&mut state, "good_steps")?;
        if version >= WITH_OPTIONS {
            check_same("growth_interval", take_word(&mut state, INTERVAL)?, self.growth_interval)?;
        }
        check_used_up(&state)?;
        self.scale = f64::from_bits(scale);
        self.good_steps = good_steps;
        Ok(())
    }
}
