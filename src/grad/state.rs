//! A model's running state during the forward pass: the tensors that are not trained.
//!
//! The closure may update them in a converted copy of the model. Such an update reaches the model or is an error, and
//! is never lost. `primitives/handle/running_state.rs` has the mechanism.

use std::collections::BTreeMap;

use crate::Tensor;
use crate::error::{Result, bail, quote};
use crate::parameters::Listed;
use crate::primitives::WatchedState;

/// The tensors of the running state, by name.
pub(super) struct ModelState(BTreeMap<String, WatchedState>);

impl ModelState {
    /// `entries` are the closure's clones of `originals`.
    pub fn watching(entries: Vec<Listed<&mut Tensor>>, originals: Vec<Listed<&Tensor>>) -> ModelState {
        let mut watched = BTreeMap::new();
        for (entry, original) in entries.into_iter().zip(originals) {
            if !entry.is_trained()
                && let Some(state) = WatchedState::of(entry.tensor, original.tensor)
            {
                watched.insert(entry.name, state);
            }
        }
        ModelState(watched)
    }

    /// Refuses updates, for a call that cannot change its model.
    pub fn check_unchanged(self, op: &'static str) -> Result<()> {
        for (name, state) in self.0 {
            if state.close().has_updates() {
                bail!(
                    InvalidArgument,
                    op,
                    "a copy of the model updated {}, and that would be lost; call {op}_mut, which keeps it",
                    quote(&name)
                );
            }
        }
        Ok(())
    }

    /// Brings the updates that copies have made into the model.
    pub fn update(mut self, op: &'static str, entries: Vec<Listed<&mut Tensor>>) -> Result<()> {
        for Listed { name, tensor, .. } in entries {
            let Some(state) = self.0.remove(&name).filter(|state| state.watches(tensor)) else { continue };
            let slot = state.close();
            if slot.is_overwritten {
                bail!(
                    InvalidArgument,
                    op,
                    "the closure wrote to {} in a converted copy of the model, and that would be lost; convert \
                     only the layers that change no state, as in `model.linear.to_dtype(dtype)?.forward(&x)`",
                    quote(&name)
                );
            }
            tensor.set_values(slot.applied_to(tensor)?);
        }
        Ok(())
    }
}
