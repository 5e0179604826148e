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
pub use clip::clip_grad_norm;
pub use groups::ParamGroup;
pub use rms_prop::RmsProp;
pub use scaler::GradScaler;
pub use schedule::Schedule;
pub use sgd::Sgd;

use crate::{Parameters, Result, Tensor};

/// Updates one structure of parameters, and keeps a state for each by its name.
pub trait Optimizer {
    /// Updates each trained parameter in place, with one launch once its state exists. It does not wait for the device.
    ///
    /// For an f16 or bf16 parameter it updates a master copy in f32, and rounds that. Gradients may have any float dtype.
    /// A parameter that the loss did not use is left alone, and so is its state, as in PyTorch.
    ///
    /// The state belongs to one model, so it is an error to step two with one optimiser.
    ///
    /// It allocates and builds what it needs before its first write. So after an error, the parameters and the optimiser
    /// are as they were, and the step can be repeated.
    fn step<P: Parameters>(&mut self, parameters: &mut P, gradients: &P) -> Result<()>;

    /// All that changes as it trains, with the learning rate and the options. Drop it before the next step, which
    /// would copy it.
    fn state(&self) -> BTreeMap<String, Tensor>;

    /// Goes on from the [`state`](Self::state) of an optimiser of the same kind and options; any other is an error.
    /// To change an option, load the state first. Its tensors may be on any device. After an error, nothing has changed.
    fn load_state(&mut self, state: BTreeMap<String, Tensor>) -> Result<()>;

    /// The rate of the next step. That of a [`ParamGroup`] is a multiple of it.
    fn learning_rate(&self) -> f64;

    /// Changes the rate, which compiles nothing.
    fn set_learning_rate(&mut self, rate: f64);
}

/// Builder methods that set one option of `self.method`.
macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.method.$name = $name;
            self
        }
    )*};
}
use options;

/// All that is alike in a struct that has a `method` and a `progress`.
macro_rules! optimizer {
    ($name:ident) => {
        impl $name {
            /// How strongly weights are drawn towards zero.
            pub fn weight_decay(mut self, decay: f64) -> Self {
                self.progress.groups_mut().weight_decay = decay;
                self
            }

            /// Decays only the parameters for whose name and value this is true. `|_, tensor| tensor.ndim() > 1` spares
            /// biases and norms.
            pub fn decay_if(mut self, decays: impl Fn(&str, &$crate::Tensor) -> bool + Send + Sync + 'static) -> Self {
                self.progress.groups_mut().decayed = Some($crate::optim::groups::Choice(std::sync::Arc::new(decays)));
                self
            }

            /// Gives some parameters a learning rate or a weight decay of their own.
            pub fn group(mut self, group: $crate::optim::ParamGroup) -> Self {
                self.progress.groups_mut().groups.push(group);
                self
            }
        }

        impl $crate::optim::Optimizer for $name {
            fn step<P: $crate::Parameters>(&mut self, parameters: &mut P, gradients: &P) -> $crate::Result<()> {
                use $crate::parameters::{listed, listed_mut};
                self.progress.step(&self.method, listed_mut(parameters), &listed(gradients))
            }

            fn state(&self) -> std::collections::BTreeMap<String, $crate::Tensor> {
                self.progress.saved(&self.method)
            }

            fn load_state(&mut self, state: std::collections::BTreeMap<String, $crate::Tensor>) -> $crate::Result<()> {
                self.progress.load(&self.method, state)
            }

            fn learning_rate(&self) -> f64 {
                self.progress.rate
            }

            fn set_learning_rate(&mut self, rate: f64) {
                self.progress.rate = rate;
            }
        }
    };
}
use optimizer;
