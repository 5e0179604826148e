//! Stochastic gradient descent.

use super::method::{Algorithm, Step, check_option};
use super::step::OptimizerCore;
use super::{optimizer, options};
use crate::error::bail;
use crate::{Result, Tensor};

/// Stochastic gradient descent. By default it has no momentum and no weight decay.
#[derive(Debug, Clone)]
#[must_use]
pub struct Sgd {
    algorithm: SgdOptions,
    core: OptimizerCore,
}
optimizer!(Sgd);

#[derive(Debug, Clone, Default)]
struct SgdOptions {
    momentum: f64,
    dampening: f64,
    nesterov: bool,
}

impl Sgd {
    /// With PyTorch's defaults.
    pub fn new(learning_rate: f64) -> Sgd {
        Sgd { algorithm: SgdOptions::default(), core: OptimizerCore::new(learning_rate, 0.0) }
    }

    options! {
        /// The momentum factor. The default is 0, and 0.9 is usual.
        momentum: f64;
        /// After the first step, the gradient is multiplied by `1 - dampening` before it joins the momentum.
        dampening: f64;
        /// Nesterov momentum. It needs a momentum above zero, and no dampening.
        nesterov: bool;
    }
}

impl Algorithm for SgdOptions {
    fn kind(&self) -> &'static str {
        "Sgd"
    }

    fn options(&self) -> Vec<(&'static str, f64)> {
        vec![("momentum", self.momentum), ("dampening", self.dampening), ("nesterov", self.nesterov.into())]
    }

    fn slots(&self) -> Vec<&'static str> {
        Vec::from_iter((self.momentum != 0.0).then_some("momentum_buffer"))
    }

    fn check(&self) -> Result<()> {
        if self.nesterov && (self.momentum == 0.0 || self.dampening != 0.0) {
            bail!(InvalidArgument, "step", "nesterov needs a momentum, and no dampening");
        }
        check_option("momentum", self.momentum, f64::INFINITY)?;
        check_option("dampening", self.dampening, f64::INFINITY)
    }

    fn update(&self, step: Step, weights: Tensor, gradient: Tensor, slots: &mut [Tensor]) -> Result<Tensor> {
        let mut direction = step.with_l2_penalty(gradient, &weights);
        if let [velocity] = slots {
            let gradient_factor = if step.number == 1 { 1.0 } else { 1.0 - self.dampening };
            *velocity = &*velocity * self.momentum + &direction * gradient_factor;
            direction = if self.nesterov { direction + &*velocity * self.momentum } else { velocity.clone() };
        }
        Ok(weights - direction * step.rate)
    }
}
