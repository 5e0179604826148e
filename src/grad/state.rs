//! The tensors of a model that are not trained. What the library writes to them in a converted copy is kept or refused.

use std::collections::BTreeMap;

use crate::Tensor;
use crate::error::{Result, bail, quote};
use crate::parameters::Listed;
use crate::primitives::WatchedState;

/// By name.
pub(super) struct ModelState(BTreeMap<String, WatchedState>);

impl ModelState {
    /// `entries` are the closure's clones of `originals`.
    pub fn watching(entries: Vec<Listed<&mut Tensor>>, originals: Vec<Listed<&Tensor>>) -> ModelState {
        let untrained = entries.into_iter().zip(originals).filter(|(entry, _)| !entry.is_trained());
        let watched = untrained
            .filter_map(|(entry, original)| Some((entry.name, WatchedState::of(entry.tensor, original.tensor)?)));
        ModelState(watched.collect())
    }

    /// For a call that cannot change its model.
    pub fn check_unchanged(self) -> Result<()> {
        for (name, state) in self.0 {
            if state.close().has_updates() {
                bail!(
                    InvalidArgument,
                    "value_and_grad",
                    "a copy of the model updated {}, and that would be lost; call value_and_grad_mut, which keeps it",
                    quote(&name)
                );
            }
        }
        Ok(())
    }

    /// Brings the updates that copies have made into the model.
    pub fn update(mut self, entries: Vec<Listed<&mut Tensor>>) -> Result<()> {
        for Listed { name, tensor, .. } in entries {
            let Some(state) = self.0.remove(&name).filter(|state| state.watches(tensor)) else { continue };
            let slot = state.close();
            if slot.is_overwritten {
                bail!(
                    InvalidArgument,
                    "value_and_grad_mut",
                    "the closure wrote to {} in a converted copy of the model, and that would be lost; convert only the \
                     layers that change no state, as in `model.linear.to_dtype(dtype)?.forward(&x)`",
                    quote(&name)
                );
            }
            tensor.set_values(slot.applied_to(tensor)?);
        }
        Ok(())
    }
}
