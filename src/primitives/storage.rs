//! Between tensors and buffers: evaluation, and what eager primitives are built from.
//!
//! An eager primitive allocates its result with `produce`. It takes each input with `stored`, or with `consume` if its
//! kernel can fuse the input's pending work.

use smallvec::SmallVec;

use super::Tensor;
use crate::buffer::Buffer;
use crate::graph::{self, Node};
use crate::plan::{Fused, Strided};
use crate::{DType, Device, Result};

/// Launches the pending work of several tensors together, so that those of one shape share a kernel.
///
/// ```
/// use cltensor::{DType, Device, Tensor};
///
/// let x = Tensor::linspace(0, 1, 100, DType::F32, &Device::cpu())?;
/// let sines = x.sin();
/// let cosines = x.cos();
/// cltensor::eval([&sines, &cosines])?;
/// # Ok::<(), cltensor::Error>(())
/// ```
pub fn eval<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
    eval_all(&mut tensors.into_iter())
}

/// Not generic, so that it is compiled once.
fn eval_all(tensors: &mut dyn Iterator<Item = &Tensor>) -> Result<()> {
    let mut rest: SmallVec<[&Tensor; 8]> = tensors.filter(|tensor| tensor.numel() > 0).collect();
    while let Some(first) = rest.first() {
        let device = first.device.clone();
        let on_device = rest.iter().filter(|tensor| tensor.device == device);
        graph::evaluate(device.backend(), on_device.map(|tensor| &tensor.view.node))?;
        rest.retain(|tensor| tensor.device != device);
    }
    Ok(())
}

/// [`eval`] for each set of tensors, which lies on one device. Small sets that are made alike share launches.
pub(crate) fn eval_each(mut sets: Vec<SmallVec<[&Tensor; 4]>>) -> Result<()> {
    sets.retain(|set| set.iter().any(|tensor| tensor.view.node.is_pending()));
    while let Some(first) = sets.first() {
        let device = first[0].device.clone();
        let on_device = sets.iter().filter(|set| set[0].device == device);
        graph::evaluate_each(device.backend(), on_device.map(|set| set.iter().map(|tensor| &tensor.view.node)))?;
        sets.retain(|set| set[0].device != device);
    }
    Ok(())
}

/// # Evaluating
impl Tensor {
    /// Launches this tensor's pending work, without waiting for it.
    ///
    /// After an error the work is still pending, and the next `eval` or read tries again. To time an operation, follow
    /// this with [`Device::synchronize`].
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let y = Tensor::ones([1024], DType::F32, &Device::cpu())?.exp() + 1.0; // nothing has run
    /// y.eval()?; // one kernel
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("realize", "materialize"))]
    pub fn eval(&self) -> Result<()> {
        if self.view.node.is_pending() && self.numel() > 0 {
            graph::evaluate(self.backend(), [&self.view.node])
        } else {
            Ok(())
        }
    }

    /// As `eval`, but a weight that a convolution has rearranged stays so. It has no pending work, and keeps nothing alive.
    pub(crate) fn eval_unless_rearranged(&self) -> Result<()> {
        if self.view.node.is_rearranged() { Ok(()) } else { self.eval() }
    }

    /// Whether it is dense, and its pending work is at most a few cheap operations, which any kernel fuses.
    pub(crate) fn is_light(&self) -> bool {
        self.is_dense() && self.view.node.is_light()
    }

    /// Leaves the pending work of a new tensor for its first reader, which stores it and never fuses it.
    ///
    /// That suits a parameter's initial values. They cost nothing if a file's replace them, and otherwise the first
    /// pass runs the same programs as every later one.
    pub(crate) fn stored_on_first_read(self) -> Tensor {
        self.view.node.mark_fusion_barrier();
        self
    }

    /// Whether it is [`stored_on_first_read`](Self::stored_on_first_read), and nothing has read it yet.
    pub(crate) fn awaits_first_read(&self) -> bool {
        let node = &self.view.node;
        node.is_pending() && !node.is_fusable() && !node.is_deferred_write()
    }

    /// A contiguous tensor of a checked shape, whose buffer `fill` writes. `fill` is not called if it is empty.
    pub(super) fn produce(
        shape: &[usize],
        dtype: DType,
        device: &Device,
        fill: impl FnOnce(&Buffer) -> Result<()>,
    ) -> Result<Tensor> {
        Tensor::from_buffer(shape, dtype, device, |bytes| {
            let buffer = device.backend().allocate(bytes)?;
            fill(&buffer)?;
            Ok(buffer)
        })
    }

    /// PyTorch's `empty`: a stored tensor whose elements the caller's launches must still write.
    pub(super) fn uninitialized(shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
        Tensor::produce(shape, dtype, device, |_| Ok(()))
    }

    /// Like `produce`, for a caller that makes the buffer itself. `buffer` is given the size in bytes.
    pub(super) fn from_buffer(
        shape: &[usize],
        dtype: DType,
        device: &Device,
        buffer: impl FnOnce(usize) -> Result<Buffer>,
    ) -> Result<Tensor> {
        let view = match shape.iter().product::<usize>() {
            0 => Node::empty(dtype, shape),
            count => Node::stored(dtype, shape, buffer(count * dtype.size())?),
        };
        Ok(Tensor::from_view(view, device))
    }

    /// Evaluates this tensor, which must not be empty, and gives its elements for a plan.
    pub(crate) fn stored(&self) -> Result<Strided<'_>> {
        let buffer = loop {
            if let Some(buffer) = self.pinned.get() {
                break buffer;
            }
            self.eval()?;
            match self.view.node.buffer() {
                Some(buffer) => break self.pinned.get_or_init(|| buffer),
                // Another thread has just rearranged the node.
                None => assert!(self.numel() > 0, "empty tensors never reach a backend"),
            }
        };
        Ok(Strided { buffer, dtype: self.dtype(), layout: self.layout().clone() })
    }

    /// `stored`, broadcast to a shape.
    pub(super) fn stored_as(&self, shape: &[usize]) -> Result<Strided<'_>> {
        Ok(Strided { layout: self.layout().broadcast_to(shape), ..self.stored()? })
    }

    /// Fails if the device has no room for this shape in `dtype`. Long work calls it first, and so does not fail at its
    /// end.
    pub(crate) fn check_room(&self, dtype: DType) -> Result<()> {
        Tensor::uninitialized(self.shape(), dtype, self.device()).map(drop)
    }

    /// The same elements, evaluated, in row-major order from the start of their buffer. It copies only if it must.
    pub(crate) fn dense(&self) -> Result<Tensor> {
        let dense = if self.is_dense() { self.clone() } else { self.pending_copy(self.dtype()) };
        dense.eval()?;
        Ok(dense)
    }

    /// Whether the layout is contiguous and starts at offset 0.
    pub(super) fn is_dense(&self) -> bool {
        self.layout().offset == 0 && self.layout().is_contiguous()
    }

    /// Hands `kernel` this tensor, which must not be empty, as an expression with its pending work fused in.
    pub(super) fn consume(&self, kernel: impl FnOnce(Fused<'_>) -> Result<()>) -> Result<()> {
        graph::consume(self.backend(), &self.view, kernel)
    }
}
