//! RMSprop.

use super::method::{Algorithm, Step, check_option};
use super::step::OptimizerCore;
use super::{optimizer, options};
use crate::{Result, Tensor};

/// RMSprop: divides each gradient by the square root of a moving average of its square.
#[derive(Debug, Clone)]
#[must_use]
pub struct RmsProp {
    algorithm: RmsPropOptions,
    core: OptimizerCore,
}
optimizer!(RmsProp);

#[derive(Debug, Clone)]
struct RmsPropOptions {
    alpha: f64,
    eps: f64,
    momentum: f64,
    centered: bool,
}

impl RmsProp {
    /// With PyTorch's defaults.
    pub fn new(learning_rate: f64) -> RmsProp {
        let algorithm = RmsPropOptions { alpha: 0.99, eps: 1e-8, momentum: 0.0, centered: false };
        RmsProp { algorithm, core: OptimizerCore::new(learning_rate, 0.0) }
    }

    options! {
        /// The decay rate of the moving average. The default is 0.99.
        alpha: f64;
        /// What is added to the denominator. The default is 1e-8.
        eps: f64;
        /// The momentum factor. The default is 0.
        momentum: f64;
        /// Divides by the gradient's standard deviation, and not by its root mean square.
        centered: bool;
    }
}

impl Algorithm for RmsPropOptions {
    fn kind(&self) -> &'static str {
        "RmsProp"
    }

    fn options(&self) -> Vec<(&'static str, f64)> {
        vec![("alpha", self.alpha), ("eps", self.eps), ("momentum", self.momentum), ("centered", self.centered.into())]
    }

    fn slots(&self) -> Vec<&'static str> {
        let mut slots = vec!["square_avg"];
        slots.extend(self.centered.then_some("grad_avg"));
        slots.extend((self.momentum != 0.0).then_some("momentum_buffer"));
        slots
    }

    fn check(&self) -> Result<()> {
        check_option("alpha", self.alpha, 1.0)?;
        check_option("eps", self.eps, f64::INFINITY)?;
        check_option("momentum", self.momentum, f64::INFINITY)
    }

    fn update(&self, step: Step, weights: Tensor, gradient: Tensor, slots: &mut [Tensor]) -> Result<Tensor> {
        let gradient = step.with_l2_penalty(gradient, &weights);
        slots[0] = &slots[0] * self.alpha + gradient.square() * (1.0 - self.alpha);
        let mut square = slots[0].clone();
        if self.centered {
            slots[1] = &slots[1] + (&gradient - &slots[1]) * (1.0 - self.alpha);
            square -= slots[1].square();
        }
        let mut direction = gradient / (square.sqrt() + self.eps);
        if let Some(velocity) = slots.last_mut().filter(|_| self.momentum != 0.0) {
            *velocity = &*velocity * self.momentum + direction;
            direction = velocity.clone();
        }
        Ok(weights - direction * step.rate)
    }
}
