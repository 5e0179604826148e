//! Writes in place, and the copy-on-write that keeps them from showing through other handles.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use super::Tensor;
use super::vjp::{InputGradients, Spec, Vjp};
use crate::graph::Bounds;
use crate::layout::Layout;
use crate::plan::Strided;
use crate::{Result, graph};

/// Writes `value`, broadcast, over the part that `slice` takes from the destination's layout. The two have one dtype.
pub(crate) fn assign(destination: &mut Tensor, slice: impl Fn(&Layout) -> Result<Layout>, value: Tensor) -> Result<()> {
    let mut vjp = None;
    if destination.is_tracked() || value.is_tracked() {
        let part = slice(&Layout::contiguous(destination.shape()))?;
        vjp = Some(assign_vjp(part, value.spec()));
    }
    destination.write_with_vjp(value, vjp, |destination, mut value| {
        // A number comes from no temporary view, so waiting would not free the storage.
        let is_number = value.view.node.is_constant();
        destination.release_storage([&mut value])?;
        // A deferred write keeps the value's whole node alive, which must not cost more than the copy.
        let may_wait = !is_number && value.view.node.bytes() <= destination.view.node.bytes();
        if may_wait && destination.is_whole_of_shared_node() {
            return slice(destination.layout()).map(|part| destination.defer_write(part, value));
        }
        let layout_is_writable = !destination.layout().may_overlap();
        let bounds = destination.copy_on_write(layout_is_writable)?;
        // A copy-on-write changes the layout, so the slice is taken only now.
        let layout = slice(destination.layout())?;
        // If every element is replaced, the old bounds no longer count.
        let before = if layout.numel() == destination.view.node.numel() { value.bounds() } else { bounds };
        value.write_into(Strided { layout, ..destination.detach().stored()? })?;
        destination.note_written_bounds(before, value.bounds());
        Ok(())
    })
}

/// [`assign`] for two destinations, such as the keys and the values of a KV cache. Each value has the shape of its part.
/// If that is the same shape, they share a launch.
pub(crate) fn assign_both(
    [first, second]: [&mut Tensor; 2],
    slice: impl Fn(&Layout) -> Result<Layout>,
    mut values: [Tensor; 2],
) -> Result<()> {
    let is_tracked = first.is_tracked() || second.is_tracked() || values.iter().any(Tensor::is_tracked);
    let are_alike = values[0].shape() == values[1].shape() && first.device() == second.device();
    if is_tracked || !are_alike || values[0].numel() == 0 {
        let mut writes = [first, second].into_iter().zip(values).filter(|(_, value)| value.numel() > 0);
        return writes.try_for_each(|(destination, value)| assign(destination, &slice, value));
    }
    first.prepare_for_write(values.each_mut())?;
    second.prepare_for_write(values.each_mut())?;
    let [first, second] = [first.detach(), second.detach()];
    let mut parts = [first.stored()?, second.stored()?];
    for part in &mut parts {
        part.layout = slice(&part.layout)?;
    }
    graph::write(first.backend(), &mut values.map(|value| value.view), &mut parts)
}

/// The value gets the gradient of the part. The old destination gets the rest, with zeros in the part.
fn assign_vjp(part: Layout, value: Spec) -> impl Vjp<Tensor> {
    move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
        let mut whole = gradient.contiguous();
        drop(gradient);
        // A view of the part would make clearing it copy the whole. With a copy of the part, the backward pass of a
        // loop of small writes costs no more than its forward pass.
        let will_clear_part = inputs.wants(0);
        inputs.add(1, || {
            let part_gradient = if will_clear_part { whole.part(&part).copy() } else { whole.part(&part) };
            part_gradient.sum_to(&value)
        })?;
        inputs.add(0, || {
            let zero = Tensor::zeros_unchecked(&[], whole.dtype(), whole.device());
            whole.assign_part(&part, zero)?;
            Ok(whole)
        })
    }
}

impl Tensor {
    /// Writes over the elements that [`Tensor::part`] would give. This tensor must be contiguous.
    pub(super) fn assign_part(&mut self, part: &Layout, value: Tensor) -> Result<()> {
        assign(self, |whole| Ok(Layout { offset: whole.offset + part.offset, ..part.clone() }), value)
    }

    /// Runs `write` with both tensors off the tapes, and records it as one operation on this tensor and the source.
    ///
    /// `vjp` is needed if either is tracked. A saved tensor is one more handle, so copy-on-write protects it too.
    pub(super) fn write_with_vjp(
        &mut self,
        mut source: Tensor,
        vjp: Option<impl Vjp<Tensor>>,
        write: impl FnOnce(&mut Tensor, Tensor) -> Result<()>,
    ) -> Result<()> {
        let Some(vjp) = vjp else { return write(self, source) };
        let own_track = take(&mut self.track);
        let source_track = take(&mut source.track);
        if let Err(error) = write(self, source) {
            self.track = own_track;
            return Err(error);
        }
        self.set_vjp(&[&own_track, &source_track], |_| vjp);
        self.track.is_written = true;
        Ok(())
    }

    /// The copy-on-write before a write that will read `sources`.
    ///
    /// Afterwards this tensor is stored and does not overlap itself. Nothing else can see its buffer, not even the
    /// sources. While the buffer is shared, the cheap ways to free it come first:
    ///
    /// 1. Materialise the pending work that reads it.
    /// 2. Evaluate each source, and copy one that is a view of this tensor.
    /// 3. Copy this tensor.
    ///
    /// In another order, `x.assign(s![0], x.select(0, 1)?)` would copy all of `x`, and not one row.
    ///
    /// The node forgets its bounds. They are returned, for a caller that knows those of what it writes.
    pub(super) fn prepare_for_write<const N: usize>(&mut self, sources: [&mut Tensor; N]) -> Result<Option<Bounds>> {
        self.release_storage(sources)?;
        let layout_is_writable = !self.layout().may_overlap();
        self.copy_on_write(layout_is_writable)
    }

    /// The first two steps of [`Tensor::prepare_for_write`].
    fn release_storage<const N: usize>(&mut self, sources: [&mut Tensor; N]) -> Result<()> {
        self.materialize_readers();
        for source in sources {
            if self.is_shared() {
                source.eval()?;
                if Arc::ptr_eq(&source.view.node, &self.view.node) {
                    *source = source.pending_copy(source.dtype());
                    source.eval()?;
                }
            }
        }
        // Evaluating the sources may have registered more readers.
        self.materialize_readers();
        Ok(())
    }

    /// Whether it has each element of a stored node once, and something else can see that node.
    fn is_whole_of_shared_node(&self) -> bool {
        let node = &self.view.node;
        self.is_shared() && !node.is_pending() && self.numel() == node.numel() && !self.layout().may_overlap()
    }

    /// Leaves the write, and the choice whether to copy first, to the next read of this tensor.
    fn defer_write(&mut self, part: Layout, value: Tensor) {
        if part.numel() > 0 {
            let written = value.bounds();
            let before = if part.numel() == self.numel() { written } else { self.bounds() };
            self.view.node = graph::defer_write(&self.view.node, part, value.view);
            self.pinned.take();
            self.note_written_bounds(before, written);
        }
        self.note_write();
    }

    /// Makes this tensor stored, dense and unshared, so that a kernel may write to its buffer.
    pub(crate) fn make_unique(&mut self) -> Result<()> {
        self.materialize_readers();
        let layout_is_writable = self.is_dense();
        self.copy_on_write(layout_is_writable).map(drop)
    }

    /// Stores this tensor, broadcast, in a destination of its dtype that it does not depend on. Pending work is fused
    /// in.
    pub(super) fn write_into(&self, destination: Strided<'_>) -> Result<()> {
        if destination.layout.numel() == 0 {
            return Ok(());
        }
        let source = self.with_layout(self.layout().broadcast_to(&destination.layout.shape));
        graph::write(self.backend(), &mut [source.view], &mut [destination])
    }

    /// Whether anything else can see this tensor's node: another handle, or pending work.
    fn is_shared(&self) -> bool {
        let is_shared = Arc::strong_count(&self.view.node) > 1;
        // Whoever dropped the other references has finished launching with them.
        fence(Ordering::Acquire);
        is_shared
    }

    fn materialize_readers(&self) {
        if self.is_shared() {
            graph::materialize_readers(self.backend(), &self.view.node);
        }
    }

    /// Evaluates this tensor for a write. If it is shared, or its layout cannot be written, it moves to a dense copy.
    fn copy_on_write(&mut self, layout_is_writable: bool) -> Result<Option<Bounds>> {
        // The node may have moved to another buffer since this one was pinned.
        self.pinned.take();
        let is_shared = self.is_shared();
        if (layout_is_writable && !is_shared) || self.numel() == 0 {
            self.eval()?;
        } else {
            let copy = self.pending_copy(self.dtype());
            copy.eval()?;
            // A node that is still pending was computed straight into the copy, which cost nothing extra.
            if is_shared && !self.view.node.is_pending() {
                self.backend().counters().copies_on_write.increment();
            }
            self.rearrange(copy);
        }
        self.note_write();
        Ok(self.view.node.take_bounds())
    }
}
