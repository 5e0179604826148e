//! An optimiser's progress as named tensors. `docs/training.md` gives the format, which every later release reads.

use std::collections::BTreeMap;

use super::step::{Method, Progress, State};
use crate::error::{Result, bail, quote};
use crate::{DType, Device, Tensor};

const OP: &str = "load_state";
const VERSION: u64 = 1;
const RATE: &str = "learning_rate_bits";

/// Numbers are u64, which every device has. A float is kept as the bits of an f64.
pub(super) fn word(value: u64) -> Tensor {
    Tensor::constant(&[], value.into(), DType::U64, &Device::cpu())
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

pub(super) fn take_version(state: &mut BTreeMap<String, Tensor>) -> Result<()> {
    match take_word(state, "version")? {
        VERSION => Ok(()),
        other => {
            bail!(Unsupported, OP, "the state has version {other}, and this release reads {VERSION}; upgrade cltensor")
        }
    }
}

pub(super) fn check_used_up(state: &BTreeMap<String, Tensor>) -> Result<()> {
    match state.keys().next() {
        Some(name) => {
            bail!(InvalidArgument, OP, "{} has no use here: the state is of another kind or options", quote(name))
        }
        None => Ok(()),
    }
}

impl Progress {
    pub fn saved(&self, method: &dyn Method) -> BTreeMap<String, Tensor> {
        let (mut saved, slots) = (versioned(), method.slots());
        saved.insert(RATE.into(), word(self.rate.to_bits()));
        for (name, state) in &self.states {
            let steps = word(state.steps);
            let others = state.master.iter().map(|master| ("master", master)).chain([("step", &steps)]);
            for (slot, tensor) in slots.iter().copied().zip(&state.slots).chain(others) {
                saved.insert(format!("state.{name}.{slot}"), tensor.clone());
            }
        }
        saved
    }

    pub fn load(&mut self, method: &dyn Method, mut saved: BTreeMap<String, Tensor>) -> Result<()> {
        take_version(&mut saved)?;
        let rate = f64::from_bits(take_word(&mut saved, RATE)?);
        let names = saved.keys().filter_map(|key| key.strip_prefix("state.")?.strip_suffix(".step"));
        let mut states = BTreeMap::new();
        for name in Vec::from_iter(names.map(String::from)) {
            let steps = take_word(&mut saved, &format!("state.{name}.step"))?;
            let mut take = |slot: &str| {
                let key = format!("state.{name}.{slot}");
                match saved.remove(&key) {
                    Some(tensor) if tensor.dtype().is_float() => Ok(Some(tensor)),
                    None if slot == "master" => Ok(None),
                    _ => bail!(
                        InvalidArgument,
                        OP,
                        "the state lacks the floats {}: it is of another kind or options",
                        quote(&key)
                    ),
                }
            };
            let slots = method.slots().into_iter().filter_map(|slot| take(slot).transpose()).collect::<Result<_>>()?;
            let master = take("master")?;
            states.insert(name, State { steps, slots, master });
        }
        check_used_up(&saved)?;
        (self.rate, self.states) = (rate, states);
        Ok(())
    }
}
