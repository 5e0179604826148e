//! Adam, with its weight decay in the gradient or apart from it.

use super::method::{Method, Step, check_option};
use super::step::Progress;
use super::{optimizer, options};
use crate::{Result, Tensor};

#[derive(Debug, Clone)]
struct Moments {
    betas: (f64, f64),
    eps: f64,
    amsgrad: bool,
    decays_apart: bool,
}

macro_rules! adams {
    ($($(#[$doc:meta])* $name:ident: $decay:literal $decays_apart:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone)]
        #[must_use]
        pub struct $name {
            method: Moments,
            progress: Progress,
        }
        optimizer!($name);

        impl $name {
            /// With PyTorch's defaults.
            pub fn new(learning_rate: f64) -> $name {
                let method = Moments { betas: (0.9, 0.999), eps: 1e-8, amsgrad: false, decays_apart: $decays_apart };
                $name { method, progress: Progress::new(learning_rate, $decay) }
            }

            /// How slowly the means of the gradient and of its square forget. The defaults are 0.9 and 0.999.
            pub fn betas(mut self, of_gradient: f64, of_square: f64) -> Self {
                self.method.betas = (of_gradient, of_square);
                self
            }

            options! {
                /// What is added to the divisor. The default is 1e-8.
                eps: f64;
                /// Divides by the largest mean square so far.
                amsgrad: bool;
            }
        }
    )*};
}

adams! {
    /// Adam. Its weight decay, none by default, is added to the gradient.
    Adam: 0.0 false;
    /// Adam whose weight decay, 0.01 by default, shrinks the weights directly.
    AdamW: 0.01 true;
}

impl Method for Moments {
    fn kind(&self) -> &'static str {
        if self.decays_apart { "AdamW" } else { "Adam" }
    }

    fn options(&self) -> Vec<(&'static str, f64)> {
        vec![("beta1", self.betas.0), ("beta2", self.betas.1), ("eps", self.eps), ("amsgrad", self.amsgrad.into())]
    }

    fn slots(&self) -> Vec<&'static str> {
        ["exp_avg", "exp_avg_sq"].into_iter().chain(self.amsgrad.then_some("max_exp_avg_sq")).collect()
    }

    fn check(&self) -> Result<()> {
        check_option("the first beta", self.betas.0, 1.0)?;
        check_option("the second beta", self.betas.1, 1.0)?;
        check_option("eps", self.eps, f64::INFINITY)
    }

    fn update(&self, step: Step, weights: Tensor, gradient: Tensor, slots: &mut [Tensor]) -> Result<Tensor> {
        let (first, second) = self.betas;
        let (gradient, weights) = match step.decay {
            Some(decay) if self.decays_apart => (gradient, weights * (1.0 - step.rate * decay)),
            _ => (step.penalised(gradient, &weights), weights),
        };
        slots[0] = &slots[0] + (&gradient - &slots[0]) * (1.0 - first);
        slots[1] = &slots[1] * second + gradient.square() * (1.0 - second);
        if self.amsgrad {
            slots[2] = slots[2].maximum(&slots[1])?;
        }
        let [of_mean, of_square] = [first, second].map(|beta| 1.0 - libm::pow(beta, step.number as f64));
        let spread = slots[slots.len() - 1].sqrt() * of_square.sqrt().recip() + self.eps;
        Ok(weights - &slots[0] / spread * (step.rate / of_mean))
    }
}
