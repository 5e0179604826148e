//! Between tensors and buffers: evaluation, and the pieces that operations which launch at once are built from.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Tensor;
use crate::backend::{Backend, Buffer};
use crate::error::{Error, Result, bail};
use crate::graph::{self, Argument, Node, View};
use crate::layout::{Layout, check_shape};
use crate::ops::Op;
use crate::plan::{Fused, Strided};
use crate::{DType, Device};

/// Launches the pending work of several tensors together, so that those of one shape share a kernel.
///
/// ```
/// use cltensor::{DType, Device, Tensor};
///
/// let x = Tensor::linspace(0, 1, 100, DType::F32, &Device::cpu())?;
/// let (sines, cosines) = (x.sin(), x.cos());
/// cltensor::eval([&sines, &cosines])?;
/// # Ok::<(), cltensor::Error>(())
/// ```
pub fn eval<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
    let mut rest: SmallVec<[&Tensor; 8]> = tensors.into_iter().filter(|tensor| tensor.numel() > 0).collect();
    while let Some(&Tensor { device, .. }) = rest.first().as_ref() {
        let device = device.clone();
        let here = rest.iter().filter(|tensor| tensor.device == device);
        graph::evaluate(device.backend(), here.map(|tensor| &tensor.view.node))?;
        rest.retain(|tensor| tensor.device != device);
    }
    Ok(())
}

/// Refuses a shape or a dtype that no tensor on `device` can have, and gives the element count.
pub(crate) fn check_new(op: &'static str, shape: &[usize], dtype: DType, device: &Device) -> Result<usize> {
    if !device.supports(dtype) {
        bail!(Unsupported, op, "{device} has no {dtype}; use f32, or another device such as Device::cpu()");
    }
    check_shape(op, shape)
}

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
    pub fn eval(&self) -> Result<()> {
        if self.view.node.is_pending() && self.numel() > 0 {
            graph::evaluate(self.backend(), [&self.view.node])
        } else {
            Ok(())
        }
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        self.device.backend()
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.view.layout
    }

    /// Another view of the same storage.
    pub(crate) fn with_layout(&self, layout: Layout) -> Tensor {
        Tensor::from_view(View { node: self.view.node.clone(), layout }, &self.device)
    }

    pub(super) fn from_view(view: View, device: &Device) -> Tensor {
        Tensor { view, device: device.clone() }
    }

    pub(crate) fn same_device(&self, op: &'static str, other: &Tensor) -> Result<()> {
        if self.device == other.device {
            return Ok(());
        }
        Err(Error::DeviceMismatch { op, left: self.device.to_string(), right: other.device.to_string() })
    }

    /// A pending tensor.
    pub(super) fn defer(
        op: Op,
        arguments: SmallVec<[Argument; 2]>,
        shape: &[usize],
        dtype: DType,
        device: &Device,
    ) -> Tensor {
        Tensor::from_view(graph::defer(device.backend(), op, arguments, dtype, shape), device)
    }

    /// A pending, contiguous copy in any dtype.
    pub(super) fn pending_copy(&self, dtype: DType) -> Tensor {
        let source = smallvec::smallvec![Argument::View(self.view.clone())];
        Tensor::defer(Op::Cast, source, self.shape(), dtype, &self.device)
    }

    /// A contiguous tensor of a checked shape, whose buffer `fill` writes. `fill` is not called if it is empty.
    pub(crate) fn produce(
        shape: &[usize],
        dtype: DType,
        device: &Device,
        fill: impl FnOnce(&Buffer) -> Result<()>,
    ) -> Result<Tensor> {
        Tensor::from_buffer(shape, dtype, device, |bytes| {
            let buffer = device.backend().allocate(bytes)?;
            fill(&buffer).map(|()| buffer)
        })
    }

    /// Like `produce`, for callers that get the buffer themselves, given its size in bytes.
    pub(crate) fn from_buffer(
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
        self.eval()?;
        let buffer = self.view.node.buffer().expect("empty tensors never reach a backend");
        Ok(Strided { buffer, dtype: self.dtype(), layout: self.layout().clone() })
    }

    /// The same elements, evaluated, in row-major order from the start of their buffer. It copies only if it must.
    pub(crate) fn dense(&self) -> Result<Tensor> {
        let dense = if self.is_dense() { self.clone() } else { self.pending_copy(self.dtype()) };
        dense.eval().map(|()| dense)
    }

    fn is_dense(&self) -> bool {
        self.layout().offset == 0 && self.layout().is_contiguous()
    }

    /// Whether anything else can see this tensor's storage: another handle, or pending work.
    pub(super) fn is_shared(&mut self) -> bool {
        Arc::get_mut(&mut self.view.node).is_none()
    }

    /// Makes this tensor evaluated, dense and unshared, so that a kernel may write to its buffer.
    pub(crate) fn make_unique(&mut self) -> Result<()> {
        let dense = self.is_dense();
        self.copy_for_writing_unless(dense)
    }

    /// Evaluates this tensor, and moves it to dense storage of its own unless it is `suitable` and unshared.
    pub(super) fn copy_for_writing_unless(&mut self, suitable: bool) -> Result<()> {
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

    /// Hands `kernel` this tensor, which must not be empty, as an expression with its pending work fused in.
    pub(crate) fn consume(&self, kernel: impl FnOnce(Fused<'_>) -> Result<()>) -> Result<()> {
        graph::consume(self.backend(), &self.view, kernel)
    }
}
