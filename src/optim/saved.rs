//! An optimiser's state as named tensors. `docs/training.md` gives the format, which every later release reads.

use std::collections::BTreeMap;

use super::groups::Settings;
use super::method::Algorithm;
use super::step::{OptimizerCore, ParameterState};
use crate::error::{Result, bail, quote};
use crate::{DType, Device, Tensor};

const OP: &str = "load_state";
const VERSION: u64 = 2;
/// The first version that holds options.
pub(super) const WITH_OPTIONS: u64 = 2;
const RATE: &str = "learning_rate_bits";
const KIND: &str = "kind.";

/// A number as a tensor. Numbers are u64, which every device has, and a float is saved as the bits of an f64.
pub(super) fn word(value: u64) -> Tensor {
    Tensor::full_unchecked(&[], value.into(), DType::U64, &Device::cpu())
}

pub(super) fn take_word(state: &mut BTreeMap<String, Tensor>, name: &str) -> Result<u64> {
    match state.remove(name) {
        Some(word) if word.dtype() == DType::U64 && word.numel() == 1 => word.item(),
        _ => bail!(InvalidArgument, OP, "the state lacks {}, one u64; it is damaged, or of another kind", quote(name)),
    }
}

/// A state with only its version in it.
pub(super) fn versioned() -> BTreeMap<String, Tensor> {
    BTreeMap::from([("version".into(), word(VERSION))])
}

pub(super) fn take_version(state: &mut BTreeMap<String, Tensor>) -> Result<u64> {
    match take_word(state, "version")? {
        version @ 1..=VERSION => Ok(version),
        other => {
            bail!(
                Unsupported,
                OP,
                "the state has version {other}, and this release reads up to {VERSION}; upgrade cltensor"
            )
        }
    }
}

/// Refuses a state with entries that loading did not take.
pub(super) fn check_used_up(state: &BTreeMap<String, Tensor>) -> Result<()> {
    match state.keys().next() {
        Some(name) => {
            bail!(InvalidArgument, OP, "{} has no use here: the state is of another kind or options", quote(name))
        }
        None => Ok(()),
    }
}

/// Refuses an option that differs from the saved one.
pub(super) fn check_same<T: PartialEq + std::fmt::Display>(name: &str, saved: T, own: T) -> Result<()> {
    if saved != own {
        bail!(
            InvalidArgument,
            OP,
            "the state was saved with {name} {saved}, not {own}; load it with the saved options, \
             and change them afterwards"
        );
    }
    Ok(())
}

fn take_float(state: &mut BTreeMap<String, Tensor>, name: &str) -> Result<f64> {
    take_word(state, name).map(f64::from_bits)
}

impl OptimizerCore {
    /// Each option, with its key in a state.
    fn options(&self, algorithm: &dyn Algorithm) -> impl Iterator<Item = (&'static str, String, f64)> {
        let options = algorithm.options().into_iter().chain([("weight_decay", self.weight_decay())]);
        options.map(|(name, value)| (name, format!("options.{name}_bits"), value))
    }

    pub fn saved(&self, algorithm: &dyn Algorithm) -> BTreeMap<String, Tensor> {
        let mut saved = versioned();
        saved.insert(RATE.into(), word(self.rate.to_bits()));
        saved.insert(format!("{KIND}{}", algorithm.kind()), word(1));
        saved.extend(self.options(algorithm).map(|(_, key, value)| (key, word(value.to_bits()))));
        for (name, state) in &self.states {
            let mut parts = Vec::from_iter(algorithm.slots().into_iter().zip(state.slots.iter().cloned()));
            parts.push(("step", word(state.steps)));
            parts.extend(state.master.clone().map(|master| ("master", master)));
            if let Some(Settings { lr_scale, weight_decay }) = state.settings {
                parts.push(("lr_scale_bits", word(lr_scale.to_bits())));
                parts.push(("weight_decay_bits", word(weight_decay.to_bits())));
            }
            saved.extend(parts.into_iter().map(|(part, tensor)| (format!("state.{name}.{part}"), tensor)));
        }
        saved
    }

    pub fn load(&mut self, algorithm: &dyn Algorithm, mut saved: BTreeMap<String, Tensor>) -> Result<()> {
        if take_version(&mut saved)? >= WITH_OPTIONS {
            self.take_options(algorithm, &mut saved)?;
        }
        let rate = take_float(&mut saved, RATE)?;
        let names = saved.keys().filter_map(|key| key.strip_prefix("state.")?.strip_suffix(".step"));
        let mut states = BTreeMap::new();
        for name in Vec::from_iter(names.map(String::from)) {
            let state = take_state(algorithm, &name, &mut saved)?;
            states.insert(name, state);
        }
        check_used_up(&saved)?;
        self.rate = rate;
        self.states = states;
        Ok(())
    }

    fn take_options(&self, algorithm: &dyn Algorithm, saved: &mut BTreeMap<String, Tensor>) -> Result<()> {
        let kind = algorithm.kind();
        if saved.remove(&format!("{KIND}{kind}")).is_none() {
            let other = saved.keys().find_map(|key| key.strip_prefix(KIND)).map_or("no optimiser".into(), quote);
            bail!(InvalidArgument, OP, "the state is of another kind: it belongs to {other}, and this is {kind}");
        }
        self.options(algorithm).try_for_each(|(name, key, own)| check_same(name, take_float(saved, &key)?, own))
    }
}

/// The state of one parameter.
fn take_state(algorithm: &dyn Algorithm, name: &str, saved: &mut BTreeMap<String, Tensor>) -> Result<ParameterState> {
    let key = |part: &str| format!("state.{name}.{part}");
    let steps = take_word(saved, &key("step"))?;
    let mut settings = None;
    if saved.contains_key(&key("lr_scale_bits")) {
        let lr_scale = take_float(saved, &key("lr_scale_bits"))?;
        let weight_decay = take_float(saved, &key("weight_decay_bits"))?;
        settings = Some(Settings { lr_scale, weight_decay });
    }
    let has_master = saved.contains_key(&key("master"));
    let mut take_floats = |part: &str| match saved.remove(&key(part)) {
        Some(tensor) if tensor.dtype().is_float() => Ok(tensor),
        _ => {
            let key = quote(&key(part));
            bail!(InvalidArgument, OP, "the state lacks the floats {key}: it is of another kind or options")
        }
    };
    let slots = algorithm.slots().into_iter().map(&mut take_floats).collect::<Result<_>>()?;
    let master = has_master.then(|| take_floats("master")).transpose()?;
    Ok(ParameterState { steps, slots, master, settings, is_loaded: true, ..ParameterState::default() })
}
