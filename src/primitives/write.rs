//! Writes, and the gate that keeps them from showing through other handles.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use super::Tensor;
use super::vjp::Vjp;
use super::vjp::{InputGradients, Spec};
use crate::layout::Layout;
use crate::plan::{Map, Strided};
use crate::{Result, graph};

/// Writes a value of the destination's dtype, broadcast, over the part that `pick` takes from a layout of its shape.
pub(crate) fn assign(destination: &mut Tensor, pick: impl Fn(&Layout) -> Result<Layout>, value: Tensor) -> Result<()> {
    let rule = match destination.is_tracked() || value.is_tracked() {
        true => Some(assignment_rule(pick(&Layout::contiguous(destination.shape()))?, value.spec())),
        false => None,
    };
    destination.overwrite(value, rule, |destination, mut value| {
        destination.open_for_writing([&mut value])?;
        value.write_into(Strided { layout: pick(destination.layout())?, ..destination.stored()? })
    })
}

fn assignment_rule(part: Layout, value: Spec) -> impl Vjp<Tensor> {
    move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
        let mut whole = gradient.contiguous();
        let is_written = inputs.wants(0);
        drop(gradient);
        // With a copy of the part, the rest is cleared in place. So a loop of writes costs no more backwards.
        let of_part = || if is_written { whole.part(&part).copy() } else { whole.part(&part) };
        inputs.add(1, || of_part().sum_to(&value))?;
        inputs.add(0, || {
            let zero = Tensor::zeros_unchecked(&[], whole.dtype(), whole.device());
            whole.assign_part(&part, zero).map(|()| whole)
        })
    }
}

impl Tensor {
    /// `assign`, for a contiguous tensor and what a layout picks from a dense one.
    pub(super) fn assign_part(&mut self, part: &Layout, value: Tensor) -> Result<()> {
        assign(self, |whole| Ok(Layout { offset: whole.offset + part.offset, ..part.clone() }), value)
    }

    /// Runs a write off the tapes, and records it as one operation on this tensor and the source. `rule` is needed if
    /// either is tracked. A tensor that a rule has saved is shared, so the gate keeps the write from it.
    pub(super) fn overwrite(
        &mut self,
        mut source: Tensor,
        rule: Option<impl Vjp<Tensor>>,
        write: impl FnOnce(&mut Tensor, Tensor) -> Result<()>,
    ) -> Result<()> {
        let Some(rule) = rule else { return write(self, source) };
        let own = take(&mut self.track);
        let of_source = take(&mut source.track);
        let outcome = write(self, source);
        match outcome {
            Ok(()) => {
                self.set_vjp(&[&own, &of_source], |_| rule);
                self.track.is_written = true;
            }
            Err(_) => self.track = own,
        }
        outcome
    }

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
        self.copy_for_writing_unless(distinct)?;
        self.note_write();
        Ok(())
    }

    /// Stores this tensor, broadcast, in a destination of its dtype that it does not depend on. Pending work is fused in.
    pub(super) fn write_into(&self, destination: Strided<'_>) -> Result<()> {
        if destination.layout.numel() == 0 {
            return Ok(());
        }
        let source = self.with_layout(self.layout().broadcast_to(&destination.layout.shape));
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
            graph::materialize_readers(self.backend(), &self.view.node);
        }
    }

    /// Makes this tensor evaluated, dense and unshared, so that a kernel may write to its buffer.
    pub(crate) fn make_unique(&mut self) -> Result<()> {
        self.release();
        let dense = self.is_dense();
        self.copy_for_writing_unless(dense)?;
        self.note_write();
        Ok(())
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
        self.rearrange(copy);
        Ok(())
    }
}
