//! A model's running state, such as a batch norm's mean, while its loss is computed.
//!
//! In `model.to_dtype(BF16)?.forward_training(&x)` the batch norm runs on a copy, which is dropped. So each tensor of
//! the state is linked to a slot, and a copy that stands in for the model leaves its updates there. When the loss is
//! known, they are applied to the model's own tensor, in that tensor's dtype.

use std::sync::{Arc, Mutex, Weak};

use super::Tensor;
use crate::Result;
use crate::sync::lock;

/// The new state, from the old one. It keeps the dtype and the device.
type Update = Arc<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;

/// What copies have done to one tensor of the state, since the model's own handle was last written.
#[derive(Default)]
pub(crate) struct Slot {
    updates: Vec<Update>,
    /// A converted model's handle was written in a way that cannot be repeated on the model.
    pub is_overwritten: bool,
}

impl Slot {
    pub fn has_updates(&self) -> bool {
        !self.updates.is_empty()
    }

    /// The state after the updates, pending.
    pub fn applied_to(&self, state: &Tensor) -> Result<Tensor> {
        self.updates.iter().try_fold(state.clone(), |state, update| update(&state))
    }
}

/// Who has a handle to a tensor of the running state. That decides what an update, or any other write, does.
#[derive(Clone, Copy, PartialEq)]
enum Holder {
    /// The model itself. An update changes the tensor, and a write clears the slot.
    Model,
    /// A clone of the model's handle. It is a value of its own, and nothing that happens to it reaches the slot.
    Clone,
    /// The whole model in another dtype, or on another device. An update goes to the slot, and a write is an error.
    ConvertedModel,
    /// Any other converted copy, an input of `checkpoint`, or a clone of a handle that forwards its updates. An update
    /// goes to the slot, and a write does not.
    StandIn,
}

/// The mark on a tensor of the running state.
pub(super) struct StateLink {
    slot: Weak<Mutex<Slot>>,
    holder: Holder,
}

impl Clone for StateLink {
    fn clone(&self) -> StateLink {
        let holder = if self.forwards_updates() { Holder::StandIn } else { Holder::Clone };
        StateLink { slot: self.slot.clone(), holder }
    }
}

impl StateLink {
    fn forwards_updates(&self) -> bool {
        matches!(self.holder, Holder::ConvertedModel | Holder::StandIn)
    }

    pub(super) fn into_stand_in(self) -> StateLink {
        StateLink { holder: Holder::StandIn, ..self }
    }

    pub(super) fn note_write(&self) {
        let Some(slot) = self.slot.upgrade() else { return };
        match self.holder {
            // The caller may be copying the state back, which must not count twice.
            Holder::Model => *lock(&slot) = Slot::default(),
            Holder::ConvertedModel => lock(&slot).is_overwritten = true,
            Holder::Clone | Holder::StandIn => {}
        }
    }
}

/// Keeps a tensor's slot open. Once this is dropped, the links to it mean nothing.
pub(crate) struct WatchedState(Arc<Mutex<Slot>>);

impl WatchedState {
    /// Links `state`, the closure's clone of `original`, to a new slot. If `original` is the model of an outer call, or
    /// stands in for that, the outer call goes on watching it.
    pub fn of(state: &mut Tensor, original: &Tensor) -> Option<WatchedState> {
        if original.open_slot().is_some_and(|(_, link)| link.holder != Holder::Clone) {
            return None;
        }
        let slot = Arc::default();
        state.marks.state = Some(StateLink { slot: Arc::downgrade(&slot), holder: Holder::Model });
        Some(WatchedState(slot))
    }

    /// Whether `state` is still the watched tensor, and not a copy that has had the updates, or something else.
    pub fn watches(&self, state: &Tensor) -> bool {
        state.open_slot().is_some_and(|(slot, link)| Arc::ptr_eq(&slot, &self.0) && !link.forwards_updates())
    }

    pub fn close(self) -> Slot {
        std::mem::take(&mut lock(&self.0))
    }
}

/// An update of running state. It is made and then committed, so that a layer can evaluate several before it changes
/// any.
pub(crate) struct StateUpdate {
    /// The new state, pending.
    pub value: Tensor,
    update: Update,
}

impl StateUpdate {
    pub fn of(state: &Tensor, update: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Result<Self> {
        let current = match state.open_slot() {
            Some((slot, StateLink { holder: Holder::Model, .. })) => lock(&slot).applied_to(state)?,
            _ => state.clone(),
        };
        Ok(StateUpdate { value: update(&current)?, update: Arc::new(update) })
    }

    pub fn commit(self, state: &mut Tensor) {
        match state.open_slot() {
            Some((slot, link)) if link.forwards_updates() => {
                lock(&slot).updates.push(self.update);
                state.rearrange(self.value);
            }
            _ => state.set_values(self.value),
        }
    }
}

impl Tensor {
    fn open_slot(&self) -> Option<(Arc<Mutex<Slot>>, &StateLink)> {
        let link = self.marks.state.as_ref()?;
        Some((link.slot.upgrade()?, link))
    }

    /// For a copy whose updates have been counted already.
    pub(crate) fn unlink_state(&mut self) {
        self.marks.state = None;
    }

    /// Notes that this copy is part of a whole converted model.
    pub(crate) fn mark_as_converted_model(&mut self) {
        if let Some(link) = &mut self.marks.state {
            link.holder = Holder::ConvertedModel;
        }
    }
}
