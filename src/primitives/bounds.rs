//! How a primitive passes on the bounds of integers. `graph/bounds` does so for the lazy ones.

use super::Tensor;
use crate::graph::Bounds;

impl Tensor {
    /// What the host knows of the values, if they are integers or bools.
    pub(crate) fn bounds(&self) -> Option<Bounds> {
        (!self.dtype().is_float()).then(|| self.view.bounds())
    }

    /// Notes the bounds of a result that is the whole of its node. If they do not fit its dtype, it may have wrapped,
    /// and they are ignored.
    pub(crate) fn with_bounds(self, bounds: impl Into<Option<Bounds>>) -> Tensor {
        if let Some(bounds) = bounds.into() {
            self.view.node.set_bounds(bounds);
        }
        self
    }

    /// Notes bounds that a check has shown, for every handle of these elements.
    pub(crate) fn learn_bounds(&self, bounds: Bounds) {
        self.view.learn_bounds(bounds);
    }

    /// Whether the host knows bounds of these elements that pass a test. There is at least one element.
    ///
    /// If the usual bounds fail, it looks for tighter ones. That is slow beside an operation, but not beside a wait.
    pub(crate) fn has_bounds(&self, test: impl Fn(Bounds) -> bool) -> bool {
        self.bounds().is_some_and(|bounds| test(bounds) || test(self.view.tightest_bounds()))
    }

    /// Follows a write of `written` among elements that had the bounds `before`.
    pub(super) fn note_written_bounds(&self, before: Option<Bounds>, written: Option<Bounds>) {
        if let (Some(before), Some(written)) = (before, written) {
            self.view.node.set_bounds(before.union(written));
        }
    }
}
