//! Adam and AdamW.

use super::method::{Algorithm, Step, check_option};
use super::step::OptimizerCore;
use super::{optimizer, options};
use crate::{Result, Tensor};

#[derive(Debug, Clone)]
struct AdamOptions {
    betas: (f64, f64),
    eps: f64,
    amsgrad: bool,
    is_decoupled: bool,
}

macro_rules! adams {
    ($($(#[$doc:meta])* $name:ident: $decay:literal $is_decoupled:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone)]
        #[must_use]
        pub struct $name {
            algorithm: AdamOptions,
            core: OptimizerCore,
        }
        optimizer!($name);

        impl $name {
            /// With PyTorch's defaults.
            pub fn new(learning_rate: f64) -> $name {
                let algorithm =
                    AdamOptions { betas: (0.9, 0.999), eps: 1e-8, amsgrad: false, is_decoupled: $is_decoupled };
                $name { algorithm, core: OptimizerCore::new(learning_rate, $decay) }
            }

            /// The decay rates of the moving averages of the gradient and of its square. The defaults are 0.9 and
            /// 0.999.
            pub fn betas(mut self, beta1: f64, beta2: f64) -> Self {
                self.algorithm.betas = (beta1, beta2);
                self
            }

            options! {
                /// What is added to the denominator. The default is 1e-8.
                eps: f64;
                /// AMSGrad: divides by the largest second moment so far.
                amsgrad: bool;
            }
        }
    )*};
}

adams! {
    /// Adam. Its weight decay, none by default, is an L2 penalty that is added to the gradient.
    Adam: 0.0 false;
    /// Adam with decoupled weight decay, which shrinks the weights directly. The default is 0.01.
    AdamW: 0.01 true;
}

impl Algorithm for AdamOptions {
    fn kind(&self) -> &'static str {
        if self.is_decoupled { "AdamW" } else { "Adam" }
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
        let (beta1, beta2) = self.betas;
        let (gradient, weights) = match step.decay {
            Some(decay) if self.is_decoupled => (gradient, weights * (1.0 - step.rate * decay)),
            _ => (step.with_l2_penalty(gradient, &weights), weights),
        };
        // The slots are the first moment, the second moment, and for AMSGrad its maximum.
        slots[0] = &slots[0] + (&gradient - &slots[0]) * (1.0 - beta1);
        slots[1] = &slots[1] * beta2 + gradient.square() * (1.0 - beta2);
        if self.amsgrad {
            slots[2] = slots[2].maximum(&slots[1])?;
        }
        let bias_correction = |beta: f64| 1.0 - libm::pow(beta, step.number as f64);
        let denominator = slots[slots.len() - 1].sqrt() * bias_correction(beta2).sqrt().recip() + self.eps;
        Ok(weights - &slots[0] / denominator * (step.rate / bias_correction(beta1)))
    }
}
