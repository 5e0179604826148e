//! The step that every optimiser takes, around its own arithmetic.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use crate::error::{Result, bail, quote};
use crate::parameters::{Listed, check_alike, check_distinct, spell};
use crate::{DType, Device, Tensor};

const OP: &str = "step";

/// An optimiser's arithmetic.
pub(super) trait Method {
    /// PyTorch's names for the tensors that it keeps for each parameter. They start as zeros.
    fn slots(&self) -> Vec<&'static str>;

    fn check(&self) -> Result<()>;

    /// Gives the new weights, and replaces the slots, all pending. Every tensor is f32, or every one f64.
    fn update(&self, step: Step, weights: Tensor, gradient: Tensor, slots: &mut [Tensor]) -> Result<Tensor>;
}

#[derive(Clone, Copy)]
pub(super) struct Step {
    /// From 1.
    pub number: u64,
    pub rate: f64,
    /// Zero for a parameter that is spared, so that it runs the same kernel as the others.
    pub decay: Option<f64>,
}

impl Step {
    /// A gradient with the decay added to it.
    pub fn penalised(self, gradient: Tensor, weights: &Tensor) -> Tensor {
        self.decay.iter().fold(gradient, |gradient, &decay| gradient + weights * decay)
    }
}

/// Refuses an option outside `0..below`.
pub(super) fn check_option(name: &str, value: f64, below: f64) -> Result<()> {
    if !(0.0..below).contains(&value) {
        bail!(InvalidArgument, OP, "{name} must be at least 0 and below {below}, not {value}");
    }
    Ok(())
}

#[derive(Debug, Clone, Default)]
pub(super) struct State {
    pub steps: u64,
    pub slots: Vec<Tensor>,
    /// For f16 and bf16: the weights in f32.
    pub master: Option<Tensor>,
}

/// Picks parameters by their names and values. With no test, it picks all.
#[derive(Clone, Default)]
pub(super) struct Choice(pub Option<Arc<Test>>);

type Test = dyn Fn(&str, &Tensor) -> bool + Send + Sync;

impl Choice {
    fn picks(&self, name: &str, tensor: &Tensor) -> bool {
        self.0.as_ref().is_none_or(|test| test(name, tensor))
    }
}

impl fmt::Debug for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "some" } else { "all" })
    }
}

#[derive(Debug, Clone)]
pub(super) struct Progress {
    pub rate: f64,
    pub decay: f64,
    pub decays: Choice,
    pub updates: Choice,
    pub states: BTreeMap<String, State>,
    /// The dtypes of a parameter and its gradient, and their device, whose kernel has run.
    proven: Vec<(DType, DType, Device)>,
}

impl Progress {
    pub fn new(rate: f64, decay: f64) -> Progress {
        let (decays, updates) = Default::default();
        Progress { rate, decay, decays, updates, states: BTreeMap::new(), proven: Vec::new() }
    }

    pub fn step(
        &mut self,
        method: &dyn Method,
        parameters: Vec<Listed<&mut Tensor>>,
        gradients: &[Listed<&Tensor>],
    ) -> Result<()> {
        self.check(method, &parameters, gradients)?;
        let mut pairs: Vec<_> = parameters.into_iter().zip(gradients).collect();
        pairs.retain(|(own, _)| own.is_trained && self.updates.picks(&own.name, own.tensor));
        let decays = Vec::from_iter(pairs.iter().map(|(own, _)| self.decay_of(&own.name, own.tensor)));

        // First all that can fail, which changes no value. The first parameter of each kind is updated aside, which
        // builds the kernel for the others.
        let (slots, mut fresh, mut aside) = (method.slots().len(), BTreeMap::new(), BTreeMap::new());
        let mut proven = self.proven.clone();
        for ((Listed { name, tensor, .. }, gradient), &decay) in pairs.iter_mut().zip(&decays) {
            gradient.tensor.eval_unless_light()?;
            let step = self.step_of(name, decay);
            let state = self.states.get_mut(name).unwrap_or_else(|| fresh.entry(name.clone()).or_default());
            state.prepare(tensor, slots)?;
            let kind = (tensor.dtype(), gradient.tensor.dtype(), tensor.device().clone());
            if !proven.contains(&kind) {
                let updated = state.updated(method, step, tensor, gradient.tensor)?;
                updated.1.eval_with(&updated.0)?;
                aside.insert(name.clone(), updated);
                proven.push(kind);
            }
        }
        self.states.append(&mut fresh);
        self.proven = proven;

        for ((Listed { name, tensor, .. }, gradient), decay) in pairs.into_iter().zip(decays) {
            let step = self.step_of(&name, decay);
            let state = self.states.get_mut(&name).expect("every state was prepared");
            let updated = aside.remove(&name).map_or_else(|| state.updated(method, step, tensor, gradient.tensor), Ok);
            // With the old handles gone, the kernel takes their buffers.
            (*tensor, *state) = updated?;
            if let Err(error) = state.eval_with(tensor) {
                log::warn!("the update of {} stays pending, and the next read tries again: {error}", quote(&name));
            }
        }
        Ok(())
    }

    fn decay_of(&self, name: &str, parameter: &Tensor) -> Option<f64> {
        (self.decay != 0.0).then(|| if self.decays.picks(name, parameter) { self.decay } else { 0.0 })
    }

    fn step_of(&self, name: &str, decay: Option<f64>) -> Step {
        Step { number: self.states.get(name).map_or(0, |state| state.steps).saturating_add(1), rate: self.rate, decay }
    }

    fn check(&self, method: &dyn Method, own: &[Listed<&mut Tensor>], gradients: &[Listed<&Tensor>]) -> Result<()> {
        check_option("the learning rate", self.rate, f64::INFINITY)?;
        check_option("weight_decay", self.decay, f64::INFINITY)?;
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
        for (Listed { name, tensor, .. }, gradient) in own.iter().zip(gradients).filter(|(own, _)| own.is_trained) {
            tensor.same_device(OP, gradient.tensor)?;
            if !gradient.tensor.dtype().is_float() {
                bail!(DType, OP, "the gradient {} is {}, not a float", quote(name), gradient.tensor.dtype());
            }
            let mut kept = self.states.get(name).into_iter().flat_map(State::tensors);
            if let Some(other) = kept.find(|kept| kept.shape() != tensor.shape()) {
                let (name, shape, other) = (quote(name), tensor.shape(), other.shape());
                bail!(Shape, OP, "the parameter {name} is {shape:?}, but the optimiser's state for it is {other:?}");
            }
        }
        let names: BTreeSet<_> = own.iter().map(|entry| &entry.name).collect();
        let strays = spell(self.states.keys().filter(|name| !names.contains(name)).map(|name| quote(name)));
        if !strays.is_empty() {
            bail!(
                InvalidArgument,
                OP,
                "the optimiser has another model's state, for {strays}; give each model its own"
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
        let (wide, device) = (parameter.dtype().computed_in(), parameter.device().clone());
        self.slots.resize_with(slots, || Tensor::constant(parameter.shape(), 0.into(), wide, &device));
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
        let (dtype, wide) = (parameter.dtype(), parameter.widened());
        let master = self.master.as_ref().filter(|_| dtype != wide.dtype());
        let weights = match master {
            // Where the caller has changed the parameter since the last step, that counts.
            Some(master) => master.cast(dtype).eq(parameter)?.where_cond(master, wide)?,
            None => wide,
        };
        let (gradient, mut slots) = (gradient.cast(weights.dtype()), self.slots.clone());
        let weights = method.update(step, weights, gradient, &mut slots)?;
        Ok((weights.cast(dtype), State { steps: step.number, slots, master: master.map(|_| weights.clone()) }))
    }

    fn eval_with(&self, parameter: &Tensor) -> Result<()> {
        crate::eval(self.tensors().chain([parameter]))
    }
}
