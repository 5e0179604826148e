//! Optimisers with PyTorch's arithmetic and defaults, schedules, clipping and loss scaling.
//!
//! ```
//! use cltensor::optim::{Adam, Optimizer};
//! use cltensor::{DType, Device, Tensor, value_and_grad};
//!
//! let mut x = Tensor::zeros([2], DType::F32, &Device::cpu())?;
//! let mut optimizer = Adam::new(0.1);
//! for _ in 0..300 {
//!     let (_loss, gradient) = value_and_grad(&x, |x| (x - 3.0).square().sum(..))?;
//!     optimizer.step(&mut x, &gradient)?;
//! }
//! assert!(x.allclose(&(x.ones_like() * 3.0), 1e-3, 0.0)?);
//! # Ok::<(), cltensor::Error>(())
//! ```

mod adam;
mod clip;
mod groups;
mod method;
mod rms_prop;
mod saved;
mod scaler;
mod schedule;
mod sgd;
mod step;

use std::collections::BTreeMap;

pub use adam::{Adam, AdamW};
pub use clip::{clip_grad_norm, clip_grad_value};
pub use groups::ParamGroup;
pub use rms_prop::RmsProp;
pub use scaler::GradScaler;
pub use schedule::Schedule;
pub use sgd::Sgd;

use crate::{Parameters, Result, Tensor};

/// Updates one structure of parameters, and keeps a state for each by its name.
pub trait Optimizer {
    /// Updates each trained parameter in place. A large one takes a launch, and small ones share launches. It does not
    /// wait for the device.
    ///
    /// An f16 or bf16 parameter has a master copy in f32, which is updated and then rounded. Gradients may have any
    /// float dtype. As in PyTorch, a parameter that the loss did not use is left alone, and so is its state.
    ///
    /// The state belongs to one model, so it is an error to step two models with one optimiser.
    ///
    /// A step allocates and compiles all that it needs before its first write. So an error leaves the parameters and
    /// the optimiser unchanged, and the step can be repeated.
    #[doc(alias = "zero_grad")]
    fn step<P: Parameters>(&mut self, parameters: &mut P, gradients: &P) -> Result<()>;

    /// The optimiser's state, learning rate and options, as named tensors: PyTorch's `state_dict`. Drop the result
    /// before the next step, which would otherwise have to copy the state.
    #[doc(alias = "state_dict")]
    fn state(&self) -> BTreeMap<String, Tensor>;

    /// Restores a [`state`](Self::state), whose tensors may be on any device. It must come from an optimiser of the
    /// same kind and options; to change an option, do so after loading. An error leaves the optimiser unchanged.
    #[doc(alias = "load_state_dict")]
    fn load_state(&mut self, state: BTreeMap<String, Tensor>) -> Result<()>;

    /// The learning rate of the next step. The rate of a [`ParamGroup`] is a multiple of it.
    #[doc(alias = "lr")]
    fn learning_rate(&self) -> f64;

    /// Changes the learning rate. It is a kernel argument, so this compiles nothing.
    fn set_learning_rate(&mut self, rate: f64);
}

/// Builder methods that set one option of `self.method`.
macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.algorithm.$name = $name;
            self
        }
    )*};
}
use options;

/// Implements `Optimizer` and the shared options, for a struct with the fields `algorithm` and `core`.
macro_rules! optimizer {
    ($name:ident) => {
        impl $name {
            /// The weight decay. `AdamW` shrinks the weights by it directly. The other optimisers add it to the
            /// gradient, as an L2 penalty.
            pub fn weight_decay(mut self, decay: f64) -> Self {
                self.core.groups_mut().weight_decay = decay;
                self
            }

            /// Applies weight decay only to the parameters for whose name and value `decays` is true. For example, `|_,
            /// tensor| tensor.ndim() > 1` spares biases and norms.
            pub fn decay_if(mut self, decays: impl Fn(&str, &$crate::Tensor) -> bool + Send + Sync + 'static) -> Self {
                self.core.groups_mut().decayed = Some($crate::optim::groups::Predicate(std::sync::Arc::new(decays)));
                self
            }

            /// Gives some parameters a learning rate or a weight decay of their own.
            pub fn group(mut self, group: $crate::optim::ParamGroup) -> Self {
                self.core.groups_mut().groups.push(group);
                self
            }
        }

        impl $crate::optim::Optimizer for $name {
            fn step<P: $crate::Parameters>(&mut self, parameters: &mut P, gradients: &P) -> $crate::Result<()> {
                use $crate::parameters::{listed, listed_mut};
                self.core.step(&self.algorithm, listed_mut(parameters), &listed(gradients))
            }

            fn state(&self) -> std::collections::BTreeMap<String, $crate::Tensor> {
                self.core.saved(&self.algorithm)
            }

            fn load_state(&mut self, state: std::collections::BTreeMap<String, $crate::Tensor>) -> $crate::Result<()> {
                self.core.load(&self.algorithm, state)
            }

            fn learning_rate(&self) -> f64 {
                self.core.rate
            }

            fn set_learning_rate(&mut self, rate: f64) {
                self.core.rate = rate;
            }
        }
    };
}
use optimizer;
