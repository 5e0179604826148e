//! Writes, and the gate that keeps them from showing through other handles.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use super::Tensor;
use crate::layout::Layout;
use crate::plan::{Map, Strided};
use crate::{Result, graph};

/// Writes a value of the destination's dtype, broadcast, over the part that `pick` takes from its layout.
pub(crate) fn assign(
    destination: &mut Tensor,
    pick: impl FnOnce(&Layout) -> Result<Layout>,
    mut value: Tensor,
) -> Result<()> {
    destination.open_for_writing([&mut value])?;
    value.write_into(Strided { layout: pick(destination.layout())?, ..destination.stored()? })
}

impl Tensor {
    /// The gate for every write. Afterwards this tensor is evaluated, does not overlap itself, and nothing else can see
    /// its storage, not even `sources`, which the write will read.
    ///
    /// The sources let go of the storage first. In the other order, `x.assign(s![0], x.select(0, 1)?)` would copy all of
    /// `x`, and not one row.
    pub(super) fn open_for_writing<const N: usize>(&mut self, sources: [&mut Tensor; N]) -> Result<()> {
        self.release();
        for source in sources {
            if self.is_shared() {
                source.eval()?;
                if Arc::ptr_eq(&source.view.node, &self.view.node) {
                    *source = source.pending_copy(source.dtype());
                    source.eval()?;
                }
            }
        }
        self.release();
        let distinct = !self.layout().may_overlap();
        self.copy_for_writing_unless(distinct)
    }

    /// Stores this tensor, broadcast, in a destination of its dtype that it does not depend on. Pending work is fused in.
    pub(super) fn write_into(&self, destination: Strided<'_>) -> Result<()> {
        if destination.layout.numel() == 0 {
            return Ok(());
        }
        let source = self.broadcast(&destination.layout.shape);
        source.consume(|fused| Map { fused, outputs: &[destination] }.with_plan(|plan| self.backend().run(plan)))
    }

    /// Whether anything else can see this tensor's storage: another handle, or pending work.
    fn is_shared(&self) -> bool {
        let shared = Arc::strong_count(&self.view.node) > 1;
        fence(Ordering::Acquire); // whoever dropped the other references has finished launching with them
        shared
    }

    /// Stores the pending work that would cost more to leave in the way of a write.
    fn release(&self) {
        if self.is_shared() {
            graph::release(self.backend(), &self.view.node);
        }
    }

    /// Makes this tensor evaluated, dense and unshared, so that a kernel may write to its buffer.
    pub(crate) fn make_unique(&mut self) -> Result<()> {
        self.release();
        let dense = self.is_dense();
        self.copy_for_writing_unless(dense)
    }

    /// Evaluates this tensor, and moves it to dense storage of its own unless it is `suitable` and unshared.
    fn copy_for_writing_unless(&mut self, suitable: bool) -> Result<()> {
        let shared = self.is_shared();
        if (suitable && !shared) || self.numel() == 0 {
            return self.eval();
        }
        let copy = self.pending_copy(self.dtype());
        copy.eval()?;
        if shared && !self.view.node.is_pending() {
            self.backend().counters().copies_on_write.increment();
        }
        *self = copy;
        Ok(())
    }
}
