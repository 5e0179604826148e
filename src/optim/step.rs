//! The step that every optimiser takes, around its own arithmetic.

use std::collections::{BTreeMap, BTreeSet};

use super::groups::{Groups, Settings};
use super::method::{Method, Step, check_option};
use crate::error::{Result, bail, quote};
use crate::parameters::{Listed, check_alike, check_distinct, spell};
use crate::primitives::{Lineage, Role};
use crate::{DType, Device, Tensor};

const OP: &str = "step";

/// What an optimiser keeps for one parameter.
#[derive(Debug, Clone, Default)]
pub(super) struct State {
    pub steps: u64,
    pub slots: Vec<Tensor>,
    /// For f16 and bf16: the weights in f32.
    pub master: Option<Tensor>,
    /// Those of the last step, unless an option has been set since.
    pub settings: Option<Settings>,
    /// Whether it was loaded, and has had no step since.
    pub is_loaded: bool,
    pub lineage: Lineage,
}

#[derive(Debug, Clone)]
pub(super) struct Progress {
    pub rate: f64,
    groups: Groups,
    pub states: BTreeMap<String, State>,
    /// The dtypes of a parameter and its gradient, and their device, whose kernel has run.
    proven: Vec<(DType, DType, Device)>,
}

/// A parameter that takes part in a step.
struct Stepped<'a> {
    name: String,
    parameter: &'a mut Tensor,
    gradient: &'a Tensor,
    settings: Settings,
    step: Step,
}

impl Progress {
    pub fn new(rate: f64, weight_decay: f64) -> Progress {
        let groups = Groups { weight_decay, decayed: None, groups: Vec::new() };
        Progress { rate, groups, states: BTreeMap::new(), proven: Vec::new() }
    }

    pub fn weight_decay(&self) -> f64 {
        self.groups.weight_decay
    }

    /// For a change that the caller means, so a loaded state no longer holds the groups to its own.
    pub fn groups_mut(&mut self) -> &mut Groups {
        self.states.values_mut().for_each(|state| state.settings = None);
        &mut self.groups
    }

    pub fn step(
        &mut self,
        method: &dyn Method,
        parameters: Vec<Listed<&mut Tensor>>,
        gradients: &[Listed<&Tensor>],
    ) -> Result<()> {
        self.check(method, &parameters, gradients)?;
        let pairs = parameters.into_iter().zip(gradients);
        let mut stepped: Vec<_> = pairs
            .filter(|(own, gradient)| own.is_trained() && !gradient.tensor.marks.role.is_unused())
            .map(|(own, gradient)| self.stepped(own, gradient.tensor))
            .collect();

        // First all that can fail, which changes no value. The first parameter of each kind is updated aside, which
        // builds the kernel for the others.
        let slots = method.slots().len();
        let mut fresh = BTreeMap::new();
        let mut aside = BTreeMap::new();
        let mut proven = self.proven.clone();
        for Stepped { name, parameter, gradient, step, .. } in &mut stepped {
            gradient.eval_unless_light()?;
            let state = self.states.get_mut(name).unwrap_or_else(|| fresh.entry(name.clone()).or_default());
            state.prepare(parameter, slots)?;
            let kind = (parameter.dtype(), gradient.dtype(), parameter.device().clone());
            if !proven.contains(&kind) {
                let (weights, state) = state.updated(method, *step, parameter, gradient)?;
                state.eval_with(&weights)?;
                aside.insert(name.clone(), (weights, state));
                proven.push(kind);
            }
        }
        self.states.append(&mut fresh);
        self.proven = proven;

        for Stepped { name, parameter, gradient, settings, step } in stepped {
            let state = self.states.get_mut(&name).expect("every state was prepared");
            let (weights, updated) =
                aside.remove(&name).map_or_else(|| state.updated(method, step, parameter, gradient), Ok)?;
            // With the old handles gone, the kernel takes their buffers.
            parameter.set_values(weights);
            *state = State { settings: Some(settings), lineage: std::mem::take(&mut state.lineage), ..updated };
            state.lineage.note_step(parameter);
            if let Err(error) = state.eval_with(parameter) {
                log::warn!("the update of {} stays pending, and the next read tries again: {error}", quote(&name));
            }
        }
        Ok(())
    }

    fn stepped<'a>(&self, Listed { name, tensor, .. }: Listed<&'a mut Tensor>, gradient: &'a Tensor) -> Stepped<'a> {
        let settings = self.groups.settings_of(&name, tensor);
        let step = Step {
            number: self.states.get(&name).map_or(0, |state| state.steps).saturating_add(1),
            rate: self.rate * settings.lr_scale,
            decay: self.groups.has_decay().then_some(settings.weight_decay),
        };
        Stepped { name, parameter: tensor, gradient, settings, step }
    }

    fn check(&self, method: &dyn Method, own: &[Listed<&mut Tensor>], gradients: &[Listed<&Tensor>]) -> Result<()> {
        check_option("the learning rate", self.rate, f64::INFINITY)?;
        self.groups.check(own)?;
        method.check()?;
        if self.states.values().any(|state| state.slots.len() != method.slots().len()) {
            bail!(
                InvalidArgument,
                OP,
                "an option that needs state has changed since the first step; make a new optimiser"
            );
        }
        check_distinct(OP, own)?;
        check_alike(OP, "the gradient", own, gradients)?;
        let names: BTreeSet<_> = own.iter().map(|entry| &entry.name).collect();
        let strays = spell(self.states.keys().filter(|name| !names.contains(name)).map(|name| quote(name)));
        if !strays.is_empty() {
            bail!(
                InvalidArgument,
                OP,
                "the optimiser has another model's state, for {strays}; give each model its own"
            );
        }
        for (Listed { name, tensor, .. }, gradient) in own.iter().zip(gradients).filter(|(own, _)| own.is_trained()) {
            tensor.same_device(OP, gradient.tensor)?;
            if !gradient.tensor.dtype().is_float() {
                bail!(DType, OP, "the gradient {} is {}, not a float", quote(name), gradient.tensor.dtype());
            }
            if gradient.tensor.marks.role == Role::Frozen {
                bail!(
                    InvalidArgument,
                    OP,
                    "the gradient {} is frozen, but its parameter is not; it was made from the model before freeze_if",
                    quote(name)
                );
            }
            let mut kept = self.states.get(name).into_iter().flat_map(State::tensors);
            if let Some(other) = kept.find(|kept| kept.shape() != tensor.shape()) {
                let name = quote(name);
                let shape = tensor.shape();
                let other = other.shape();
                bail!(Shape, OP, "the parameter {name} is {shape:?}, but the optimiser's state for it is {other:?}");
            }
        }
        own.iter().filter(|entry| entry.is_trained()).try_for_each(|entry| self.check_state(&entry.name, entry.tensor))
    }

    /// Refuses a state that was made for another model, or with other settings.
    fn check_state(&self, name: &str, parameter: &Tensor) -> Result<()> {
        let Some(state) = self.states.get(name) else { return Ok(()) };
        if state.tensors().next().is_some() && state.lineage.is_another_model_s(parameter) {
            bail!(
                InvalidArgument,
                OP,
                "the optimiser has another model's state, for {}; give each model its own, or step both as one tuple. \
                 To replace a model's values, use load_state_dict",
                quote(name)
            );
        }
        let Some(saved) = state.settings.filter(|_| state.is_loaded) else { return Ok(()) };
        let own = self.groups.settings_of(name, parameter);
        if own != saved {
            bail!(
                InvalidArgument,
                OP,
                "the loaded state trained {} with lr_scale {} and weight_decay {}, but this optimiser gives it {} and {}; \
                 use the same groups and decay_if, or set yours after loading",
                quote(name),
                saved.lr_scale,
                saved.weight_decay,
                own.lr_scale,
                own.weight_decay
            );
        }
        Ok(())
    }
}

impl State {
    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.slots.iter().chain(&self.master)
    }

    /// Gives the parameter and each tensor of its state a buffer of its own, on one device. The values stay.
    fn prepare(&mut self, parameter: &mut Tensor, slots: usize) -> Result<()> {
        let wide = parameter.dtype().computed_in();
        let device = parameter.device().clone();
        self.slots.resize_with(slots, || Tensor::zeros_unchecked(parameter.shape(), wide, &device));
        if wide != parameter.dtype() && self.master.is_none() {
            self.master = Some(parameter.widened().dense()?);
        }
        for tensor in self.slots.iter_mut().chain(&mut self.master) {
            if tensor.device() != &device || tensor.dtype() != wide {
                *tensor = tensor
                    .cast(if device.supports(tensor.dtype()) { tensor.dtype() } else { wide })
                    .to_device(&device)?
                    .cast(wide);
            }
            tensor.make_unique()?;
        }
        parameter.make_unique()
    }

    fn updated(
        &self,
        method: &dyn Method,
        step: Step,
        parameter: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Tensor, State)> {
        let dtype = parameter.dtype();
        let wide = parameter.widened();
        let master = self.master.as_ref().filter(|_| dtype != wide.dtype());
        let weights = match master {
            // Where the caller has changed the parameter since the last step, that counts.
            Some(master) => master.cast(dtype).eq(parameter)?.where_cond(master, wide)?,
            None => wide,
        };
        let gradient = gradient.cast(weights.dtype());
        let mut slots = self.slots.clone();
        let weights = method.update(step, weights, gradient, &mut slots)?;
        let master = master.map(|_| weights.clone());
        Ok((weights.cast(dtype), State { steps: step.number, slots, master, ..State::default() }))
    }

    fn eval_with(&self, parameter: &Tensor) -> Result<()> {
        crate::eval(self.tensors().chain([parameter]))
    }
}
