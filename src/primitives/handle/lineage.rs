//! Lets an optimiser notice that it is being used on two models, whose parameters have the same names.
//!
//! Tensors are values, and between steps the caller may replace a parameter by anything. So there is no identity to
//! compare. Instead, a step *stamps* the parameter. Copies, and elementwise results such as `x.clamp(-1, 1)`, inherit
//! the stamp. A parameter without the latest stamp is taken for a replacement, unless one of two things shows a second
//! model:
//!
//! - The very handle that was stepped last still exists, so it was not replaced.
//! - The parameter descends from one that was replaced earlier, so two models are taking turns.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::Tensor;

/// The most models that are noticed to take turns.
const MAX_REPLACED: usize = 16;

/// The first and the last step that a value descends from. Steps are numbered across all optimisers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Stamp {
    first: u64,
    last: u64,
}

/// Held by the handle that was stepped, and by no clone of it. It shows the optimiser whether that handle still exists.
#[derive(Default)]
pub(super) struct SteppedToken(Option<Arc<()>>);

impl Clone for SteppedToken {
    fn clone(&self) -> SteppedToken {
        SteppedToken(None)
    }
}

/// An optimiser's record of the parameters that it has stepped under one name.
#[derive(Debug, Default)]
pub(crate) struct Lineage {
    /// The stamp of the latest step.
    stamp: Option<Stamp>,
    /// The token of the handle that was stepped then.
    token: Weak<()>,
    /// The first steps of the parameters that unrelated ones have replaced, the latest first.
    replaced: VecDeque<u64>,
}

/// A clone starts with no record, since a cloned optimiser may go on with a model of its own.
impl Clone for Lineage {
    fn clone(&self) -> Lineage {
        Lineage::default()
    }
}

impl Lineage {
    pub fn note_step(&mut self, parameter: &mut Tensor) {
        static STEPS: AtomicU64 = AtomicU64::new(0);
        let last = STEPS.fetch_add(1, Relaxed);
        let stamp = Stamp { first: parameter.marks.stamp.map_or(last, |stamp| stamp.first), last };
        if let Some(earlier) = self.stamp.replace(stamp)
            && earlier.first != stamp.first
        {
            self.replaced.truncate(MAX_REPLACED - 1);
            self.replaced.push_front(earlier.first);
        }
        parameter.marks.stamp = Some(stamp);
        let token = parameter.marks.stepped.0.insert(Arc::new(()));
        self.token = Arc::downgrade(token);
    }

    pub fn belongs_to_another_model(&self, parameter: &Tensor) -> bool {
        let stamp = parameter.marks.stamp;
        let was_replaced_before = stamp.is_some_and(|stamp| self.replaced.contains(&stamp.first));
        let stepped_handle_exists = self.token.strong_count() > 0;
        stamp != self.stamp && (stepped_handle_exists || was_replaced_before)
    }
}
