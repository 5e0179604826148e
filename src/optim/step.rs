//! The part of a step that all optimisers share: checks, master weights, and updating in place without failing half
//! way.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::smallvec;

use super::groups::{Groups, Settings};
use super::method::{Algorithm, Step, check_option};
use crate::error::{Result, bail, quote};
use crate::parameters::{Listed, check_distinct, check_same_structure, join_names};
use crate::primitives::{Lineage, Role, eval_each};
use crate::{DType, Device, Tensor};

const OP: &str = "step";

/// What an optimiser keeps for one parameter.
#[derive(Debug, Clone, Default)]
pub(super) struct ParameterState {
    pub steps: u64,
    pub slots: Vec<Tensor>,
    /// For f16 and bf16: the master weights, in f32.
    pub master: Option<Tensor>,
    /// The hyperparameters of the last step. `None` if an option has been set since.
    pub settings: Option<Settings>,
    /// Whether it was loaded, and has had no step since.
    pub is_loaded: bool,
    pub lineage: Lineage,
}

/// All of an optimiser but its `Algorithm`.
#[derive(Debug, Clone)]
pub(super) struct OptimizerCore {
    pub rate: f64,
    groups: Groups,
    pub states: BTreeMap<String, ParameterState>,
    /// The kinds of update whose kernel has run: the parameter's dtype, the gradient's dtype, and their device.
    compiled: Vec<(DType, DType, Device)>,
}

/// A parameter that takes part in a step.
struct Update<'a> {
    name: String,
    parameter: &'a mut Tensor,
    gradient: &'a Tensor,
    settings: Settings,
    step: Step,
}

impl OptimizerCore {
    pub fn new(rate: f64, weight_decay: f64) -> OptimizerCore {
        let groups = Groups { weight_decay, decayed: None, groups: Vec::new() };
        OptimizerCore { rate, groups, states: BTreeMap::new(), compiled: Vec::new() }
    }

    pub fn weight_decay(&self) -> f64 {
        self.groups.weight_decay
    }

    /// The groups, for a deliberate change. After it, they need no longer match those of a loaded state.
    pub fn groups_mut(&mut self) -> &mut Groups {
        self.states.values_mut().for_each(|state| state.settings = None);
        &mut self.groups
    }

    pub fn step(
        &mut self,
        algorithm: &dyn Algorithm,
        parameters: Vec<Listed<&mut Tensor>>,
        gradients: &[Listed<&Tensor>],
    ) -> Result<()> {
        self.check(algorithm, &parameters, gradients)?;
        let pairs = parameters.into_iter().zip(gradients);
        let mut updates: Vec<_> = pairs
            .filter(|(own, gradient)| own.is_trained() && !gradient.tensor.marks.role.is_unused())
            .map(|(own, gradient)| self.update_of(own, gradient.tensor))
            .collect();

        // Phase 1 does all that can fail, and changes no value. It allocates the states. The first update of each kind
        // is computed into new buffers, which compiles the kernel for the others.
        let slots = algorithm.slots().len();
        let mut new_states = BTreeMap::new();
        let mut updated_early = BTreeMap::new();
        let mut compiled = self.compiled.clone();
        for Update { name, parameter, .. } in &updates {
            let state = self.states.get_mut(name).unwrap_or_else(|| new_states.entry(name.clone()).or_default());
            state.add_missing(parameter, slots);
        }
        let heavy_gradients = updates.iter().map(|update| update.gradient).filter(|gradient| !gradient.is_light());
        let pending = heavy_gradients.chain(new_states.values().flat_map(ParameterState::tensors));
        eval_each(pending.map(|tensor| smallvec![tensor]).collect())?;
        for Update { name, parameter, gradient, step, .. } in &mut updates {
            let state = self.states.get_mut(name).or_else(|| new_states.get_mut(name)).expect("each has a state");
            state.prepare(parameter)?;
            let kind = (parameter.dtype(), gradient.dtype(), parameter.device().clone());
            if !compiled.contains(&kind) {
                let (weights, state) = state.updated(algorithm, *step, parameter, gradient)?;
                state.eval_with(&weights)?;
                updated_early.insert(name.clone(), (weights, state));
                compiled.push(kind);
            }
        }
        self.states.append(&mut new_states);
        self.compiled = compiled;

        // Phase 2 updates in place. Small parameters share launches, or run that kernel if they cannot.
        for Update { name, parameter, gradient, settings, step } in &mut updates {
            let state = self.states.get_mut(name).expect("every state was prepared");
            let (weights, updated) =
                updated_early.remove(name).map_or_else(|| state.updated(algorithm, *step, parameter, gradient), Ok)?;
            // With the old handles gone, the kernel takes their buffers.
            parameter.set_values(weights);
            *state =
                ParameterState { settings: Some(*settings), lineage: std::mem::take(&mut state.lineage), ..updated };
            state.lineage.note_step(parameter);
        }
        let outputs = updates.iter().map(|update| self.states[&update.name].tensors().chain([&*update.parameter]));
        if let Err(error) = eval_each(outputs.map(Iterator::collect).collect()) {
            log::warn!("some updates of a step stay pending, and the next read tries again: {error}");
        }
        Ok(())
    }

    fn update_of<'a>(&self, Listed { name, tensor, .. }: Listed<&'a mut Tensor>, gradient: &'a Tensor) -> Update<'a> {
        let settings = self.groups.settings_of(&name, tensor);
        let step = Step {
            number: self.states.get(&name).map_or(0, |state| state.steps).saturating_add(1),
            rate: self.rate * settings.lr_scale,
            decay: self.groups.has_decay().then_some(settings.weight_decay),
        };
        Update { name, parameter: tensor, gradient, settings, step }
    }

    fn check(
        &self,
        algorithm: &dyn Algorithm,
        own: &[Listed<&mut Tensor>],
        gradients: &[Listed<&Tensor>],
    ) -> Result<()> {
        check_option("the learning rate", self.rate, f64::INFINITY)?;
        self.groups.check(own)?;
        algorithm.check()?;
        if self.states.values().any(|state| state.slots.len() != algorithm.slots().len()) {
            bail!(
                InvalidArgument,
                OP,
                "an option that needs state has changed since the first step; make a new optimiser"
            );
        }
        check_distinct(OP, own)?;
        check_same_structure(OP, "the gradient", own, gradients)?;
        let names: BTreeSet<_> = own.iter().map(|entry| &entry.name).collect();
        let strays = join_names(self.states.keys().filter(|name| !names.contains(name)).map(|name| quote(name)));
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
            let mut kept = self.states.get(name).into_iter().flat_map(ParameterState::tensors);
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
        if state.tensors().next().is_some() && state.lineage.belongs_to_another_model(parameter) {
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
                "the loaded state trained {} with lr_scale {} and weight_decay {}, \
                 but this optimiser gives it {} and {}; \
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

impl ParameterState {
    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.slots.iter().chain(&self.master)
    }

    /// Adds the slots and the master weights that it lacks, pending.
    fn add_missing(&mut self, parameter: &Tensor, slots: usize) {
        let wide = parameter.dtype().computed_in();
        self.slots.resize_with(slots, || Tensor::zeros_unchecked(parameter.shape(), wide, parameter.device()));
        if wide != parameter.dtype() && self.master.is_none() {
            self.master = Some(parameter.widened());
        }
    }

    /// Gives the parameter and each tensor of its state a buffer of its own, on one device. The values stay.
    fn prepare(&mut self, parameter: &mut Tensor) -> Result<()> {
        let wide = parameter.dtype().computed_in();
        let device = parameter.device().clone();
        for tensor in self.slots.iter_mut().chain(&mut self.master) {
            if tensor.device() != &device || tensor.dtype() != wide {
                let in_transit = if device.supports(tensor.dtype()) { tensor.dtype() } else { wide };
                *tensor = tensor.cast(in_transit).to_device(&device)?.cast(wide);
            }
            tensor.make_unique()?;
        }
        parameter.make_unique()
    }

    /// The new weights and the new state, pending.
    fn updated(
        &self,
        algorithm: &dyn Algorithm,
        step: Step,
        parameter: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Tensor, ParameterState)> {
        let dtype = parameter.dtype();
        let wide = parameter.widened();
        let master = self.master.as_ref().filter(|_| dtype != wide.dtype());
        let weights = match master {
            // An element that the caller has changed since the last step overrides its master weight.
            Some(master) => master.cast(dtype).eq(parameter)?.where_cond(master, wide)?,
            None => wide,
        };
        let gradient = gradient.cast(weights.dtype());
        let mut slots = self.slots.clone();
        let weights = algorithm.update(step, weights, gradient, &mut slots)?;
        let master = master.map(|_| weights.clone());
        Ok((weights.cast(dtype), ParameterState { steps: step.number, slots, master, ..ParameterState::default() }))
    }

    fn eval_with(&self, parameter: &Tensor) -> Result<()> {
        crate::eval(self.tensors().chain([parameter]))
    }
}
