//! How an optimiser tells its own parameter from another model's of the same name.
//!
//! Tensors are values, and between steps the caller may replace a parameter by anything. So there is no identity to
//! compare. A step stamps the parameter, and copies and elementwise results such as `x.clamp(-1, 1)` inherit the stamp.
//! A parameter without the last stamp is taken for a replacement, unless one of two things shows a second model:
//!
//! - The very handle that was stepped last still exists.
//! - It descends from a parameter that had been replaced by an unrelated one, so the two are taking turns.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::Tensor;

/// The most models that are noticed to take turns.
const REMEMBERED: usize = 16;

/// The first and the last step that a value descends from. Steps are numbered across all optimisers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Stamp {
    first: u64,
    last: u64,
}

/// Held by the handle that was stepped, and by no clone of it.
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
    stamp: Option<Stamp>,
    holder: Weak<()>,
    /// The first steps of the parameters that unrelated ones have replaced, the latest first.
    replaced: VecDeque<u64>,
}

/// A clone of an optimiser may go on with a model of its own.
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
        if let Some(earlier) = self.stamp.replace(stamp).filter(|earlier| earlier.first != stamp.first) {
            self.replaced.truncate(REMEMBERED - 1);
            self.replaced.push_front(earlier.first);
        }
        parameter.marks.stamp = Some(stamp);
        self.holder = Arc::downgrade(parameter.marks.stepped.0.insert(Arc::new(())));
    }

    pub fn is_another_model_s(&self, parameter: &Tensor) -> bool {
        let stamp = parameter.marks.stamp;
        let has_returned = stamp.is_some_and(|stamp| self.replaced.contains(&stamp.first));
        stamp != self.stamp && (self.holder.strong_count() > 0 || has_returned)
    }
}
