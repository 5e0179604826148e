//! Which learning rate and weight decay each parameter gets.

use std::fmt;
use std::sync::Arc;

use super::method::check_option;
use crate::Tensor;
use crate::error::{Result, bail};
use crate::parameters::Listed;

/// Selects parameters by their names and values.
#[derive(Clone)]
pub(super) struct Predicate(pub Arc<Test>);

type Test = dyn Fn(&str, &Tensor) -> bool + Send + Sync;

impl fmt::Debug for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("some")
    }
}

/// Parameters with a learning rate or a weight decay of their own: one of PyTorch's `param_groups`.
///
/// The rate is a multiple of the optimiser's, so one schedule drives every group.
///
/// ```
/// use cltensor::optim::{Optimizer, ParamGroup, Sgd};
/// use cltensor::{Device, Rng, nn, value_and_grad};
///
/// let mut layer = nn::Linear::new(1, 1, &mut Rng::new(1), &Device::cpu())?;
/// layer.weight = layer.weight.zeros_like();
/// layer.bias = layer.bias.map(|bias| bias.zeros_like());
/// let mut optimizer = Sgd::new(1.0).group(ParamGroup::new(|name, _tensor| name == "bias").lr_scale(0.25));
/// let (_, gradients) = value_and_grad(&layer, |layer| layer.forward(&layer.weight.ones_like()))?;
/// optimizer.step(&mut layer, &gradients)?;
/// assert_eq!((layer.weight.item::<f32>()?, layer.bias.unwrap().item::<f32>()?), (-1.0, -0.25));
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias = "param_groups")]
#[derive(Debug, Clone)]
#[must_use]
pub struct ParamGroup {
    members: Predicate,
    lr_scale: f64,
    weight_decay: Option<f64>,
}

impl ParamGroup {
    /// A group of the parameters for whose name and value `members` is true. A parameter belongs to the first group
    /// that takes it.
    pub fn new(members: impl Fn(&str, &Tensor) -> bool + Send + Sync + 'static) -> ParamGroup {
        ParamGroup { members: Predicate(Arc::new(members)), lr_scale: 1.0, weight_decay: None }
    }

    /// What the optimiser's learning rate is multiplied by. The default is 1.
    pub fn lr_scale(self, lr_scale: f64) -> ParamGroup {
        ParamGroup { lr_scale, ..self }
    }

    /// The group's weight decay. It overrides the optimiser's, and `decay_if`.
    pub fn weight_decay(self, decay: f64) -> ParamGroup {
        ParamGroup { weight_decay: Some(decay), ..self }
    }
}

/// The hyperparameters of one parameter.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Settings {
    pub lr_scale: f64,
    pub weight_decay: f64,
}

/// The options that may differ between parameters.
#[derive(Debug, Clone)]
pub(super) struct Groups {
    pub weight_decay: f64,
    /// `None` stands for all parameters.
    pub decayed: Option<Predicate>,
    pub groups: Vec<ParamGroup>,
}

impl Groups {
    fn group_of(&self, name: &str, parameter: &Tensor) -> Option<usize> {
        self.groups.iter().position(|group| group.members.0(name, parameter))
    }

    pub fn settings_of(&self, name: &str, parameter: &Tensor) -> Settings {
        let group = self.group_of(name, parameter).map(|number| &self.groups[number]);
        let is_spared = self.decayed.as_ref().is_some_and(|decayed| !decayed.0(name, parameter));
        let usual_decay = if is_spared { 0.0 } else { self.weight_decay };
        Settings {
            lr_scale: group.map_or(1.0, |group| group.lr_scale),
            weight_decay: group.and_then(|group| group.weight_decay).unwrap_or(usual_decay),
        }
    }

    fn decays(&self) -> impl Iterator<Item = f64> {
        self.groups.iter().filter_map(|group| group.weight_decay).chain([self.weight_decay])
    }

    pub fn has_decay(&self) -> bool {
        self.decays().any(|decay| decay != 0.0)
    }

    /// A group with no member is refused, since a misspelt name would otherwise train at the wrong rate.
    pub fn check(&self, parameters: &[Listed<&mut Tensor>]) -> Result<()> {
        self.decays().try_for_each(|decay| check_option("weight_decay", decay, f64::INFINITY))?;
        for (number, group) in self.groups.iter().enumerate() {
            check_option("lr_scale", group.lr_scale, f64::INFINITY)?;
            let mut trainable = parameters.iter().filter(|entry| entry.is_trainable);
            if !trainable.any(|entry| self.group_of(&entry.name, entry.tensor) == Some(number)) {
                bail!(
                    InvalidArgument,
                    "step",
                    "group {number} has no parameter: its test picks none, or only those of an earlier group; \
                     state_dict shows the names"
                );
            }
        }
        Ok(())
    }
}
