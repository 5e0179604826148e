//! RMSprop.

use super::method::{Method, Step, check_option};
use super::step::Progress;
use super::{optimizer, options};
use crate::{Result, Tensor};

/// Divides each gradient by the root of its running mean square.
#[derive(Debug, Clone)]
#[must_use]
pub struct RmsProp {
    method: MeanSquare,
    progress: Progress,
}
optimizer!(RmsProp);

#[derive(Debug, Clone)]
struct MeanSquare {
    alpha: f64,
    eps: f64,
    momentum: f64,
    centered: bool,
}

impl RmsProp {
    /// With PyTorch's defaults.
    pub fn new(learning_rate: f64) -> RmsProp {
        let method = MeanSquare { alpha: 0.99, eps: 1e-8, momentum: 0.0, centered: false };
        RmsProp { method, progress: Progress::new(learning_rate, 0.0) }
    }

    options! {
        /// How slowly the mean square forgets. The default is 0.99.
        alpha: f64;
        /// What is added to the divisor. The default is 1e-8.
        eps: f64;
        /// The share of the last update that the next one keeps. The default is 0.
        momentum: f64;
        /// Divides by the gradient's standard deviation instead.
        centered: bool;
    }
}

impl Method for MeanSquare {
    fn kind(&self) -> &'static str {
        "RmsProp"
    }

    fn options(&self) -> Vec<(&'static str, f64)> {
        vec![("alpha", self.alpha), ("eps", self.eps), ("momentum", self.momentum), ("centered", self.centered.into())]
    }

    fn slots(&self) -> Vec<&'static str> {
        let others =
            self.centered.then_some("grad_avg").into_iter().chain((self.momentum != 0.0).then_some("momentum_buffer"));
        ["square_avg"].into_iter().chain(others).collect()
    }

    fn check(&self) -> Result<()> {
        check_option("alpha", self.alpha, 1.0)?;
        check_option("eps", self.eps, f64::INFINITY)?;
        check_option("momentum", self.momentum, f64::INFINITY)
    }

    fn update(&self, step: Step, weights: Tensor, gradient: Tensor, slots: &mut [Tensor]) -> Result<Tensor> {
        let gradient = step.penalised(gradient, &weights);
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
