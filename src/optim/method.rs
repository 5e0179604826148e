//! What differs between optimisers: their options and their arithmetic.

use crate::Tensor;
use crate::error::{Result, bail};

pub(super) trait Algorithm {
    /// The optimiser's type, as a saved state names it.
    fn kind(&self) -> &'static str;

    /// Each option by its name. A bool is 0 or 1.
    fn options(&self) -> Vec<(&'static str, f64)>;

    /// PyTorch's names for the state tensors of each parameter, such as `exp_avg`. They start as zeros.
    fn slots(&self) -> Vec<&'static str>;

    fn check(&self) -> Result<()>;

    /// Returns the new weights, and replaces the slots. The results are pending. All the tensors are f32, or all are
    /// f64.
    fn update(&self, step: Step, weights: Tensor, gradient: Tensor, slots: &mut [Tensor]) -> Result<Tensor>;
}

/// One step of one parameter.
#[derive(Clone, Copy)]
pub(super) struct Step {
    /// Counted from 1.
    pub number: u64,
    pub rate: f64,
    /// `None` if no parameter has weight decay. Otherwise a spared parameter has zero, so that it runs the same kernel
    /// as the others.
    pub decay: Option<f64>,
}

impl Step {
    /// The gradient plus the weight decay times the weights.
    pub fn with_l2_penalty(self, gradient: Tensor, weights: &Tensor) -> Tensor {
        self.decay.iter().fold(gradient, |gradient, &decay| gradient + weights * decay)
    }
}

/// Refuses an option outside `0..below`.
pub(super) fn check_option(name: &str, value: f64, below: f64) -> Result<()> {
    if !(0.0..below).contains(&value) {
        bail!(InvalidArgument, "step", "{name} must be at least 0 and below {below}, not {value}");
    }
    Ok(())
}
