//! What differs between optimisers: their options and their arithmetic.

use crate::Tensor;
use crate::error::{Result, bail};

pub(super) trait Method {
    /// The optimiser's type, as a saved state names it.
    fn kind(&self) -> &'static str;

    /// Each option by its name. A bool is 0 or 1.
    fn options(&self) -> Vec<(&'static str, f64)>;

    /// PyTorch's names for the tensors that it keeps for each parameter. They start as zeros.
    fn slots(&self) -> Vec<&'static str>;

    fn check(&self) -> Result<()>;

    /// Gives the new weights, and replaces the slots, all pending. Every tensor is f32, or every one f64.
    fn update(&self, step: Step, weights: Tensor, gradient: Tensor, slots: &mut [Tensor]) -> Result<Tensor>;
}

/// One step of one parameter.
#[derive(Clone, Copy)]
pub(super) struct Step {
    /// From 1.
    pub number: u64,
    pub rate: f64,
    /// Zero for a parameter that is spared, so that it runs the same kernel as the others.
    pub decay: Option<f64>,
}

impl Step {
    /// A gradient with the decay added to it.
    pub fn penalised(self, gradient: Tensor, weights: &Tensor) -> Tensor {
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
